"""Ranges, searched with Optuna."""

import math
import random

import pytest

from masksweep.core.errors import MasksweepError
from masksweep.store.records import Record
from masksweep.study.loading import load_study
from masksweep.sweep.method import search
from masksweep.sweep.method.inputs import Inputs
from masksweep.sweep.method.plan import Plan
from tests.studies import LANGUAGE, PLANTED, assert_same_results, changed, run_here

PENALTY = {"low": 1e-7, "high": 1e-1, "log": True}
RANGED = changed(PLANTED, masks={"penalty": PENALTY, "trials": 6}, controls=[])


def landscape(request):
    """The score rises with the penalty, until at 1e-3 the subnetwork fails."""
    if request.step != "search":
        return Record("finished", metrics={"val_acc": 1, "val_loss": 0, "subroutine_acc": 1})
    power = math.log10(request.work.penalty)
    metrics = {"subroutine_acc": min(1, 0.9 - (power + 3) / 4), "kept_weights": 1}
    if power > -2:
        return Record("pruned", "hopeless", metrics)
    ablated = {"zero/abl_target_acc": 0.25, "zero/abl_other_acc": 0.25 + (power + 7) / 8}
    return Record("finished", metrics=metrics | ablated)


def tried(order=0, **masks):
    """Each search's penalties, where trials end in a random order."""
    search._ask.cache_clear()
    study = changed(RANGED, masks=masks, base={"seeds": [0, 1, 2]})
    plan, rng, running = Plan(load_study(study), Inputs(None), {}), random.Random(order), []
    while not plan.complete:
        running += iter(plan.take, None)
        request = running.pop(rng.randrange(len(running)))
        plan.answer(request, landscape(request))
    searches = {}
    for request in plan.requests:
        if request.step == "search":
            key = request.labels["base_model"], request.labels["subroutine"]
            searches.setdefault(key, []).append(request.work.penalty)
    return searches


def test_the_choices_do_not_depend_on_which_trial_ends_first():
    assert tried(order=1, trials=12) == tried(order=2, trials=12)


def test_more_trials_begin_with_the_same_ones():
    fewer, more = tried(trials=6), tried(trials=11)
    assert all(more[key][:6] == fewer[key] and len(more[key]) == 11 for key in fewer)


def test_optuna_homes_in_on_the_best_that_passes_the_gate():
    def share_near_the_edge(sampler):
        late = [
            p for penalties in tried(trials=32, sampler=sampler).values() for p in penalties[16:]
        ]
        return sum(1e-4 <= penalty <= 1e-3 for penalty in late) / len(late)

    assert share_near_the_edge("random") < 0.25 < 0.35 < share_near_the_edge("tpe")


def test_pruned_trials_are_told_as_pruned_with_their_shortfall(monkeypatch):
    told, ask = [], search._ask

    def listen(space, history, seed):
        told.extend(history)
        return ask(space, history, seed)

    listen.cache_clear = ask.cache_clear
    monkeypatch.setattr(search, "_ask", listen)
    tried(trials=8)
    assert {each.state for each in told} == {"COMPLETE", "PRUNED"}
    for each in told:
        assert (each.state == "PRUNED") == (each.point[-1] > 1e-2)
        assert (each.shortfall > 0) == (each.point[-1] > 1e-3)


def test_a_search_resumes_from_its_folder_and_grows(tmp_path):
    first = run_here(RANGED, tmp_path / "grown")
    assert first.candidates.penalty.between(1e-7, 1e-1).all()
    assert first.candidates.penalty.nunique() == 12
    search._ask.cache_clear()
    assert run_here(RANGED, tmp_path / "grown").progress.trained == 0
    more = changed(RANGED, masks={"trials": 9})
    grown = run_here(more, tmp_path / "grown")
    assert len(first.candidates.merge(grown.candidates, on=["id", "seconds"])) == 12
    assert len(grown.candidates) == 18
    assert_same_results(grown, run_here(more, tmp_path / "fresh"))


def test_base_training_takes_ranges_too(tmp_path):
    ranges = {"lr": {"low": 1e-5, "high": 1e-2, "log": True}, "batch_size": {"low": 4, "high": 16}}
    study = changed(LANGUAGE, base={**ranges, "trials": 5, "seeds": [0, 1], "gate": 1})
    bases = run_here(study, tmp_path).base_models
    search_rows, [other] = bases[bases.base_model == 0], bases[bases.base_model == 1].itertuples()
    best = search_rows.loc[search_rows.val_loss.idxmin()]
    assert len(search_rows) == 5 and (other.lr, other.batch_size) == (best.lr, best.batch_size)


def test_magnitude_masks_take_a_range_and_a_number_of_trials():
    masks = {"method": "magnitude", "keep": {"low": 0.1, "high": 0.9}, "trials": 5}
    assert load_study(PLANTED | {"masks": masks}).experiments[0].masks.trial_count == 5


def test_whole_bounds_on_a_real_axis_still_give_real_values():
    study = changed(PLANTED, masks={"init": {"low": 0, "high": 1}})
    plan = Plan(load_study(study), Inputs(None), {})
    plan.answer(base := plan.take(), landscape(base))
    assert all(0 < request.work.init < 1 for request in iter(plan.take, None))


@pytest.mark.parametrize(
    ("masks", "message"),
    [
        ({"penalty": {"low": 1e-3, "high": 1e-5}}, "masks.penalty: .*`low` under `high`"),
        ({"init": {"low": 0, "high": 1, "log": True}}, "masks.init: .*above zero"),
        ({"lr": {"low": -1, "high": 1}}, "masks.lr.low: got -1"),
        ({"lr": {"lo": 1, "high": 2}}, "Did you mean 'low'"),
        ({"trials": 5}, "no axis there is a range"),
        ({"method": "magnitude"}, "masks.init has no effect"),
        ({"keep": 0.5}, "masks.keep has no effect"),
    ],
)
def test_a_bad_range_is_named(masks, message):
    with pytest.raises(MasksweepError, match=message):
        load_study(changed(PLANTED, masks=masks))
