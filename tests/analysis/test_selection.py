import math
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from masksweep.analysis import ablation_score, delta, select_configurations
from masksweep.analysis.selection import SEARCH
from masksweep.core.errors import MasksweepError

CANDIDATE = {
    "task": "t",
    "model": "m",
    "base_model": 0,
    "subroutine": "a",
    "lr": 0.01,
    "mask_init": 0.0,
    "mask_start": "all",
    "subroutine_acc": 0.95,
    "abl_target_acc": 0.5,
    "abl_other_acc": 0.9,
    "kept_weights": 100,
}


def search(**changes):
    return pd.DataFrame([CANDIDATE | change for change in changes.values()], index=list(changes))


def winners(candidates, **options):
    return list(select_configurations(candidates, **options).index)


def test_accuracies_are_clamped_at_chance_and_nan_stays():
    assert delta(1.0, 0.0) == 0.75
    assert ablation_score(0.1, 0.75) == 0.5
    assert math.isnan(delta(math.nan, 1.0))
    deltas = delta(pd.Series([0.0, np.nan], index=[7, 8]), pd.Series([0.5, 0.5], index=[7, 8]))
    pd.testing.assert_series_equal(deltas, pd.Series([-0.25, np.nan], index=[7, 8]))


def test_accuracy_under_chance_earns_nothing():
    candidates = search(
        under={"abl_target_acc": 0.0, "abl_other_acc": 0.8}, at={"abl_target_acc": 0.25}
    )
    assert winners(candidates) == ["at"]


def test_a_candidate_under_the_gate_loses_even_to_a_negative_score():
    candidates = search(
        under={"subroutine_acc": 0.899}, at={"subroutine_acc": 0.9, "abl_other_acc": 0.3}
    )
    assert winners(candidates) == ["at"]
    assert winners(candidates, gate=0) == ["under"]
    assert winners(candidates, gate=0.95) == []


def test_a_study_is_held_to_its_own_gate():
    lenient = search(only={"status": "passed", "subroutine_acc": 0.6})
    strict = search(only={"status": "below_gate", "subroutine_acc": 0.95})
    assert (winners(lenient), winners(strict)) == (["only"], [])
    assert (winners(lenient, gate=0.9), winners(strict, gate=0.9)) == ([], ["only"])


@pytest.mark.parametrize("gate", [None, 0])
@pytest.mark.parametrize(
    "fault",
    [
        {"status": "pruned"},
        {"status": "diverged"},
        {"status": "failed"},
        {"status": "passed", "abl_other_acc": None},
        {"status": "passed", "subroutine_acc": None},
    ],
)
def test_an_incomplete_candidate_never_wins(fault, gate):
    candidates = search(faulty=fault, poor={"status": "passed", "abl_other_acc": 0.3})
    assert winners(candidates, gate=gate) == ["poor"]
    assert winners(candidates.convert_dtypes(), gate=gate) == ["poor"]


def test_a_tie_up_to_rounding_goes_to_the_sparser_mask():
    candidates = search(
        dense={"abl_target_acc": 0.3, "abl_other_acc": 0.9},
        sparse={"abl_target_acc": 0.4, "abl_other_acc": 1.0, "kept_weights": 99},
        worse={"abl_target_acc": 0.401, "abl_other_acc": 1.0, "kept_weights": 1},
    )
    assert ablation_score(0.3, 0.9) > ablation_score(0.4, 1.0)
    assert winners(candidates) == ["sparse"]


def test_an_exact_tie_does_not_depend_on_row_order():
    candidates = search(a={"lr": 0.1}, b={"mask_start": "last"}, c={}, d={"mask_init": 0.1})
    for seed in range(6):
        assert winners(candidates.sample(frac=1, random_state=seed)) == ["c"]


def test_each_search_has_one_winner_even_under_a_repeated_index():
    candidates = search(a={}, b={"base_model": 1}, c={"subroutine": "b"}, d={"kept_weights": 200})
    selected = select_configurations(candidates.set_axis([0] * 4))
    assert list(selected.kept_weights) == [100] * 3


def test_an_empty_table_gives_no_winner():
    assert winners(search(a={}).iloc[:0]) == []


def test_bad_input_is_named():
    with pytest.raises(MasksweepError, match="no column kept_weights"):
        select_configurations(search(a={}).drop(columns="kept_weights"))
    with pytest.raises(MasksweepError, match="Got 90"):
        select_configurations(search(a={}), gate=90)


def test_each_of_the_authors_choices_has_the_winning_score(shared):
    candidates = pd.read_csv(shared / "published/candidates.csv")
    ours, theirs = (
        ablation_score(rows.abl_target_acc, rows.abl_other_acc).sort_index()
        for rows in (
            select_configurations(candidates).set_index(SEARCH),
            candidates[candidates.authors_choice].set_index(SEARCH),
        )
    )
    assert len(ours) == 42
    pd.testing.assert_series_equal(ours, theirs, atol=1e-12, rtol=0)


def test_importing_the_package_loads_no_heavy_library():
    heavy = {"torch", "ray", "statsmodels", "scipy", "matplotlib"}
    script = f"import sys, masksweep.analysis; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_magnitude_masks_that_tie_go_to_the_lowest_keep():
    untrained = {"lr": None, "mask_init": None}
    candidates = search(more={"keep": 0.4, "id": "a"}, less={"keep": 0.3, "id": "b"})
    assert winners(candidates.assign(**untrained)) == ["less"]
