from dataclasses import replace

import pandas as pd
import pytest

from masksweep.analysis import flags
from tests.analysis.simulated import changed, nothing_passed, with_settings
from tests.studies import PLANTED, run_here

pytestmark = pytest.mark.filterwarnings("error")
VERB = "base_model == 1 and subroutine == 'verb'"
WINNER, PRUNED = f"{VERB} and selected", f"{VERB} and status == 'pruned'"
REPEAT = f"{VERB} and repeat == 0 and control == "
MISSED = {"status": "below_gate", "subroutine_acc": 0.8}


@pytest.fixture(scope="module")
def sound(modular):
    """Its winners lie inside the grid."""
    return changed(modular, "candidates", "selected", lr=0.005, mask_init=0.02, score=0.5)


def test_an_empty_winner_is_flagged_with_its_cause(sound):
    found = flags(changed(sound, "candidates", WINNER, kept_weights=0))
    assert found.kind.tolist() == ["frozen_stages_suffice", "empty_mask"]
    assert "1 winner" in found.message[1]


def test_a_sound_study_has_no_flags(sound):
    assert flags(sound).empty


@pytest.mark.parametrize(
    ("table", "where", "values", "kind", "words"),
    [
        ("candidates", PRUNED, {"status": "failed", "reason": "no disk"}, "failed", "no disk"),
        ("candidates", PRUNED, {"status": "diverged"}, "diverged", "1 candidate of base model 1"),
        ("candidates", WINNER, {"kept_weights": 600_000}, "full_mask", "1 winner"),
        ("candidates", WINNER, {"lr": 0.01}, "grid_edge", "1 at the highest masks.lr (0.01)"),
        ("candidates", WINNER, {"mask_init": 0.0}, "grid_edge", "1 at the lowest masks.init (0)"),
        ("candidates", VERB, MISSED | {"selected": False}, "no_winner", "base model 1 is 0.800"),
        ("runs", REPEAT + "'trained'", {"kept_weights": 0}, "empty_mask", "1 repeat"),
        ("runs", REPEAT + "'trained'", MISSED, "repeat_below_gate", "1 of 9 runs"),
        ("runs", REPEAT + "'random'", MISSED, "control_below_gate", "lowest has 0.800"),
        ("runs", REPEAT + "'random_mask'", {"status": "failed"}, "failed", "1 final run"),
        ("runs", VERB, {"delta_abl": float("nan")}, "few_base_models", "base models 0 and 2"),
    ],
)
def test_each_fault_raises_its_own_flag(sound, table, where, values, kind, words):
    (flag,) = flags(changed(sound, table, where, **values)).itertuples()
    assert (flag.kind, flag.subroutine) == (kind, "verb")
    assert words in flag.message
    assert flag.advice


@pytest.mark.parametrize(
    ("table", "where", "values"),
    [
        ("runs", REPEAT + "'random_mask'", MISSED),
        ("candidates", WINNER, {"lr": 0.01, "score": 0.75}),
        ("candidates", "selected", {"penalty": 0.0}),
        ("candidates", PRUNED, {"kept_weights": 0}),
    ],
)
def test_what_undermines_nothing_is_not_flagged(sound, table, where, values):
    assert flags(changed(sound, table, where, **values)).empty


def test_a_base_model_that_learned_one_subroutine(sound):
    lopsided = {"partition_a_val_acc": 1.0, "partition_b_val_acc": 0.8}
    (flag,) = flags(changed(sound, "base_models", "base_model == 2", **lopsided)).itertuples()
    assert flag.kind == "one_subroutine"
    assert "1.000 on the partition that needs subject, and 0.800" in flag.message


def test_only_the_training_that_counts_can_miss_the_base_gate(sound):
    loser = sound.base_models.iloc[:1].assign(status="below_gate", selected=False, val_acc=0.4)
    searched = replace(sound, base_models=pd.concat([loser, sound.base_models], ignore_index=True))
    assert flags(searched).empty
    stopped = changed(sound, "base_models", "base_model == 0", status="below_gate", selected=False)
    assert list(flags(stopped).kind) == ["base_below_gate"]


def test_missing_controls_and_winners_are_flagged_for_each_subroutine(sound):
    alone = replace(sound, runs=sound.runs.query("control == 'trained'"))
    assert list(flags(alone).kind) == ["no_control"] * 2
    assert list(flags(nothing_passed(sound)).kind) == ["no_winner"] * 2


def test_a_failed_pretraining_is_flagged(sound):
    failed = pd.DataFrame([{"model": "m", "status": "failed", "reason": "no memory"}])
    assert list(flags(replace(sound, pretraining=failed)).message) == [
        "Its pretraining failed: no memory"
    ]


def edges(results, **winner):
    """The edge flags once one winner has these settings, and no other could be bettered."""
    results = changed(results, "candidates", "selected", score=0.75)
    found = flags(changed(results, "candidates", WINNER, score=0.5, **winner))
    return list(found.query("kind == 'grid_edge'").message)


@pytest.mark.parametrize(
    ("init", "penalty", "expected"),
    [
        (0.0, 1e-5, None),
        (0.079, 2.6e-7, None),  # on a linear scale, this penalty would be at the low end
        (0.0, 2.5e-7, "near the low end of masks.penalty (1e-07)"),
        (0.0, 4e-4, "near the high end of masks.penalty (0.001)"),
        (0.081, 1e-5, "near the high end of masks.init (0.1)"),
    ],
)
def test_the_edge_of_a_range_is_its_outer_tenth(searched, init, penalty, expected):
    messages = [f"Of 3 winners: 1 {expected}."] if expected else []
    assert edges(searched, mask_init=init, penalty=penalty) == messages


def test_keep_has_edges_unless_it_can_go_no_further(magnitude):
    assert edges(magnitude, keep=0.2) == []
    assert edges(magnitude, keep=0.4) == ["Of 3 winners: 1 at the highest masks.keep (0.4)."]
    assert edges(with_settings(magnitude, masks={"keep": [0.1, 1]}), keep=1.0) == []


def test_without_a_study_the_edges_are_those_of_the_values_tried(magnitude):
    alone = replace(magnitude, study=None)
    assert edges(alone, keep=0.1) == ["Of 3 winners: 1 at the lowest masks.keep (0.1)."]


def test_advice_names_only_settings_that_the_method_has(modular, magnitude):
    learned, untrained = (flags(nothing_passed(each)).iloc[0] for each in (modular, magnitude))
    assert "masks.penalty" in learned.advice
    assert "Pruning stopped 3 candidates" in learned.message
    assert "masks.keep" in untrained.advice
    assert "masks.penalty" not in untrained.advice
    assert "Pruning" not in untrained.message


@pytest.mark.parametrize(("keep", "flagged"), [(0.75, ["first", "second"]), (0.25, [])])
def test_a_complement_that_cannot_match_its_subnetwork(keep, flagged, tmp_path):
    masks = {"method": "magnitude", "keep": keep, "start": "all", "gate": 0}
    results = run_here(PLANTED | {"masks": masks, "controls": ["complement_mask"]}, tmp_path)
    found = flags(results).query("kind == 'small_complement'")
    assert list(found.subroutine) == flagged
    assert found.message.str.startswith("1 of 1 run, on base model 0.").all()
    assert found.advice.str.contains("holds over half of a tensor").all()
