"""Where in the model the masks lie, and how far they coincide."""

import math
from itertools import takewhile
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from masksweep.analysis.figures import canvas
from masksweep.analysis.figures.canvas import BLUE, CONTROL_COLOURS, GREY, Experiment, plain
from masksweep.analysis.selection import numbers
from masksweep.analysis.statistics import MASK_CONTROLS
from masksweep.analysis.tables import CONTROL_NAMES, rows_where

MAX_NAMED_TENSORS = 28


@canvas.of_one_experiment
def layers(experiment: Experiment) -> Figure:
    """The share of each tensor that the final masks keep, from the input (top) to the output. Each
    dot is one base model's mean over its repeats. A tensor before a mask's start has no dot."""
    table = experiment.results.layers
    # A mask control takes its size in each tensor from the trained mask, so it adds nothing.
    table = table[~table.control.isin(MASK_CONTROLS)]
    if experiment.results.candidates.method.isin(["magnitude"]).any():  # so does its random network
        table = table[~table.control.isin(["random"])]
    is_base_mask = table.subroutine.isna() | table.subroutine.isin([""])
    groups = {plain(n, 20): rows_where(table, subroutine=n) for n in experiment.subroutines}
    if is_base_mask.any():
        groups["sparse base model"] = table[is_base_mask].assign(control="trained")
    figure, row, tensors = _tensor_panels(experiment, table, list(groups))

    scale = canvas.ShareAxis(numbers(table.kept_share))
    controls = [control for control in ("random", "trained") if control in set(table.control)]
    for axes, rows in zip(row, groups.values(), strict=True):
        for control in ("random", "trained"):
            means = rows_where(rows, control=control).groupby(["base_model", "tensor"]).kept_share
            shares = means.mean().reset_index()
            x, y = scale.place(numbers(shares.kept_share)), tensors.get_indexer(shares.tensor)
            canvas.dots(axes, x, y, CONTROL_COLOURS[control], markersize=3)
        scale.draw(axes)
        axes.set_xlabel("share kept")
        canvas.note_if_empty(axes, rows, "no masks")
    keys = [canvas.key(CONTROL_NAMES[c], **canvas.dot_style(CONTROL_COLOURS[c])) for c in controls]
    canvas.legend(figure, keys[::-1])
    return figure


@canvas.of_one_experiment
def overlap(experiment: Experiment) -> Figure:
    """Intersection over union in each tensor, one dot for each base model: among the repeats of one
    subroutine, and between what each subroutine's repeats all keep. Where base models share their
    start, each is compared with the next, which is the sterner test of stability. Chance is the
    overlap of random masks of the same sizes."""
    table = experiment.results.overlap
    within = rows_where(table, comparison="within")
    groups = {
        **{
            f"within {plain(n, 14)}": rows_where(within, subroutine=n)
            for n in experiment.subroutines
            if len(within)  # which needs two repeats
        },
        "between the two": rows_where(table, comparison="between"),
    }
    if len(across := rows_where(table, comparison="across")):
        groups["across base models"] = across
    figure, row, tensors = _tensor_panels(experiment, table, list(groups))
    chance: dict[str, Any] = canvas.dot_style(GREY) | {
        "marker": "|",
        "markersize": 5,
        "markeredgewidth": 1,
    }
    for axes, rows in zip(row, groups.values(), strict=True):
        y = tensors.get_indexer(rows.tensor)
        canvas.dots(axes, numbers(rows.iou), y, BLUE, markersize=3)
        axes.plot(numbers(rows.chance_iou), y, **chance)
        axes.set(xlim=(-0.05, 1.05), xticks=[0, 0.5, 1], xlabel="overlap")
        canvas.note_if_empty(axes, rows.dropna(subset="iou"), "nothing to compare")
    keys = [canvas.key("observed", **canvas.dot_style(BLUE)), canvas.key("chance", **chance)]
    canvas.legend(figure, keys)
    return figure


def _tensor_panels(
    experiment: Experiment, table: pd.DataFrame, titles: list[str]
) -> tuple[Figure, list[Axes], pd.Index]:
    tensors = pd.Index(table.sort_values("position").tensor.unique())
    labels = _short_names(list(tensors))
    every = math.ceil(len(labels) / MAX_NAMED_TENSORS) or 1
    height = max(0.125 * len(labels) / every, 0.9)
    figure, row = canvas.panels(
        experiment.title, titles, height=height, left=canvas.margin_for(labels), right=0.2, gap=0.3
    )
    canvas.name_rows(row, labels, every)
    for axes in row:
        guides, across = np.arange(0, len(labels), every), axes.get_yaxis_transform()
        axes.hlines(guides, 0, 1, transform=across, colors=canvas.FAINT, linewidth=0.5, zorder=0)
    return figure, row, tensors


def _short_names(tensors: list[str]) -> list[str]:
    """Without the parts that every name begins or ends with. A number keeps the word before it."""
    parts = [name.removesuffix(".weight").split(".") for name in tensors]
    common = list(takewhile(lambda words: len(set(words)) == 1, zip(*parts, strict=False)))
    shared = max(len(common) - 1, 0)
    return [plain(".".join(name[shared:]), 34) for name in parts]
