"""The final runs on test data, beside their controls."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from masksweep.analysis.figures import canvas
from masksweep.analysis.figures.canvas import CONTROL_COLOURS, GREY, INK, Experiment, plain
from masksweep.analysis.statistics import DELTAS, MASK_CONTROLS, estimate_effects, measured_runs
from masksweep.analysis.tables import CONTROL_NAMES, rows_where

ACCURACIES = {
    "sub_target_acc": "subnetwork\ntarget",
    "sub_other_acc": "subnetwork\nother",
    "abl_target_acc": "ablated\ntarget",
    "abl_other_acc": "ablated\nother",
}
_GROUP_WIDTH = 0.84
_BAND: dict[str, Any] = {"facecolor": "#D4E7F3", "linewidth": 0, "zorder": -1}


@canvas.of_one_experiment
def deltas(experiment: Experiment) -> Figure:
    """Each dot is a final run on test data, and each column of dots a base model. A delta is the
    accuracy on the subroutine's own partition minus that on the other. Lines are means, and bands
    the trained models' 95% intervals."""
    runs = measured_runs(experiment.results.runs)
    effects = estimate_effects(runs)
    titles = list(canvas.DELTA_TITLES.values())
    figure, row = canvas.panels(
        experiment.title, titles, height=2.3, left=0.68, bottom=0.56, gap=0.72
    )
    for axes, (effect, column) in zip(row, DELTAS.items(), strict=True):
        shown = runs.dropna(subset=column)
        for place, subroutine in enumerate(experiment.subroutines):
            own = rows_where(shown, subroutine=subroutine)
            for control, (centre, width) in _slots(shown, place).items():
                rows = rows_where(own, control=control)
                _draw_runs(axes, rows, column, centre, width, runs.base_model)
                mean, reach = rows[column].mean(), 0.44 * width
                axes.plot(
                    [centre - reach, centre + reach],
                    [mean, mean],
                    color=INK,
                    linewidth=0.9,
                    zorder=1,
                )
                if control == "trained":
                    fit = rows_where(effects, subroutine=subroutine, effect=effect).dropna(
                        subset="ci_low"
                    )
                    axes.bar(centre, fit.ci_high - fit.ci_low, 2 * reach, fit.ci_low, **_BAND)
        axes.axhline(0, color=GREY, linewidth=0.6, zorder=0)
        _name_groups(axes, [plain(name, 20) for name in experiment.subroutines])
        axes.set(
            ylim=canvas.delta_limits(rows_where(effects, effect=effect)), ylabel=canvas.DELTA_LABEL
        )
        axes.tick_params(labelleft=True)
        axes.tick_params(axis="x", labelsize=9)
        canvas.note_if_empty(axes, shown, "no final runs")
    summary = [canvas.key("mean", color=INK), Patch(label="95% interval", **_BAND)]
    canvas.legend(figure, _keys(runs) + summary)
    return figure


@canvas.of_one_experiment
def accuracies(experiment: Experiment) -> Figure:
    """The test accuracies behind the deltas. The target partition needs the mask's subroutine, and
    the other needs the second one. A modular model is high, low, low, high. The dotted line is
    chance."""
    runs = measured_runs(experiment.results.runs)
    figure, row = canvas.panels(experiment.title, [plain(n) for n in experiment.subroutines])
    for axes, subroutine in zip(row, experiment.subroutines, strict=True):
        own = rows_where(runs, subroutine=subroutine)
        for place, column in enumerate(ACCURACIES):
            for control, (centre, width) in _slots(runs.dropna(subset=column), place).items():
                rows = rows_where(own, control=control)
                _draw_runs(axes, rows, column, centre, width, runs.base_model)
        _name_groups(axes, list(ACCURACIES.values()))
        canvas.accuracy_axis(axes)
        canvas.note_if_empty(axes, own, "no final runs")
    row[0].set_ylabel("test accuracy")
    canvas.legend(figure, _keys(runs))
    return figure


def _slots(runs: pd.DataFrame, place: int) -> dict[str, tuple[float, float]]:
    """The centre and width of each control's part of a group."""
    controls = [control for control in CONTROL_NAMES if control in set(runs.control)]
    width = _GROUP_WIDTH / max(len(controls), 2)
    return {
        control: (place + (slot - (len(controls) - 1) / 2) * width, width)
        for slot, control in enumerate(controls)
    }


def _draw_runs(
    axes: Axes, rows: pd.DataFrame, column: str, centre: float, width: float, seeds: pd.Series
) -> None:
    if rows.empty:
        return
    x = centre + canvas.spread(rows.base_model, seeds, 0.72 * width)
    y, missed = rows[column].to_numpy(), _missed_gate(rows)
    size = float(np.clip(65 * width / seeds.nunique(), 2, 3.6))  # so that neighbours do not touch
    for hollow in (False, True):
        chosen = missed == hollow
        colour = CONTROL_COLOURS[rows.control.iloc[0]]
        canvas.dots(axes, x[chosen], y[chosen], colour, hollow, markersize=size)


def _missed_gate(runs: pd.DataFrame) -> np.ndarray:
    # A mask control carries the status of the repeat that it matches, not one of its own.
    return (runs.status.isin(["below_gate"]) & ~runs.control.isin(MASK_CONTROLS)).to_numpy()


def _name_groups(axes: Axes, names: list[str]) -> None:
    axes.set_xticks(range(len(names)), names, linespacing=1.05)
    axes.set_xlim(-0.5, len(names) - 0.5)
    axes.tick_params(axis="x", length=0, pad=4)
    for boundary in range(1, len(names)):
        axes.axvline(boundary - 0.5, color=canvas.FAINT, linewidth=0.6, zorder=0)


def _keys(runs: pd.DataFrame) -> list[Line2D]:
    keys = [
        canvas.key(CONTROL_NAMES[control], **canvas.dot_style(CONTROL_COLOURS[control]))
        for control in _slots(runs, 0)
    ]
    if _missed_gate(runs).any():
        keys.append(canvas.key("under the gate", **canvas.dot_style(INK, hollow=True)))
    return keys
