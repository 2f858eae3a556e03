"""The search grid as a heat map."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from masksweep.analysis.figures import canvas
from masksweep.analysis.figures.canvas import INK, WIDTH, Experiment, plain
from masksweep.analysis.selection import numbers
from masksweep.analysis.tables import outcomes, rows_where
from masksweep.analysis.wording import MINUS
from masksweep.objectives.odd_one_out import CHANCE

MAX_LEVELS, MAX_ROWS = 8, 36
STARTS = ["all", "last_two", "last"]
# In order of precedence, for a cell that stands for several candidates.
MARKS: dict[str, dict[str, Any]] = {
    "winner": canvas.WINNER,
    "passed": {},
    "below_gate": {"marker": "o", "markerfacecolor": "white", "markersize": 4},
    "pruned": {"marker": "_", "markeredgewidth": 1.1, "markersize": 5},
    "diverged": {"marker": "^", "markerfacecolor": INK, "markersize": 4},
    "failed": {"marker": "x", "markeredgewidth": 1.1, "markersize": 5},
}
_SCALE = Normalize(CHANCE - 1, 1 - CHANCE)


@canvas.of_one_experiment
def grid(experiment: Experiment) -> Figure:
    """The score of each candidate on validation data: after ablation, accuracy on the other
    partition minus that on the target. Only candidates that pass the gate can win. Grey cells have
    no score, and hatched ones no candidate. An axis with many values is cut into bins, and a cell
    then shows its best candidate."""
    candidates = experiment.results.candidates
    across = "keep" if candidates.keep.notna().any() else "mask_init"
    setting = across.removeprefix("mask_")
    cells, row_labels, column_labels = _cells(candidates, across)
    seeds = sorted(cells.base_model.unique())
    shape = max(len(row_labels), 1), max(len(seeds) * len(column_labels), 1)
    left, right = canvas.margin_for(row_labels), 0.72
    cell_width = (WIDTH - left - right) / len(experiment.subroutines) / shape[1]
    labels = column_labels * len(seeds) if cell_width > 0.1 else []
    label_length = canvas.margin_for(labels) - canvas.margin_for([])
    upright = label_length < cell_width
    lines = max((len(label.splitlines()) for label in row_labels), default=1)
    height = max((0.1 + 0.1 * lines) * shape[0], 0.9)
    bottom = 0.68 if upright else 0.58 + label_length
    titles = [plain(name, 28) for name in experiment.subroutines]
    figure, row = canvas.panels(
        experiment.title, titles, height=height, left=left, right=right, bottom=bottom, top=0.65
    )
    for axes, subroutine in zip(row, experiment.subroutines, strict=True):
        own = rows_where(cells, subroutine=subroutine)
        x = pd.Index(seeds).get_indexer(own.base_model) * len(column_labels) + own.column.to_numpy()
        _draw_cells(axes, own.assign(x=x), shape, min(1.0, max(cell_width / 0.14, 0.4)))
        axes.set_xticks(range(len(labels)), labels, rotation=0 if upright else 90)
        axes.tick_params(axis="x", length=0, pad=3)
        axes.set_xlabel(setting if labels else f"{setting}, rising in each base model")
        _name_base_models(axes, seeds, len(column_labels), cell_width)
        canvas.note_if_empty(axes, own, "no candidates")
    canvas.name_rows(row, row_labels)

    total = figure.get_figheight()
    bar = (1 - (right - 0.1) / WIDTH, bottom / total, 0.09 / WIDTH, min(height, 2) / total)
    colours = ScalarMappable(_SCALE, "RdBu")
    colourbar = figure.colorbar(colours, cax=figure.add_axes(bar), ticks=[-0.75, 0, 0.75])
    colourbar.ax.tick_params(**canvas.TICKS)
    colourbar.set_label("score", labelpad=-2)
    canvas.legend(figure, canvas.outcome_keys(MARKS, cells.mark))
    return figure


def _cells(candidates: pd.DataFrame, across: str) -> tuple[pd.DataFrame, list[str], list[str]]:
    """One candidate for each cell, and the labels of the rows and of a base model's columns."""
    names = candidates.mask_start.astype(object).fillna("")
    starts = list(dict.fromkeys([*STARTS, *names]))
    start = pd.Index(starts).get_indexer(names)
    for limit in range(MAX_LEVELS, 1, -1):
        (lr, lr_labels), (penalty, penalty_labels) = (
            _levels(candidates[axis], limit) for axis in ("lr", "penalty")
        )
        rows, row = np.unique(np.column_stack([start, lr, penalty]), axis=0, return_inverse=True)
        if len(rows) <= MAX_ROWS:
            break
    row_labels = [
        plain(starts[s], 12)
        + (f", lr {lr_labels[r]}" if candidates.lr.notna().any() else "")
        + (f"\npenalty {penalty_labels[p]}" if len(penalty_labels) > 1 else "")
        for s, r, p in rows
    ]
    column, column_labels = _levels(candidates[across], MAX_LEVELS)
    mark = outcomes(candidates)
    precedence = mark.map({name: rank for rank, name in enumerate(MARKS)})
    cells = candidates.assign(y=row.ravel(), column=column, mark=mark, precedence=precedence)
    cells = cells.sort_values(["precedence", "score"], ascending=[True, False])
    cells = cells.drop_duplicates(["subroutine", "base_model", "y", "column"])
    return cells, row_labels, column_labels


def _levels(column: pd.Series, limit: int) -> tuple[np.ndarray, list[str]]:
    """Each value's level among at most `limit` bins, and the labels of the bins."""
    values, position = np.unique(numbers(column), return_inverse=True)
    level = np.arange(len(values)) * min(limit, len(values)) // max(len(values), 1)
    bins = [values[level == each] for each in np.unique(level)]
    labels = [
        f"{part[0]:.4g}" if len(part) == 1 else f"{part[0]:.2g} to {part[-1]:.2g}" for part in bins
    ]
    return level[position], [label.replace("-", MINUS) for label in labels]


def _draw_cells(axes: Axes, cells: pd.DataFrame, shape: tuple[int, int], shrink: float) -> None:
    image = np.zeros((*shape, 4))
    colours = colormaps["RdBu"].with_extremes(bad="#C8C8C8")
    image[cells.y, cells.x] = colours(_SCALE(numbers(cells.score)))
    axes.pcolormesh(np.arange(shape[1] + 1) - 0.5, np.arange(shape[0] + 1) - 0.5, image)
    if 0 < len(cells) < shape[0] * shape[1]:
        axes.patch.set(hatch="//////", edgecolor="#C8C8C8")
    for name, mark in MARKS.items():
        marked = rows_where(cells, mark=name)
        if mark and len(marked):
            size = mark["markersize"] * (shrink**0.5 if name == "winner" else shrink)
            options = {"markeredgewidth": 0.6 * shrink, **mark, "markersize": size}
            axes.plot(marked.x, marked.y, linestyle="", color=INK, **options)
    axes.spines[:].set_visible(True)


def _name_base_models(axes: Axes, seeds: list[Any], columns: int, cell_width: float) -> None:
    axes.set_title(axes.get_title(), pad=15)
    above = axes.get_xaxis_transform()
    borders = np.arange(1, len(seeds)) * columns - 0.5
    axes.vlines(borders, 0, 1, transform=above, colors=INK, linewidth=0.5)
    room = max(columns, 1) * cell_width
    for place in range(0, len(seeds), math.ceil(0.22 / room)):
        axes.annotate(
            f"{'base model ' if room > 0.7 else ''}{plain(seeds[place], 6)}",
            ((place + 0.5) * columns - 0.5, 1),
            (0, 3),
            xycoords=above,
            textcoords="offset points",
            ha="center",
            size=7.5,
        )
