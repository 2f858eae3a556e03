"""How training went, and what sparsity cost."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from masksweep.analysis import tables
from masksweep.analysis.figures import canvas
from masksweep.analysis.figures.canvas import BLUE, GREEN, GREY, INK, RED, Experiment, plain
from masksweep.analysis.selection import numbers
from masksweep.analysis.tables import rows_where

MAX_CURVES = 150
SERIES = {
    "subroutine_acc": ("subnetwork, mask task", GREEN),
    "abl_other_acc": ("ablated, other", BLUE),
    "abl_target_acc": ("ablated, target", RED),
}
_OTHER = {"color": GREY, "linewidth": 0.5, "alpha": 0.45}
_PRUNED = {"color": RED, "linewidth": 0.5, "alpha": 0.6}
_CHOSEN = {"color": BLUE, "linewidth": 1.2}
_SOFT = {"color": BLUE, "linewidth": 0.8, "linestyle": "--"}


@canvas.of_one_experiment
def learning_curves(experiment: Experiment) -> Figure:
    """Validation accuracy by epoch: base models on the base task, and candidates on their mask
    task under the hard mask. A winner that is still rising at the end calls for more epochs."""
    results = experiment.results
    bases = results.base_models[results.base_models.stage != "sparsify"]
    are_masks_trained = not results.candidates.method.isin(["magnitude"]).any()
    groups = [
        (plain(name, 20), rows_where(results.candidates, subroutine=name), "hard_acc")
        for name in experiment.subroutines
        if are_masks_trained
    ]
    mask_panels = len(groups)
    if bases.epochs_run.any() or not groups:  # base models may be given, and not trained
        groups.insert(0, ("base models", bases, "val_acc"))
    drawn = [_sample(trials) for _, trials, _ in groups]
    titles = [
        title if len(some) == len(trials) else f"{title} ({len(some)} of {len(trials):,})"
        for (title, trials, _), some in zip(groups, drawn, strict=True)
    ]
    ids = [id for trials in drawn for id in trials.id.dropna()]
    epochs = results.epochs[results.epochs.id.isin(ids)].sort_values(["id", "epoch"])

    figure, row = canvas.panels(experiment.title, titles)
    for axes, trials, (_, _, column) in zip(row, drawn, groups, strict=True):
        chosen, pruned = trials.selected.isin([True]), trials.status.isin(["pruned"])
        _draw_curves(axes, epochs, trials[~chosen & ~pruned], column, _OTHER)
        _draw_curves(axes, epochs, trials[pruned], column, _PRUNED, end="x")
        _draw_curves(axes, epochs, trials[chosen], "soft_acc", _SOFT, end="")
        _draw_curves(axes, epochs, trials[chosen], column, _CHOSEN, end="o")
        own = epochs[epochs.id.isin(trials.id)]
        last = numbers(own.epoch).max(initial=2)
        axes.set(xlim=(1 - 0.03 * last, 1.03 * last), xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        canvas.accuracy_axis(axes)
        canvas.note_if_empty(axes, own, "no epochs")
    row[0].set_ylabel("validation accuracy")
    keys = [canvas.key("selected", **_CHOSEN), canvas.key("not selected", **_OTHER | {"alpha": 1})]
    if are_masks_trained:
        keys.insert(1, canvas.key("selected, soft mask", **_SOFT))
        keys.append(canvas.key("pruned", marker="x", **_PRUNED | {"alpha": 1}))
        keys += _draw_gate(experiment, row[-mask_panels:])
    canvas.legend(figure, keys)
    return figure


@canvas.of_one_experiment
def sparsity(experiment: Experiment) -> Figure:
    """Each candidate with a finished mask, on validation data. A modular mask keeps enough
    weights to solve its mask task, and removing them sends only the target to chance (dotted)."""
    candidates = experiment.results.candidates.dropna(subset=[*SERIES, "kept_weights"])
    scale = canvas.ShareAxis(canvas.kept_share(candidates))
    titles = [plain(name) for name in experiment.subroutines]
    figure, row = canvas.panels(experiment.title, titles, right=0.2, gap=0.3)
    star: dict[str, Any] = {"marker": "*", "markeredgecolor": INK, "alpha": 1}
    for axes, subroutine in zip(row, experiment.subroutines, strict=True):
        own = rows_where(candidates, subroutine=subroutine)
        x, won = scale.place(canvas.kept_share(own)), own.selected.isin([True]).to_numpy()
        # Stars shrink from series to series, so that one does not hide another.
        for (column, (_, colour)), size in zip(SERIES.items(), (12, 9.5, 7), strict=True):
            y = numbers(own[column])
            canvas.dots(axes, x[~won], y[~won], colour, markersize=3, markeredgewidth=0, alpha=0.55)
            canvas.dots(axes, x[won], y[won], colour, ms=size, mew=0.4, zorder=3, **star)
        scale.draw(axes)
        canvas.accuracy_axis(axes)
        canvas.note_if_empty(axes, own, "no finished candidates")
    row[0].set_ylabel("validation accuracy")
    keys = [canvas.key(label, **canvas.dot_style(colour)) for label, colour in SERIES.values()]
    keys.append(canvas.key("winner", markersize=9, **canvas.dot_style(INK, hollow=True) | star))
    canvas.legend(figure, keys + _draw_gate(experiment, row))
    return figure


def _sample(trials: pd.DataFrame) -> pd.DataFrame:
    """Every selected trial, and enough of the others. Ids are hashes, so their order is random."""
    chosen = trials.selected.isin([True])
    others = trials[~chosen].sort_values("id")
    return pd.concat([trials[chosen], others.iloc[:: math.ceil(len(others) / MAX_CURVES) or 1]])


def _draw_curves(
    axes: Axes,
    epochs: pd.DataFrame,
    trials: pd.DataFrame,
    column: str,
    line: dict[str, Any],
    end: str = "",
) -> None:
    rows = epochs[epochs.id.isin(trials.id)].dropna(subset=column)
    if rows.empty:
        return
    points = np.column_stack([numbers(rows.epoch), numbers(rows[column])])
    curves = np.split(points, np.flatnonzero(~rows.id.duplicated())[1:])
    axes.add_collection(LineCollection(curves, **line), autolim=False)
    if end:
        x, y = np.array([curve[-1] for curve in curves]).T
        canvas.dots(axes, x, y, line["color"], marker=end, markersize=2.8)


def _draw_gate(experiment: Experiment, row: list[Axes]) -> list[Any]:
    gate = tables.mask_gate(experiment.results, experiment.task, experiment.model)
    if not gate:
        return []
    line: dict[str, Any] = {"color": INK, "linewidth": 0.6, "linestyle": "-."}
    for axes in row:
        axes.axhline(gate, **line)
    return [canvas.key("gate", **line)]
