"""How each subroutine bears random damage."""

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from masksweep.analysis.figures import canvas
from masksweep.analysis.figures.canvas import BLUE, INK, RED, Experiment, plain
from masksweep.analysis.tables import rows_where


@canvas.of_one_experiment
def damage(experiment: Experiment) -> Figure:
    """Accuracy against the share of weights removed. Lines are random removal, on validation data,
    one for each base model. Dots are the removal of the learned subnetwork, on test data. A dot far
    under the lines is harm that its size does not explain. Where one colour's lines fall first,
    that subroutine is the more fragile."""
    results, names = experiment.results, experiment.subroutines
    colours = dict(zip(names, (BLUE, RED), strict=False))
    titles = [f"Removing the subnetwork for {plain(name, 20)}" for name in names]
    figure, row = canvas.panels(experiment.title, titles, bottom=0.75)
    for axes, name in zip(row, names, strict=True):
        runs = rows_where(results.runs, subroutine=name, control="trained")
        curves = results.damage.merge(runs[["base_model", "mask_start"]].drop_duplicates())
        for (measured, *_), curve in curves.groupby(["subroutine", "base_model", "mask_start"]):
            axes.plot(curve.share, curve.accuracy, color=colours[measured], alpha=0.5)
        for measured, colour in colours.items():
            accuracy = runs.abl_target_acc if measured == name else runs.abl_other_acc
            canvas.dots(axes, canvas.kept_share(runs), accuracy, colour, clip_on=False)
        canvas.accuracy_axis(axes)
        axes.set(xlim=(-0.03, 1.01), xlabel="share of the masked weights removed")
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        canvas.note_if_empty(axes, runs, "no final runs")
    row[0].set_ylabel("accuracy")
    keys = [
        canvas.key(f"needs {plain(name, 20)}", color=c, linewidth=4) for name, c in colours.items()
    ]
    keys += [
        canvas.key("random removal", color=INK),
        canvas.key("subnetwork removed", **canvas.dot_style(INK)),
    ]
    canvas.legend(figure, keys)
    return figure
