from dataclasses import replace

import numpy as np
import pytest

from masksweep.analysis import figures
from masksweep.analysis.cost import compute_spent
from masksweep.analysis.figures.canvas import BLUE, GREY, PINK
from masksweep.analysis.figures.score_by_axis import NO_SCORE
from masksweep.core.errors import MasksweepError
from masksweep.store.schemas import SCHEMAS
from tests.analysis.simulated import changed, emptied, simulate

pytestmark = pytest.mark.filterwarnings("error")


def points(axes, marker, colour=None):
    lines = [line for line in axes.lines if line.get_marker() == marker]
    return np.concatenate(
        [line.get_xydata() for line in lines if colour in (None, line.get_color())]
    )


def labels(ticks):
    return [tick.get_text() for tick in ticks]


@pytest.mark.parametrize("name", figures.__all__)
def test_every_figure_can_be_drawn_before_there_is_a_result(modular, name):
    getattr(figures, name)(emptied(modular, *SCHEMAS)).draw_without_rendering()


def test_deltas_shows_each_run_and_the_effects_intervals(modular):
    axes = figures.deltas(modular).axes[1]
    x, y = points(axes, "o", BLUE).T
    verb = modular.runs.query("control == 'trained' and subroutine == 'verb'")
    assert sorted(y[x > 0.5]) == sorted(verb.delta_abl)
    assert len(set(x[x > 0.5])) == 3
    intervals = modular.effects.query("effect == 'ablation'")[["ci_low", "ci_high"]].to_numpy()
    assert [band.get_bbox().intervaly for band in axes.patches] == pytest.approx(intervals)


def test_accuracies_stand_over_their_own_labels(modular):
    axes = figures.accuracies(modular).axes[0]
    x, y = points(axes, "o", BLUE).T
    place = labels(axes.get_xticklabels()).index("ablated\ntarget")
    subject = modular.runs.query("control == 'trained' and subroutine == 'subject'")
    assert sorted(y[x.round() == place]) == sorted(subject.abl_target_acc)


def test_the_grid_marks_each_candidate_in_its_own_cell(modular):
    results = changed(modular, "candidates", "index == 3", status="failed")
    axes = figures.grid(results).axes[0]
    rows, inits = labels(axes.get_yticklabels()), labels(axes.get_xticklabels())
    for marker, where in [("*", "selected"), ("_", "status == 'pruned'"), ("x", "index == 3")]:
        expected = results.candidates.query(f"subroutine == 'subject' and {where}")
        drawn = {(x // 2, inits[x], rows[y]) for x, y in points(axes, marker).astype(int)}
        assert drawn == {
            (row.base_model, f"{row.mask_init:g}", f"{row.mask_start}, lr {row.lr:g}")
            for row in expected.itertuples()
        }


def test_a_grid_of_continuous_values_stays_small_and_keeps_its_winners():
    results = simulate(masks={"lr": list(np.linspace(0.001, 0.1, 25))}, tensors=1)
    random = np.random.default_rng(0)
    for axis in ("lr", "mask_init", "penalty"):
        results.candidates[axis] = random.uniform(size=len(results.candidates))
    figure = figures.grid(results)
    assert figure.get_figheight() < 14
    assert len(points(figure.axes[0], "*")) == 3


def test_learning_curves_end_at_each_winners_accuracy(modular):
    winners = modular.candidates.query("selected and subroutine == 'verb'")
    epoch, accuracy = points(figures.learning_curves(modular).axes[2], "o").T
    assert list(epoch) == [10] * 3
    assert sorted(accuracy) == pytest.approx(sorted(winners.subroutine_acc))


def test_an_empty_mask_has_a_place_on_the_logarithmic_axis(modular):
    axes = figures.sparsity(changed(modular, "candidates", "selected", kept_weights=0)).axes[0]
    ticks = dict(zip(labels(axes.get_xticklabels()), axes.get_xticks(), strict=True))
    assert set(points(axes, "*")[:, 0]) == {ticks["none"]}
    assert (ticks["100%"], ticks["1%"]) == (0, -2)


def test_layers_and_overlap_stand_beside_their_own_tensor(modular):
    own = "subroutine == 'subject' and position == 4"
    axes = figures.layers(modular).axes[0]
    assert labels(axes.get_yticklabels())[4] == "layer.1.attention.self.value"
    x, y = points(axes, "o", BLUE).T
    means = modular.layers.query(f"{own} and control == 'trained'").groupby("base_model").kept_share
    assert list(10 ** x[y == 4]) == pytest.approx(list(means.mean()))
    x, y = points(figures.overlap(modular).axes[0], "o").T
    assert list(x[y == 4]) == list(modular.overlap.query(own).iou)


def test_a_sparse_base_models_mask_has_a_panel(modular):
    results = changed(modular, "layers", "repeat == 0", subroutine=None, control=None)
    assert len(points(figures.layers(results).axes[2], "o")) == 3 * 12


def test_forests_put_each_estimate_in_its_own_row(language):
    effects = language.effects.query("effect == 'subnetwork'")
    for draw, model, name in [
        (figures.effects, None, None),
        (figures.pretraining, "bert_small_pretrained", "bert_small"),
    ]:
        axes = draw(language).axes[0]
        rows = labels(axes.get_yticklabels())
        drawn = {rows[round(y)]: x for x, y in points(axes, "o", BLUE)}
        assert drawn == pytest.approx(
            {
                f"{row.task}: {row.subroutine}\n{name or row.model}": row.estimate
                for row in effects.itertuples()
                if model in (None, row.model)
            }
        )


def test_compute_counts_what_pruning_skipped(modular):
    (spent,) = compute_spent(modular).itertuples()
    # Each of six searches has one candidate pruned after 5 of its 10 one-second epochs.
    assert (spent.epochs_run, spent.epochs_saved, spent.saved) == (450, 30, 30)
    assert spent.mask_search == pytest.approx(modular.candidates.seconds.sum())


def test_a_figure_of_one_experiment_asks_which(language):
    with pytest.raises(MasksweepError, match="match 2"):
        figures.grid(language, model="bert_small")


def test_the_complement_stands_beside_the_other_controls(searched):
    runs = searched.runs.query("control == 'complement_mask'")
    assert sorted(points(figures.deltas(searched).axes[1], "o", PINK)[:, 1]) == sorted(
        runs.delta_abl
    )
    means = points(figures.effects(searched).axes[1], "D", PINK)[:, 0]
    assert list(means) == pytest.approx(list(runs.groupby("subroutine").delta_abl.mean()))


def test_scores_has_a_panel_for_each_axis_that_varies(searched):
    subject, verb = np.reshape(figures.scores(searched).axes, (2, 3))
    assert [axes.get_xlabel() for axes in verb] == [
        "first masked stage",
        "initial score",
        "penalty",
    ]
    assert [axes.get_xscale() for axes in verb] == ["linear", "linear", "log"]
    ticks = [label.replace("\N{MINUS SIGN}", "-") for label in labels(verb[2].get_xticklabels())]
    assert list(map(float, ticks)) == pytest.approx(verb[2].get_xticks()) == [1e-7, 1e-5, 1e-3]
    assert subject[0].get_ylabel().startswith("subject")
    assert subject[0].get_position().y0 > verb[0].get_position().y1


def test_scores_tells_the_outcomes_apart(searched):
    last = "index == index.max()"
    results = changed(searched, "candidates", last, status="failed", score=np.nan)
    start, _, penalty = figures.scores(results).axes[3:]
    own = results.candidates.query("subroutine == 'verb'").fillna({"score": NO_SCORE})
    for where, marker, colour in [
        ("selected", "*", None),
        ("status == 'passed' and ~selected", "o", BLUE),
        ("status == 'below_gate'", "o", GREY),
        ("status == 'pruned'", "|", None),
        ("status == 'failed'", "x", None),
    ]:
        expected = own.query(where)
        assert (
            points(penalty, marker, colour).tolist()
            == expected[["penalty", "score"]].values.tolist()
        )
        names = labels(start.get_xticklabels())
        assert [names[round(x)] for x, _ in points(start, marker, colour)] == list(
            expected.mask_start
        )


def test_scores_without_a_study_takes_its_axes_from_the_candidates(searched):
    row = figures.scores(replace(searched, study=None)).axes[3:]
    scales = {axes.get_xlabel(): axes.get_xscale() for axes in row}
    assert scales == {"initial score": "linear", "first masked stage": "linear", "penalty": "log"}


def test_a_grid_of_magnitude_masks_is_keep_by_start(magnitude):
    axes = figures.grid(magnitude).axes[0]
    rows, keeps = labels(axes.get_yticklabels()), labels(axes.get_xticklabels())
    drawn = {(x // 3, float(keeps[x]), rows[y]) for x, y in points(axes, "*").astype(int)}
    winners = magnitude.candidates.query("selected and subroutine == 'subject'")
    assert drawn == set(zip(winners.base_model, winners.keep, winners.mask_start, strict=True))
    assert axes.get_xlabel() == "keep"


def test_what_is_not_trained_has_no_learning_curves(modular, magnitude):
    given = changed(modular, "base_models", "selected", epochs_run=0)
    for results, titles in [(magnitude, ["base models"]), (given, ["subject", "verb"])]:
        assert [axes.get_title() for axes in figures.learning_curves(results).axes] == titles
