import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from benchmarks import verdict_rates
from masksweep.analysis import results_from_tables, verdicts
from masksweep.analysis.rule import (
    MODULAR,
    NO_EVIDENCE,
    NOT_SELECTIVE,
    NOT_TESTED,
    REVERSED,
    SPECIALISED,
    TOO_FEW,
)
from masksweep.analysis.wording import accuracy, duration, signed
from masksweep.store.schemas import SCHEMAS
from tests.analysis.simulated import changed, emptied, nothing_passed, unfinished

pytestmark = pytest.mark.filterwarnings("error")
HIGH, STRONG, NIL = [0.7, 0.72, 0.68], [-0.6, -0.65, -0.7], [0.02, -0.03, 0.0]


def verdict_on(sub, abl, **controls):
    """From one run on each base model."""
    runs = pd.DataFrame(
        {"control": control, "base_model": seed, "delta_sub": sub[seed], "delta_abl": value}
        for control, values in {"trained": abl, **controls}.items()
        for seed, value in enumerate(values)
    )
    results = results_from_tables(runs=runs.assign(task="t", model="m", subroutine="a"))
    return verdicts(results).iloc[0]


@pytest.mark.parametrize(
    ("sub", "abl", "controls", "verdict", "words"),
    [
        (HIGH, STRONG, {"random": NIL, "random_mask": NIL}, MODULAR, "stronger than in"),
        (HIGH, STRONG, {}, MODULAR, "No control was run"),
        (HIGH, NIL, {"random": NIL}, SPECIALISED, "does not hurt that subroutine much more"),
        (HIGH, [-0.2, 0.2, 0.0], {}, SPECIALISED, "is not ruled out"),
        (HIGH, [0.4, 0.45, 0.5], {}, REVERSED, "hurts the other subroutine more"),
        # A large contrast with a control, and nothing else.
        (
            HIGH,
            NIL,
            {"random": HIGH, "random_mask": HIGH},
            SPECIALISED,
            "does not hurt that subroutine much more",
        ),
        (HIGH, STRONG, {"random": NIL, "random_mask": STRONG}, SPECIALISED, "random-mask control"),
        (HIGH, STRONG, {"random": [-0.7] * 3, "random_mask": NIL}, SPECIALISED, "random-network"),
        (HIGH, STRONG, {"random": NIL, "complement_mask": STRONG}, SPECIALISED, "complement-mask"),
        (HIGH, STRONG, {"complement_mask": NIL}, MODULAR, "than in the complement-mask control"),
        (HIGH, STRONG, {"random": [np.nan] * 3}, TOO_FEW, "no result from the random-network"),
        (HIGH, [-0.6, -0.03, -0.3], {"random": NIL}, TOO_FEW, "intervals are wide"),
        ([0.7, 0.05, 0.4], STRONG, {}, TOO_FEW, "delta_sub includes zero"),
        (HIGH, STRONG, {"random_damage": STRONG}, SPECIALISED, "only be the more fragile"),
        (HIGH, STRONG, {"random": [-0.1, -0.6, -0.3]}, TOO_FEW, "lead over the random-network"),
        (HIGH, STRONG[:1], {}, TOO_FEW, "One base model"),
        (NIL, STRONG, {"random": NIL}, NO_EVIDENCE, "not reliably better"),
        (STRONG, STRONG, {}, NO_EVIDENCE, "not reliably better"),
        ([0.75] * 3, [-0.75] * 3, {"random": NIL}, MODULAR, "same delta_sub and delta_abl"),
        ([0.75] * 3, [0.0] * 3, {}, SPECIALISED, "no p-value"),
        ([0.0] * 3, [0.0] * 3, {}, NO_EVIDENCE, "no p-value"),
    ],
)
def test_the_rule(sub, abl, controls, verdict, words):
    row = verdict_on(sub, abl, **controls)
    assert (row.verdict, row.base_models, row.provisional) == (verdict, len(abl), False)
    assert words in row.explanation


def test_a_row_carries_the_numbers_behind_it():
    row = verdict_on(HIGH, STRONG, random=[0.1, 0.2, 0.3])
    margin = 4.302653 * 0.05 / 3**0.5
    assert row.delta_sub == pytest.approx(0.7)
    assert (row.delta_abl_low, row.delta_abl_high) == pytest.approx(
        (-0.65 - margin, -0.65 + margin)
    )
    assert row.random_network_delta_abl == pytest.approx(0.2)
    assert np.isnan(row.random_mask_delta_abl)
    assert np.isnan(row.complement_mask_delta_abl)
    row = verdict_on(HIGH, STRONG, complement_mask=[0.2, 0.3, 0.4])
    assert row.complement_mask_delta_abl == pytest.approx(0.3)


def test_no_variance_is_not_dressed_up_as_an_interval():
    assert verdict_on([0.75] * 3, STRONG)[["delta_sub_low", "delta_sub_high"]].isna().all()


def test_verdicts_follow_the_runs_and_not_stale_effects(modular):
    assert list(verdicts(modular).verdict) == [MODULAR] * 2
    one = replace(modular, runs=modular.runs.query("base_model == 0"))
    assert list(verdicts(one).verdict) == [TOO_FEW] * 2


@pytest.mark.parametrize("control", ["random_mask", "complement_mask"])
def test_a_planned_control_must_have_a_result(searched, control):
    assert list(verdicts(searched).verdict) == [MODULAR] * 2
    without = replace(searched, runs=searched.runs[searched.runs.control != control])
    assert list(verdicts(without).verdict) == [TOO_FEW] * 2


def test_where_no_candidate_passes_the_gate_decides(modular):
    for row in verdicts(nothing_passed(modular)).itertuples():
        assert (row.verdict, row.base_models) == (NO_EVIDENCE, 0)
        assert "gate decided: no candidate reached 0.9" in row.explanation
        assert "0.620" in row.explanation


def test_where_no_base_model_passes_the_base_gate_decides(modular):
    results = emptied(nothing_passed(modular), "candidates")
    results = changed(results, "base_models", "lr > 0", status="below_gate", selected=False)
    answers = verdicts(results)
    assert list(answers.verdict) == [NOT_TESTED] * 2
    assert answers.explanation.str.contains("base gate decided").all()


@pytest.mark.parametrize(
    "spoil",
    [
        unfinished,
        lambda results: changed(results, "candidates", "status == 'pruned'", status="failed"),
        lambda results: changed(results, "candidates", "lr > 0", status="diverged"),
    ],
)
def test_a_search_that_did_not_complete_is_not_blamed_on_the_gate(modular, spoil):
    assert list(verdicts(spoil(nothing_passed(modular))).verdict) == [TOO_FEW] * 2


def test_a_base_model_without_a_winner_is_counted_out_loud(modular):
    lost = "base_model == 2 and subroutine == 'verb'"
    results = changed(modular, "candidates", lost, status="below_gate", selected=False)
    subject, verb = verdicts(replace(results, runs=results.runs.query(f"~({lost})"))).itertuples()
    assert (subject.base_models, verb.base_models) == (3, 2)
    assert "leaves out 1 base model" in verb.explanation
    assert "leaves out" not in subject.explanation


def test_a_failed_candidate_makes_its_own_verdict_provisional(modular):
    failed = "subroutine == 'verb' and status == 'pruned'"
    answers = verdicts(changed(modular, "candidates", failed, status="failed"))
    assert list(answers.provisional) == [False, True]
    assert "3 candidates failed" in answers.explanation[1]


def test_a_failed_pretraining_makes_its_models_verdicts_provisional(modular):
    failed = pd.DataFrame(
        {"model": modular.runs.model[:1], "status": "failed", "reason": "no disk"}
    )
    answers = verdicts(replace(emptied(modular, *SCHEMAS), pretraining=failed))
    assert answers.provisional.all()
    assert answers.explanation.str.contains("1 pretraining failed").all()


def test_a_study_that_has_just_begun_has_a_row_for_each_question(modular):
    answers = verdicts(unfinished(emptied(modular, *SCHEMAS)))
    assert list(answers.subroutine) == ["subject", "verb"]
    assert answers.provisional.all()
    assert list(answers.verdict) == [TOO_FEW] * 2


def test_rounding_hides_neither_a_sign_nor_a_missed_gate():
    assert [signed(value) for value in (0.365 - 1e-9, 0.003, 1e-17)] == ["+0.37", "+0.003", "0.00"]
    assert [accuracy(value) for value in (0.8996, 0.9, 0.57)] == ["0.899", "0.900", "0.570"]


def test_a_short_time_does_not_read_as_none():
    assert list(map(duration, (0.3, 14.6, 210))) == ["0.3 seconds", "15 seconds", "3.5 minutes"]


def test_verdicts_on_the_published_runs(published):
    answers = verdicts(published).set_index(["task", "model", "subroutine"]).verdict
    # Its delta_abl is -0.19, but the other subroutine falls to about 0.5 as well.
    assert answers["inside_number", "resnet50", "inside"] != MODULAR
    assert answers["subject_verb_plural", "bert_small_pretrained", "verb"] == MODULAR
    # Its contrast with the random network is 0.72, but its own ablation effect is nil.
    assert answers["subject_verb_plural", "bert_small", "verb"] != MODULAR


def test_verdicts_need_no_matplotlib():
    script = (
        "import sys; from masksweep.analysis import flags, verdicts; "
        "print(sorted({'matplotlib', 'torch', 'ray'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


@pytest.mark.parametrize("family", verdict_rates.MISLEADING)
def test_misleading_studies_are_seldom_modular(family):
    found = verdict_rates.simulate(verdict_rates.MISLEADING[family], 30, seed=0)
    assert (found == MODULAR).mean() <= 0.05


def test_a_true_effect_is_mostly_found_with_three_base_models():
    [family] = verdict_rates.TRUE.values()
    assert (verdict_rates.simulate(family, 50, seed=0, is_true=True) == MODULAR).mean() >= 0.8


def test_wrecking_both_is_not_selective(modular):
    wrecked = changed(
        modular,
        "runs",
        "control == 'trained'",
        abl_target_acc=0.25,
        abl_other_acc=0.45,
        delta_abl=-0.2,
    )
    assert list(verdicts(wrecked).verdict) == [NOT_SELECTIVE] * 2


def test_fragility_explains_one_effect_but_not_two_opposite_ones(modular):
    damage = modular.runs.query("control == 'trained'").assign(control="random_damage")
    both = replace(modular, runs=pd.concat([modular.runs, damage], ignore_index=True))
    answers = verdicts(both)
    assert list(answers.verdict) == [MODULAR] * 2 and answers.double_dissociation.all()
    spared = {"abl_target_acc": 0.95, "abl_other_acc": 0.95, "delta_abl": 0.0}
    one = verdicts(changed(both, "runs", "subroutine == 'verb'", **spared))
    assert list(one.verdict) == [SPECIALISED] * 2 and not one.double_dissociation.any()
    assert "more fragile" in one.explanation[0]


@pytest.mark.parametrize("fault", [{"kept_weights": 0}, {"status": "below_gate"}])
def test_a_control_that_failed_is_never_said_to_be_beaten(modular, fault):
    assert "than in the random-network" in verdicts(modular).explanation[0]
    row = verdicts(changed(modular, "runs", "control == 'random'", **fault)).iloc[0]
    assert "than in the random-mask control." in row.explanation
    assert "random-network control were empty or missed the gate" in row.explanation


def test_what_the_search_saw_travels_with_the_verdict(modular):
    results = changed(modular, "candidates", "status == 'passed'", score=-0.3)
    results = changed(results, "candidates", "selected", score=0.7)
    results = changed(results, "runs", "control == 'trained'", delta_abl=-0.05)
    row = verdicts(results).iloc[0]
    assert (row.passing_candidates, row.contrary_candidates) == (18, 15)
    assert "not_borne_out" in row["flags"] and "15 pointed the other way" in row.explanation
