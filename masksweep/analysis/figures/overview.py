"""Figures of a whole study."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from masksweep.analysis import tables
from masksweep.analysis.cost import PHASES, compute_spent
from masksweep.analysis.figures import canvas
from masksweep.analysis.figures.canvas import BLUE, CONTROL_COLOURS, GREEN, GREY, RED, SKY, plain
from masksweep.analysis.pretraining import PAIR, compare_pretraining
from masksweep.analysis.results import Results
from masksweep.analysis.statistics import DELTAS, QUESTION, estimate_effects, measured_runs
from masksweep.analysis.tables import CONTROL_NAMES, rows_where
from masksweep.analysis.wording import time_unit

_PHASE_COLOURS = dict(zip(PHASES, [GREEN, SKY, BLUE, canvas.ORANGE], strict=True))
_SAVED: dict[str, Any] = {
    "facecolor": "white",
    "edgecolor": GREY,
    "hatch": "//////",
    "linewidth": 0.5,
}
_TITLES = ["Subnetwork alone", "Subnetwork removed"]


def effects(results: Results) -> Figure:
    """The mean effects with their 95% intervals, and the mean of each control. Modularity predicts
    delta_sub above zero and delta_abl below it."""
    questions = pd.DataFrame(tables.questions(results), columns=QUESTION)
    runs = measured_runs(results.runs)
    fits = estimate_effects(rows_where(runs, control="trained"))
    means = runs.groupby([*QUESTION, "control"])[list(DELTAS.values())].mean().reset_index()
    controls = [name for name in CONTROL_NAMES if name in set(runs.control) - {"trained"}]
    with canvas.style():
        figure, row = _forest("Effects on test data", questions, fits)
        for axes, (effect, column) in zip(row, DELTAS.items(), strict=True):
            for lane, control in enumerate(
                controls, 1
            ):  # so that equal means do not hide each other
                rows = _placed(questions, rows_where(means, control=control))
                canvas.dots(
                    axes,
                    rows[column],
                    rows.y + 0.38 * lane / len(controls),
                    CONTROL_COLOURS[control],
                    marker="D",
                    markersize=2.6,
                )
            _draw_intervals(axes, _placed(questions, rows_where(fits, effect=effect)), BLUE)
        keys = [canvas.key("trained, 95% interval", color=BLUE, marker="o")] + [
            canvas.key(CONTROL_NAMES[c], **canvas.dot_style(CONTROL_COLOURS[c]) | {"marker": "D"})
            for c in controls
        ]
        canvas.legend(figure, keys)
    return figure


def pretraining(results: Results, pairs: dict[str, str] | None = None) -> Figure:
    """The mean effects, with 95% intervals, of the same architecture trained from a pretrained and
    from a random start."""
    compared = compare_pretraining(results, pairs)[PAIR].drop_duplicates(ignore_index=True)
    models = {*compared.scratch, *compared.pretrained}
    trained = rows_where(results.runs, control="trained")
    fits = estimate_effects(trained[trained.model.isin(models)])
    sides = {"scratch": (RED, -0.17), "pretrained": (BLUE, 0.17)}
    names = compared.drop(columns="pretrained")
    if names.duplicated().any():
        names["scratch"] += " / " + compared.pretrained
    with canvas.style():
        figure, row = _forest("Pretrained against scratch", names, fits)
        for axes, effect in zip(row, DELTAS, strict=True):
            for side, (colour, offset) in sides.items():
                questions = compared.assign(model=compared[side])[QUESTION]
                rows = _placed(questions, rows_where(fits, effect=effect))
                _draw_intervals(axes, rows.assign(y=rows.y + offset), colour)
            canvas.note_if_empty(axes, compared, "no pair of models")
        keys = [canvas.key(side, color=colour, marker="o") for side, (colour, _) in sides.items()]
        canvas.legend(figure, keys)
    return figure


def compute(results: Results) -> Figure:
    """Trial time summed over workers, and the epochs of the mask search. The time that pruning
    saved is an estimate: each skipped epoch at its own candidate's mean training time."""
    spent = compute_spent(results)
    labels = [_label(task, model) for task, model in zip(spent.task, spent.model, strict=True)]
    longest = spent[[*PHASES, "saved"]].sum(axis=1).to_numpy(float).max(initial=0)
    unit, seconds = time_unit(longest)
    phases = [phase for phase in PHASES if spent[phase].sum() > 0]
    with canvas.style():
        figure, row = canvas.panels(
            "Compute spent, and saved by pruning",
            ["Time", "Search epochs"],
            height=max(0.3 * len(labels), 0.45),
            left=canvas.margin_for(labels),
            right=0.25,
            gap=0.4,
        )
        looks: dict[str, dict[str, Any]] = {
            phase: {"facecolor": _PHASE_COLOURS[phase]} for phase in phases
        }
        looks["saved"] = _SAVED
        _draw_stack(row[0], spent[list(looks)] / seconds, list(looks.values()))
        _draw_stack(row[1], spent[["epochs_run", "epochs_saved"]], [{"facecolor": BLUE}, _SAVED])
        row[0].set_xlabel(unit)
        row[1].set_xlabel("epochs")
        canvas.note_if_empty(row[1], spent[spent.epochs_run > 0], "no mask was trained")
        canvas.name_rows(row, labels)
        keys = [Patch(label=phase.replace("_", " "), **looks[phase]) for phase in phases]
        canvas.legend(figure, [*keys, Patch(label="saved by pruning", **_SAVED)])
    return figure


def _label(task: str, model: str, subroutine: str | None = None) -> str:
    first = plain(task, 24) + ("" if subroutine is None else f": {plain(subroutine, 14)}")
    return f"{first}\n{plain(model, 36)}".strip()


def _forest(title: str, rows: pd.DataFrame, fits: pd.DataFrame) -> tuple[Figure, list[Axes]]:
    labels = [_label(*names) for names in rows.itertuples(index=False)]
    height = max(0.36 * len(labels), 0.6)
    figure, row = canvas.panels(title, _TITLES, height=height, left=canvas.margin_for(labels))
    for axes, effect in zip(row, DELTAS, strict=True):
        axes.set(
            xlim=canvas.delta_limits(rows_where(fits, effect=effect)), xlabel=canvas.DELTA_LABEL
        )
        axes.axvline(0, color=GREY, linewidth=0.6, zorder=1)
        between, across = np.arange(1, len(labels)) - 0.5, axes.get_yaxis_transform()
        axes.hlines(between, 0, 1, transform=across, colors=canvas.FAINT, linewidth=0.5, zorder=0)
    canvas.name_rows(row, labels)
    return figure, row


def _placed(questions: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    return questions.assign(y=range(len(questions))).merge(table, on=QUESTION)


def _draw_intervals(axes: Axes, fits: pd.DataFrame, colour: str) -> None:
    axes.hlines(fits.y, fits.ci_low, fits.ci_high, colors=colour, linewidth=1.1)
    canvas.dots(axes, fits.estimate, fits.y, colour, markersize=4.2, alpha=1)


def _draw_stack(axes: Axes, parts: pd.DataFrame, looks: list[dict]) -> None:
    start = np.zeros(len(parts))
    for column, look in zip(parts, looks, strict=True):
        axes.barh(range(len(parts)), parts[column], left=start, height=0.6, **look)
        start = start + parts[column].to_numpy(float)
    axes.set_xlim(0, 1.03 * start.max(initial=1))
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
