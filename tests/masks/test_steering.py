"""Masks that are brought to a size, and the defaults that search sizes."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from masksweep import Masker, MasksweepError
from masksweep.analysis import figures
from masksweep.study.loading import load_study
from masksweep.sweep.method.request import SUPPOSED
from tests.studies import LANGUAGE, PLANTED, Bench, changed, run_here


@settings(max_examples=12)
@given(
    keep=st.sampled_from([0.002, 0.03, 0.4, 0.9]),
    method=st.sampled_from(["continuous_sparsification", "hard_concrete"]),
    epochs=st.sampled_from([1, 6]),
)
def test_a_mask_ends_at_its_size_whatever_the_gradients(keep, method, epochs):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(40, 60), nn.ReLU(), nn.Linear(60, 3))
    inputs = torch.randn(64, 40) * (torch.arange(40) < 10)  # most weights get no gradient
    masker = Masker(module, keep=keep, method=method)
    for _ in masker.epochs(epochs):
        for part in inputs.split(16):
            masker.step((masker(part) - module(part).detach()).square().mean())
    kept = torch.cat([mask.flatten() for mask in masker.mask.values()])
    assert kept.float().mean() == pytest.approx(keep, rel=0.1)


@pytest.mark.parametrize(("unit", "keep"), [("weight", 0.004), ("neuron", 0.2), ("head", 0.5)])
def test_a_trial_ends_at_its_size_and_resumes_to_the_same_mask(unit, keep, tmp_path):
    masks = {"unit": unit, "keep": keep, "steps": 9, "epochs": 3, "batch_size": 8}
    bench = Bench(LANGUAGE | {"masks": masks}, tmp_path)
    work = bench.work("search")
    expected = bench.trial(work).run().metrics
    assert expected["kept_weights"] / expected["masked_weights"] == pytest.approx(keep, rel=0.05)
    bench.trial(work, checkpoint_seconds=0).step()
    assert bench.trial(work).run().metrics == expected


def test_with_no_settings_the_planted_module_is_found_and_its_control_has_its_size(tmp_path):
    study = {
        "tasks": "planted",
        "models": "planted_modular",
        "data": {"train": 640},
        "base": {"seeds": 0},
    }
    results = run_here(study, tmp_path)
    sizes = results.runs.pivot_table("kept_weights", "subroutine", "control")
    assert sizes.random.tolist() == pytest.approx(sizes.trained.tolist(), abs=1)
    assert (results.runs.query("control == 'trained'").delta_abl < -0.5).all()
    assert "pruned" in set(results.candidates.status)
    for axes in figures.scores(results).axes:  # the refined sizes are drawn too
        low, high = axes.get_xlim()
        places = [
            x for dots in axes.lines if dots.get_linestyle() == "None" for x in dots.get_xdata()
        ]
        assert places and all(low < x < high for x in places)


def test_a_search_that_finds_nothing_tries_larger_masks(tmp_path):
    masks = {"keep": [0.001, 0.002], "refinements": 2, "steps": 5, "gate": 1}
    results = run_here(PLANTED | {"masks": masks}, tmp_path)
    assert sorted(set(results.candidates.keep)) == [0.001, 0.002, 0.008, 0.031]


@pytest.mark.parametrize("peak", [0.001, 0.007, 0.02, 0.1, 0.3])
def test_bisection_finds_the_size_that_harms_one_subroutine_alone(peak, tmp_path):
    """Removal breaks the subroutine from 0.8 times that size on, and the other from 1.25 times."""
    plan = Bench(PLANTED | {"masks": {"refinements": 5}}, tmp_path).plan
    while request := plan.take():
        metrics = dict(SUPPOSED.metrics)
        if size := request.labels.get("keep"):
            metrics["abl_target_acc"] = 0.25 if size > 0.8 * peak else 1
            metrics["abl_other_acc"] = 0.25 if size > 1.25 * peak else 1
            metrics = {k: v for k, v in metrics.items() if not k.startswith("zero/")}
        plan.answer(request, replace(SUPPOSED, metrics=metrics))
    winners = [r.labels["keep"] for r in plan.requests if r.step == "search" and r.selected]
    assert len(winners) == 2 and all(0.8 < size / peak <= 1.25 for size in winners)


def test_the_default_search_finds_a_second_peak_past_a_valley(tmp_path):
    plan = Bench(PLANTED | {"masks": {}}, tmp_path).plan
    while request := plan.take():
        size = request.labels.get("keep", 0)
        other = 0.85 if size < 0.03 else 0.95 if 0.15 < size < 0.3 else 0.45
        metrics = {k: v for k, v in SUPPOSED.metrics.items() if not k.startswith("zero/")}
        metrics |= {"abl_target_acc": 0.25 if size > 0.01 else 1, "abl_other_acc": other}
        plan.answer(request, replace(SUPPOSED, metrics=metrics))
    winners = [r.labels["keep"] for r in plan.requests if r.step == "search" and r.selected]
    assert winners == [0.2, 0.2]


@pytest.mark.parametrize(
    ("model", "masks", "is_steered", "base_epochs"),
    [
        ("bert_small", {}, False, 100),
        ("bert_small", {"keep": 0.01}, True, 100),
        ("bert_tiny", {"penalty": 1e-8}, False, 100),
        ("bert_tiny", {}, True, 400),
    ],
)
def test_the_papers_pairs_and_any_penalty_keep_the_papers_defaults(
    model, masks, is_steered, base_epochs
):
    [found] = load_study({"tasks": "anaphora_plural", "models": model, "masks": masks}).experiments
    assert (found.masks.is_steered, found.base.epochs) == (is_steered, base_epochs)
    assert is_steered or (found.masks.epochs, found.masks.trial_count) == (
        90,
        24 if "small" in model else 16,
    )


@pytest.mark.parametrize(
    ("masks", "message"),
    [
        ({"keep": 0.1, "penalty": 0}, "no effect with masks.penalty"),
        ({"keep": 0}, "between 0 and 1"),
    ],
)
def test_a_size_that_cannot_be_steered_to_is_refused(masks, message):
    with pytest.raises(MasksweepError, match=message):
        load_study(PLANTED | {"masks": masks})


@pytest.mark.parametrize(
    ("masks", "steps"),
    [
        ({"steps": 100, "penalty": 1e-5}, 100),
        ({"penalty": None}, 60),
        ({"steps": 3}, 3),
        ({"steps": None}, None),
    ],
)
def test_the_steps_that_a_study_gives_are_those_that_run(masks, steps):
    found = load_study({"tasks": "planted", "models": "planted_modular", "masks": masks})
    settings = found.experiments[0].masks
    assert (settings.steps and settings.steps_per_epoch * settings.epochs) == steps


def test_masks_for_images_train_for_longer():
    found = load_study(
        {"tasks": ["inside_contact", "anaphora_plural"], "models": ["resnet_tiny", "bert_tiny"]}
    )
    assert [each.masks.steps for each in found.experiments] == [300, 60]


def test_base_training_stops_once_converged_and_not_on_a_plateau(tmp_path):
    bench = Bench(
        changed(LANGUAGE, base={"stops_early": True, "epochs": 100, "gate": 0.9}), tmp_path
    )
    trainer = bench.trial(bench.work("base")).trainer
    for losses, accuracy, stops in [
        ([0.7172] * 20, 0.62, False),
        ([0.9, 0.3, 0.1], 1, False),
        ([0.9, 0.06, 0.059, 0.058], 1, True),
    ]:
        trainer.history = {"loss": losses, "val_loss": losses, "val_acc": [accuracy] * len(losses)}
        assert trainer.finished == stops
