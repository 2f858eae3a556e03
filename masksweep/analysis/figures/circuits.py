"""The figures of a pretrained model's behaviours."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import FuncFormatter, MaxNLocator

from masksweep.analysis.behaviours import mib_scores
from masksweep.analysis.figures import canvas
from masksweep.analysis.figures.canvas import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PINK,
    RED,
    SKY,
    Experiment,
    plain,
)
from masksweep.analysis.tables import rows_where

INTERVENTIONS = {
    "keep": "kept\nalone",
    "remove": "removed",
    "remove_own": "only its own\nunits removed",
}
_COLOURS = [BLUE, RED, GREEN, ORANGE, PINK, SKY] * 2
_METHODS = {"learned": BLUE, "integrated_gradients": ORANGE, "random": GREY}
_ACROSS = 3


def _panels(experiment: Experiment, title: str, **layout: float) -> tuple[Figure, dict[str, Axes]]:
    names = experiment.subroutines
    across = min(len(names), _ACROSS)
    layout = {"gap": 0.45} | layout
    figure, panels = canvas.panels(
        experiment.title, [""] * across, rows=-(-len(names) // across), **layout
    )
    for spare in panels[len(names) :]:
        spare.remove()
    for axes, name in zip(panels, names, strict=False):
        axes.set_title(title.format(plain(name, 20)), pad=5)
        axes.tick_params(labelleft=True)
    return figure, dict(zip(names, panels, strict=False))


@canvas.of_one_experiment
def dissociation(experiment: Experiment) -> Figure:
    """How much of each behaviour is retained on test data, with 95% intervals. 1 is the intact
    model, and 0 the counterfactual or chance. In a double dissociation, removing a subnetwork's
    own units takes its own behaviour away and leaves the other."""
    table, names = experiment.results.dissociation, experiment.subroutines
    figure, panels = _panels(experiment, "The subnetwork for {}", bottom=0.75)
    width = 0.8 / len(names)
    for name, axes in panels.items():
        for place, (measured, colour) in enumerate(zip(names, _COLOURS, strict=False)):
            rows = rows_where(table, subroutine=name, measured_on=measured)
            x = pd.Index(INTERVENTIONS).get_indexer(rows.intervention) + (place + 0.5) * width - 0.4
            axes.bar(x, rows.retained, 0.9 * width, color=colour)
            axes.vlines(x, rows.ci_low, rows.ci_high, color=INK, linewidth=0.9)
        for level in (0, 1):
            axes.axhline(
                level, color=GREY, linewidth=0.6, linestyle=":" if level else "-", zorder=0
            )
        axes.set_xticks(range(len(INTERVENTIONS)), list(INTERVENTIONS.values()))
        ends = table[["retained", "ci_low", "ci_high"]].astype(float).stack().dropna().tolist()
        axes.set(xlim=(-0.5, 2.5), ylim=(min([0, *ends]) - 0.05, max([1, *ends]) + 0.05))
        canvas.note_if_empty(axes, rows_where(table, subroutine=name), "no subnetwork")
    panels[names[0]].set_ylabel("share retained")
    canvas.legend(
        figure,
        [Patch(color=c, label=f"on {plain(n, 14)}") for n, c in zip(names, _COLOURS, strict=False)],
    )
    return figure


@canvas.of_one_experiment
def unit_map(experiment: Experiment) -> Figure:
    """Each head and MLP block by layer. A darker cell has a greater score, under the method that
    was chosen. Framed cells are the best seed's subnetwork. For neurons, a cell is a layer's share
    of the subnetwork."""
    figure, panels = _panels(experiment, "{}", height=2.3, bottom=0.72)
    for name, axes in panels.items():
        units = rows_where(experiment.results.units, subroutine=name)
        canvas.note_if_empty(axes, units, "not ranked")
        if units.empty:
            continue
        method = (
            units.method[units.selected].iloc[0] if units.selected.any() else units.method.iloc[0]
        )
        units = rows_where(units, method=method)
        parts = units.unit.str.extract(r"^[am]?(?P<layer>\d+)(?:\.h(?P<head>\d+))?").astype(float)
        if parts["head"].isna().all():
            shares = units.selected.groupby(parts.layer).mean()
            axes.barh(shares.index, shares, color=BLUE)
            axes.set(xlabel="share of the layer's units selected", ylabel="layer")
            continue
        heads = int(parts["head"].max()) + 1
        x, y = parts["head"].fillna(heads).astype(int), parts.layer.astype(int)
        # A learned score has no zero, and a gradient spans orders of magnitude.
        above_most = (units.score - units.score.median()).clip(lower=0)
        merit = units.score.abs() ** 0.5 if method == "integrated_gradients" else above_most
        grid = np.full((y.max() + 1, x.max() + 1), np.nan)
        grid[y, x] = merit / max(merit.max(), 1e-12)
        axes.imshow(grid, cmap="Blues", vmin=0, vmax=1.15, origin="lower", aspect="auto")
        for column, layer, shared in zip(
            x[units.selected], y[units.selected], units.shared[units.selected], strict=True
        ):
            axes.add_patch(
                Rectangle(
                    (column - 0.44, layer - 0.44),
                    0.88,
                    0.88,
                    fill=False,
                    color=ORANGE if shared else INK,
                    linewidth=1.3,
                )
            )
        ticks = {head: str(head) for head in range(0, heads, 1 + heads // 14)}
        ticks |= {heads: "MLP"} if x.max() == heads else {}
        axes.set_xticks(list(ticks), list(ticks.values()))
        axes.get_xticklabels()[-1].set_rotation(90 * (heads in ticks))
        axes.yaxis.set_major_locator(MaxNLocator(12, integer=True))
        axes.set(xlabel="head", ylabel="layer")
    keys = [("its own", INK), ("shared with another behaviour", ORANGE)]
    canvas.legend(figure, [Patch(fill=False, color=colour, label=label) for label, colour in keys])
    return figure


@canvas.of_one_experiment
def faithfulness(experiment: Experiment) -> Figure:
    """Faithfulness against size on test data, for each method's first seed and for a random order.
    1 is the whole model, and 0 the model with every unit ablated. CPR and CMD are computed as in
    MIB: a higher CPR and a lower CMD are better."""
    figure, panels = _panels(experiment, "{}", bottom=0.5, height=2.0)
    scores = mib_scores(experiment.results)
    for name, axes in panels.items():
        curves = rows_where(experiment.results.faithfulness, subroutine=name, order="absolute")
        for row in rows_where(scores, subroutine=name).itertuples():
            curve = rows_where(curves, method=row.method)
            label = f"{row.method.replace('_', ' ')}\nCPR {row.cpr:.2f}, CMD {row.cmd:.2f}"
            axes.plot(
                curve.share, curve.faithfulness, marker="o", color=_METHODS[row.method], label=label
            )
        axes.axhline(1, color=GREY, linewidth=0.6, linestyle=":", zorder=0)
        axes.set(xscale="log", xlim=(8e-4, 1.2), xlabel="share of the units kept")
        axes.xaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:g}%"))
        if len(curves):
            axes.legend(
                fontsize=7, loc="upper left", frameon=True, edgecolor="none", handlelength=1
            )
        canvas.note_if_empty(axes, curves, "not ranked")
    next(iter(panels.values())).set_ylabel("faithfulness")
    return figure
