"""The pruning rule, on recorded curves and on made-up ones."""

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.pruning import CURVES, replay
from masksweep.sweep.method.pruning import reason_to_prune


def history(hard, soft=None, loss=None, kept=None):
    return {
        "hard_acc": hard,
        "soft_acc": soft or hard,
        "loss": loss or [0.5] * len(hard),
        "kept_weights": kept or [100] * len(hard),
    }


def test_no_recorded_candidate_that_passes_is_pruned():
    replayed = replay(pd.read_parquet(CURVES))
    passing, failing = replayed[replayed.passes], replayed[~replayed.passes]
    assert len(replayed) >= 300 and passing.selected.any()
    assert not passing.saved.any()
    # The rule waits for slow starters on purpose, and a steered mask shrinks late.
    is_late = failing.study.isin(["anaphora, slow starters", "anaphora, steered"])
    assert failing.saved[~is_late].sum() > failing.epochs[~is_late].sum() / 3
    assert failing[is_late].groupby("study").saved.any().all()


def test_nor_is_one_from_another_implementation(shared):
    curves = pd.read_csv(shared / "samples/curves.csv").groupby("candidate")
    # These have no losses or sizes, so only the hurdles apply.
    whole = [history(list(curve.hard_acc), list(curve.soft_acc)) for _, curve in curves]
    replayed = replay(
        pd.DataFrame(whole)
        .add_prefix("by_epoch_")
        .assign(epochs=curves.size().array, subroutine_acc=curves.hard_acc.last().array)
    )
    assert replayed.passes.sum() == 85
    assert not replayed.saved[replayed.passes].any()
    assert replayed.saved[~replayed.passes].any()


@given(st.lists(st.floats(0, 1), min_size=1, max_size=30), st.floats(0, 1), st.integers(1, 60))
def test_a_candidate_whose_soft_mask_is_at_the_gate_is_never_pruned(hard, gate, left):
    worst = history(hard, [gate] * len(hard), [1.4] * len(hard), [0] * len(hard))
    worst["kept_weights"][0] = 100
    assert reason_to_prune(worst, len(hard) + left, gate) is None


@pytest.mark.parametrize(
    ("loss", "kept", "is_pruned"),
    [
        ([1.37, 1.386], [90, 0], True),
        ([1.39, 1.385], [90, 0], False),  # its loss is falling
        ([1.37, 1.386], [0, 0], False),  # it starts empty, and has had no time to cross zero
        ([1.37, 1.386], [90, 80], False),
    ],
)
def test_only_a_collapse_is_pruned_at_once(loss, kept, is_pruned):
    reason = reason_to_prune(history([0.25, 0.25], None, loss, kept), 90, 0.9)
    assert reason == ("collapsed to 0 weights and chance by epoch 2 of 90" if is_pruned else None)


@pytest.mark.parametrize(("accuracy", "epoch"), [(0.25, 30), (0.44, 30), (0.45, 68), (0.74, None)])
def test_a_flat_curve_is_pruned_at_the_first_hurdle_that_it_misses(accuracy, epoch):
    pruned = (e for e in range(1, 91) if reason_to_prune(history([accuracy] * e), 90, 0.9))
    assert next(pruned, None) == epoch


def test_a_mask_that_is_still_whole_has_shown_nothing():
    def pruned_at(whole_epochs, crossing=0):
        for epoch in range(1, 30):
            kept = ([100] * whole_epochs + [60] * 30)[:epoch]
            so_far = history([0.25] * epoch, kept=kept) | {"masked_weights": [100]}
            if reason_to_prune(so_far, 30, 0.9, crossing):
                return epoch
        return None

    assert [pruned_at(0), pruned_at(15), pruned_at(0, crossing=15), pruned_at(30)] == [
        10,
        20,
        20,
        None,
    ]
