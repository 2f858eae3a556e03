import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from masksweep.masks.ablation import ablate, keep
from masksweep.masks.learner import MaskLearner
from masksweep.masks.methods.continuous_sparsification import ContinuousSparsification
from masksweep.masks.random_masks import random_mask
from masksweep.masks.units import Units


@given(
    lr=st.sampled_from([0.01, 1e-4]),
    init=st.sampled_from([0.1, 0.0, -0.05]),
    penalty=st.sampled_from([0.0, 1e-8, 1e-3]),
)
def test_a_whole_schedule_matches_autograd_and_adam(lr, init, penalty):
    torch.manual_seed(0)
    weight, x, y = torch.randn(5, 7), torch.randn(16, 7), torch.randn(16, 5)
    learner = MaskLearner(
        {"w": weight}, {"w": Units()}, ContinuousSparsification(200), lr, init, penalty
    )
    scores = torch.full_like(weight, init, requires_grad=True)
    adam = torch.optim.Adam([scores], lr=lr)
    for epoch in range(1, 6):
        learner.anneal(epoch / 5)
        for _ in range(3):
            soft = torch.sigmoid(200 ** (epoch / 5) * scores)
            adam.zero_grad()
            ((x @ (weight * soft).T - y).square().mean() + penalty * soft.sum()).backward()
            adam.step()
            (x @ learner.masked["w"].T - y).square().mean().backward()
            learner.update()
    torch.testing.assert_close(learner.scores.view(5, 7), scores.detach(), atol=lr / 100, rtol=0)
    assert torch.equal(learner.hard_mask()["w"], scores > 0)


def test_a_score_of_zero_is_not_kept():
    learner = MaskLearner(
        {"w": torch.ones(2, 2)}, {"w": Units()}, ContinuousSparsification(), 0.1, 0.0, 0.0
    )
    assert not learner.hard_mask()["w"].any()


@given(seed=st.integers(0, 999), share=st.floats(0, 1))
def test_a_subnetwork_and_its_ablation_add_up_to_the_model(seed, share):
    torch.manual_seed(seed)
    weights, fresh = {"w": torch.randn(6, 5), "before": torch.ones(2, 2)}, {"w": torch.randn(6, 5)}
    mask = {"w": torch.rand(6, 5) < share}
    assert torch.equal(keep(weights, mask)["w"] + ablate(weights, mask)["w"], weights["w"])
    renewed = ablate(weights, mask, "reinitialise", fresh.get)
    assert torch.equal(renewed["w"], ablate(weights, mask)["w"] + keep(fresh, mask)["w"])
    assert renewed.keys() == {"w"}


@given(seed=st.integers(0, 999))
def test_a_random_mask_matches_each_tensors_count_among_weights_that_exist(seed):
    torch.manual_seed(seed)
    eligible = {"a": torch.rand(20, 20) < 0.5, "b": torch.ones(4, 3, 2, 2, dtype=torch.bool)}
    mask = {name: exists & (torch.rand(exists.shape) < 0.3) for name, exists in eligible.items()}
    drawn = random_mask(mask, eligible, dict.fromkeys(mask, Units()), seed)
    for name in mask:
        assert drawn[name].sum() == mask[name].sum()
        assert not (drawn[name] & ~eligible[name]).any()
    assert not torch.equal(drawn["a"], mask["a"])
    assert torch.equal(
        drawn["a"], random_mask(mask, eligible, dict.fromkeys(mask, Units()), seed)["a"]
    )


@pytest.mark.parametrize("prepared", [True, False])
def test_every_thread_of_a_prepared_process_flushes_denormals(prepared):
    script = f"""
import torch
from concurrent.futures import ThreadPoolExecutor
from masksweep.trainables.workspace import prepare_process
torch.set_num_threads(2)
tiny = torch.full((1_000_000,), 1e-30) * 1  # starts this thread's pool, as a caller may have
with ThreadPoolExecutor(1, initializer=lambda: {prepared} and prepare_process(2)) as thread:
    print(int(thread.submit(lambda: tiny * 1e-10).result().count_nonzero()))
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert int(done.stdout) == (0 if prepared else 1_000_000)
