"""The look that all figures share. Layout is in inches, as automatic layout doubles the time."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from itertools import product
from typing import Any, Protocol

import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from masksweep.analysis import behaviours, tables
from masksweep.analysis.results import Results
from masksweep.analysis.selection import numbers
from masksweep.analysis.wording import listed
from masksweep.core.errors import MasksweepError
from masksweep.objectives.odd_one_out import CHANCE

WIDTH = 7.0
MAX_VECTOR_DOTS = 5000  # more make a PDF slow to write and to open
CHARACTER_WIDTH = 0.054  # inches, in a tick label
# Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, RED, SKY = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#56B4E9"
PINK = "#CC79A7"
INK, GREY, FAINT = "#222222", "#8C8C8C", "#E6E6E6"
CONTROL_COLOURS = {
    "trained": BLUE,
    "random": ORANGE,
    "random_mask": GREY,
    "complement_mask": PINK,
    "random_damage": GREEN,
}
WINNER: dict[str, Any] = {"marker": "*", "markerfacecolor": "#FFD92F", "markersize": 10}
DELTA_TITLES = {
    "delta_sub": "Subnetwork alone (modular: above zero)",
    "delta_abl": "Subnetwork removed (modular: below zero)",
}
DELTA_LIMITS = (-0.85, 0.85)
DELTA_LABEL = "accuracy on own subroutine minus other"
AXIS_NAMES = {
    "lr": "learning rate",
    "mask_init": "initial score",
    "mask_start": "first masked stage",
    "penalty": "penalty",
    "keep": "share of the weights to keep",
}
FONTS = ["STIXGeneral", "DejaVu Sans"]  # both come with matplotlib
TICKS: dict[str, Any] = {
    "labelfontfamily": FONTS,
    "labelsize": 8,
    "length": 2.5,
    "width": 0.6,
    "pad": 2,
}
_STYLE: dict[str, Any] = {
    # Matches the type of most papers, and embeds in a PDF much faster than the default.
    "font.family": FONTS,
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.linewidth": 0.6,
    "axes.edgecolor": INK,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titley": 1.0,
    "text.color": INK,
    "legend.fontsize": 8.5,
    "legend.frameon": False,
    "lines.linewidth": 1.0,
    "lines.markersize": 3.6,
    "lines.markeredgewidth": 0.7,
    "hatch.linewidth": 0.5,
    "pdf.fonttype": 42,  # many publishers refuse Type 3 fonts
}


def style() -> AbstractContextManager:
    return matplotlib.style.context(["default", _STYLE])


class ExperimentFigure(Protocol):
    __name__: str

    def __call__(
        self, results: Results, task: str | None = None, model: str | None = None
    ) -> Figure: ...


class Experiment:
    """The one task and model that a figure shows."""

    def __init__(self, results: Results, task: str | None, model: str | None) -> None:
        known = tables.experiments(results)
        for each_task, each_model, name in behaviours.questions(results):
            known.setdefault((each_task, each_model), []).append(name)
        matches = [key for key in known if task in (None, key[0]) and model in (None, key[1])]
        if len(matches) != 1:
            raise MasksweepError(
                f"This figure shows one task and model, and task={task!r}, model={model!r} match "
                f"{len(matches)}. The results hold: {listed(known) or 'none'}."
            )
        self.task, self.model = matches[0]
        self.subroutines = known[matches[0]]
        self.results = tables.narrowed(results, self.task, self.model)
        self.title = f"{plain(self.task)}, {plain(self.model)}"


def of_one_experiment(draw: Callable[[Experiment], Figure]) -> ExperimentFigure:
    def figure(results: Results, task: str | None = None, model: str | None = None) -> Figure:
        with style():
            return draw(Experiment(results, task, model))

    for attribute in ("__module__", "__name__", "__qualname__", "__doc__"):
        setattr(figure, attribute, getattr(draw, attribute))
    return figure


def plain(name: object, longest: int = 40) -> str:
    """A user's name as a label. Matplotlib would read what lies between two `$` as mathematics."""
    text = " ".join(str(name).split())
    if len(text) > longest:
        text = f"{text[: longest // 2]}\N{HORIZONTAL ELLIPSIS}{text[1 - longest // 2 :]}"
    return text.replace("$", r"\$")


def panels(
    title: str,
    titles: Sequence[str],
    *,
    rows: int = 1,
    height: float = 1.75,
    left: float = 0.6,
    right: float = 0.12,
    top: float = 0.5,
    bottom: float = 0.7,
    gap: float = 0.2,
) -> tuple[Figure, list[Axes]]:
    """Panels under a title, row by row, with room for a legend below."""
    pitch = height + 0.36  # the gap holds tick labels
    total = top + height + (rows - 1) * pitch + bottom
    figure = Figure((WIDTH, total))
    figure.text(0.08 / WIDTH, 1 - 0.08 / total, title, size=10.5, va="top")
    width = (WIDTH - left - right - gap * (len(titles) - 1)) / len(titles)
    every = []
    for level, (place, text) in product(reversed(range(rows)), enumerate(titles)):
        x, y = left + place * (width + gap), bottom + level * pitch
        axes = figure.add_axes((x / WIDTH, y / total, width / WIDTH, height / total))
        axes.set_title(text, pad=5)
        axes.tick_params(**TICKS, labelleft=place == 0)
        every.append(axes)
    return figure, every


def margin_for(labels: Sequence[str]) -> float:
    longest = max((len(line) for label in labels for line in label.splitlines()), default=0)
    return 0.25 + CHARACTER_WIDTH * longest


def name_rows(row: Sequence[Axes], labels: Sequence[str], every: int = 1) -> None:
    """Make the y axis a list, read from the top."""
    for axes in row:
        axes.set_ylim(max(len(labels), 1) - 0.5, -0.5)
        axes.set_yticks([])
    row[0].set_yticks(range(0, len(labels), every), labels[::every], linespacing=1.05)
    row[0].tick_params(axis="y", length=0, pad=4)


def delta_limits(fits: pd.DataFrame) -> tuple[float, float]:
    """Wide enough for every interval."""
    reach = 1.05 * np.nan_to_num(np.abs(numbers(pd.concat([fits.ci_low, fits.ci_high])))).max(
        initial=0
    )
    return min(DELTA_LIMITS[0], -reach), max(DELTA_LIMITS[1], reach)


def accuracy_axis(axes: Axes) -> None:
    axes.set_ylim(-0.03, 1.04)
    axes.set_yticks([0, 0.25, 0.5, 0.75, 1])
    axes.axhline(CHANCE, color=GREY, linewidth=0.6, linestyle=":", zorder=0)


def dots(axes: Axes, x: Any, y: Any, colour: str, hollow: bool = False, **options: Any) -> None:
    if len(x):
        dense = len(x) > MAX_VECTOR_DOTS
        axes.plot(x, y, rasterized=dense, **{**dot_style(colour, hollow), **options})


def dot_style(colour: str, hollow: bool = False) -> dict[str, Any]:
    face = "white" if hollow else colour
    return {"linestyle": "", "marker": "o", "color": colour, "markerfacecolor": face, "alpha": 0.85}


def key(label: str, **options: Any) -> Line2D:
    return Line2D([], [], label=label, **options)


def outcome_keys(looks: dict[str, dict[str, Any]], outcomes: pd.Series) -> list[Line2D]:
    """A key for each outcome of a candidate that occurs and has a mark."""
    return [
        key(name.replace("_", " "), **{"linestyle": "", "color": INK, **look})
        for name, look in looks.items()
        if look and name in set(outcomes)
    ]


def legend(figure: Figure, keys: Sequence[Artist]) -> None:
    figure.legend(
        keys,
        [str(each.get_label()) for each in keys],
        loc="lower center",
        ncols=max(len(keys), 1),
        borderaxespad=0.2,
        columnspacing=1.3,
        handlelength=1.4,
        handletextpad=0.4,
    )


def note_if_empty(axes: Axes, rows: pd.DataFrame, text: str) -> None:
    if rows.empty:
        axes.text(0.5, 0.56, text, transform=axes.transAxes, ha="center", color=GREY)


def spread(values: pd.Series, among: pd.Series, width: float) -> np.ndarray:
    """Offsets around zero that give each distinct value, such as a base model, its own place."""
    places = pd.Index(among.drop_duplicates().sort_values())
    return ((places.get_indexer(values) + 0.5) / max(len(places), 1) - 0.5) * width


def kept_share(masks: pd.DataFrame) -> np.ndarray:
    return numbers(masks.kept_weights) / numbers(masks.masked_weights)


class ShareAxis:
    """A logarithmic axis of shares, with a place of its own for zero."""

    def __init__(self, shares: np.ndarray) -> None:
        self.lowest = int(np.floor(np.log10(shares[shares > 0].min(initial=0.1))))
        self.step = 1 + -self.lowest // 6
        self.zero = self.lowest - self.step if (shares == 0).any() else None

    def place(self, shares: np.ndarray) -> np.ndarray:
        return np.log10(np.where(shares == 0, 10.0 ** (self.zero or 0), shares))

    def draw(self, axes: Axes) -> None:
        ticks = list(range(0, self.lowest - 1, -self.step))
        labels = [f"{np.format_float_positional(10.0 ** (t + 2), 9, trim='-')}%" for t in ticks]
        if self.zero is not None:
            ticks, labels = [*ticks, self.zero], [*labels, "none"]
        axes.set_xticks(ticks, labels)
        first = min(self.lowest, *ticks)
        axes.set_xlim(first * 1.06, -first * 0.06)
        axes.set_xlabel("share of the masked weights kept")
