"""Each candidate's score against each axis of its search."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from masksweep.analysis import settings, tables
from masksweep.analysis.figures import canvas
from masksweep.analysis.figures.canvas import BLUE, GREY, INK, RED, Experiment, plain
from masksweep.analysis.selection import numbers
from masksweep.analysis.wording import number
from masksweep.core.settings import Range

MAX_LEVELS = 6  # a list with more values is drawn to scale, as its labels would collide
MAX_POWERS = 4  # ticks on a log scale
NO_SCORE = -0.98  # the height of the strip for candidates without a score
LOOKS: dict[str, dict[str, Any]] = {
    "winner": canvas.WINNER | {"color": INK, "markeredgewidth": 0.5, "zorder": 3},
    "passed": {"color": BLUE, "marker": "o", "markeredgewidth": 0, "markersize": 4, "alpha": 0.7},
    "below_gate": {"color": GREY, "marker": "o", "markerfacecolor": "white", "zorder": 1.5},
    "pruned": {"color": RED, "marker": "|", "markersize": 6},
    "diverged": {"color": INK, "marker": "^", "markersize": 4},
    "failed": {"color": INK, "marker": "x", "markersize": 5, "markeredgewidth": 1.1},
}


@canvas.of_one_experiment
def scores(experiment: Experiment) -> Figure:
    """The score of every candidate on validation data, against each setting that the search
    varied. The other settings vary too, and there is one winner for each base model. Where only the
    size varies, a line joins each base model's candidates. Those that ended early have no score,
    and lie in the strip below."""
    results, subroutines = experiment.results, experiment.subroutines
    searched = settings.searched_axes(results, experiment.task, experiment.model)
    candidates = results.candidates.assign(outcome=tables.outcomes(results.candidates))
    figure, panels = canvas.panels(
        experiment.title,
        [""] * max(len(searched), 1),
        rows=len(subroutines),
        height=1.35,
        left=0.8,
        right=0.2,
        top=0.34,
        gap=0.3,
    )
    has_strip = bool(candidates.score.isna().any())
    grid = np.reshape(np.array(panels), (len(subroutines), -1))
    for row, subroutine in zip(grid, subroutines, strict=True):
        own = tables.rows_where(candidates, subroutine=subroutine)
        y = np.nan_to_num(numbers(own.score), nan=NO_SCORE)
        for axes, (column, axis) in zip(row, searched.items(), strict=False):
            x = _place(axes, own, column, axis)
            if list(searched) == ["keep"]:
                curves = own.assign(x=x, y=numbers(own.score)).dropna(subset="y").sort_values("x")
                for _, curve in curves.groupby("base_model"):
                    axes.plot(curve.x, curve.y, color=GREY, linewidth=0.5, zorder=1)
            for outcome, look in LOOKS.items():
                chosen = own.outcome.isin([outcome]).to_numpy()
                canvas.dots(axes, x[chosen], y[chosen], look["color"], **look)
        for axes in row:
            _score_axis(axes, has_strip)
        row[0].set_ylabel(f"{plain(subroutine, 20)}\nscore", labelpad=-2 if has_strip else 4)
        if not searched:
            row[0].set_xticks([])
            canvas.note_if_empty(row[0], own.iloc[:0], "no setting varies")
    for axes, column in zip(grid[-1], searched, strict=False):
        axes.set_xlabel(canvas.AXIS_NAMES[column])
    canvas.legend(figure, canvas.outcome_keys(LOOKS, candidates.outcome))
    return figure


def _place(axes: Axes, candidates: pd.DataFrame, column: str, axis: settings.Axis) -> np.ndarray:
    """Draw the x axis, and return each candidate's place on it."""
    if isinstance(axis, Range):
        _draw_scale(axes, axis.low, axis.high, axis.log)
    elif column == "keep" and len(axis) > 1:
        _draw_scale(axes, min(axis), max(axis), True)
    elif column != "mask_start" and len(axis) > MAX_LEVELS:
        _draw_scale(axes, min(axis), max(axis), 0 < min(axis) <= max(axis) / 100)
    else:
        levels = axis if column == "mask_start" else sorted(axis)
        labels = [plain(v, 12) if column == "mask_start" else number(v) for v in levels]
        room = axes.get_position().width * canvas.WIDTH / len(levels)
        crowded = canvas.CHARACTER_WIDTH * max(map(len, labels)) > room
        axes.set_xticks(range(len(levels)), labels, rotation=25 if crowded else 0)
        axes.set_xlim(-0.5, len(levels) - 0.5)
        beside = canvas.spread(candidates.base_model, candidates.base_model, 0.6)
        return pd.Index(levels).get_indexer(candidates[column]) + beside
    return numbers(candidates[column])


def _draw_scale(axes: Axes, low: float, high: float, log: bool) -> None:
    if not log:
        margin = (high - low) * 0.05
        axes.set_xlim(low - margin, high + margin)
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(lambda value, _: number(value))
        return
    axes.set_xscale("log")
    margin = (high / low) ** 0.05
    axes.set_xlim(low / margin, high * margin)
    axes.xaxis.set_minor_locator(NullLocator())
    powers = range(math.ceil(math.log10(low)), math.floor(math.log10(high)) + 1)
    if len(powers) > 1:
        powers = powers[:: math.ceil(len(powers) / MAX_POWERS)]
        axes.set_xticks([10.0**power for power in powers], [f"1e{number(p)}" for p in powers])
    else:
        axes.set_xticks([low, high], [number(low), number(high)])


def _score_axis(axes: Axes, has_strip: bool) -> None:
    ticks = {value: number(value) for value in (-0.75, 0, 0.75)}
    low, high = canvas.DELTA_LIMITS
    if has_strip:
        ticks[NO_SCORE], edge, low = "no score", low, 2 * NO_SCORE - low
        axes.axhspan(low, edge, color=canvas.FAINT, alpha=0.6, linewidth=0, zorder=0)
    axes.set_yticks(list(ticks), list(ticks.values()))
    axes.set_ylim(low, high)
    axes.axhline(0, color=GREY, linewidth=0.6, zorder=0)
