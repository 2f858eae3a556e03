"""What every model must do, whatever its family."""

import copy

import numpy as np
import torch

from masksweep.masks.learner import MaskLearner
from masksweep.masks.methods.continuous_sparsification import ContinuousSparsification
from masksweep.masks.units import Units
from masksweep.objectives import odd_one_out
from masksweep.trainables.devices import tf32
from masksweep.trainables.feed import Feed


def assert_close(actual, expected, tolerance):
    assert (actual - expected).norm() <= tolerance * expected.norm() + 1e-7


@tf32(False)
def check_fast_path(encoder, items, starts, cache):
    """The default step has the loss and gradients of autograd through the stock forward pass."""
    encoder.requires_grad_(False)
    before = copy.deepcopy(encoder.state_dict())
    index = np.arange(len(items)).reshape(-1, 4)
    for start in starts:
        weights, penalty = encoder.maskable(start), 1e-6
        learner = MaskLearner(
            weights,
            dict.fromkeys(weights, Units()),
            ContinuousSparsification(9.0),
            0.01,
            0.0,
            penalty,
        )
        learner.scores.normal_(0.3, 0.3, generator=torch.Generator(encoder.device).manual_seed(0))
        learner.anneal(0.5)

        scores = {n: s.clone().requires_grad_() for n, s in learner.split(learner.scores).items()}
        soft = {name: torch.sigmoid(3 * score) for name, score in scores.items()}
        masked = {name: weights[name] * soft[name] for name in weights}
        expected = torch.func.functional_call(encoder, masked, (items,)).unflatten(0, (-1, 4))
        plain_loss = odd_one_out.loss(expected)
        (plain_loss + penalty * sum(mask.sum() for mask in soft.values())).backward()

        feed = Feed(encoder, encoder.encode(items), index, start)
        feed.cache_prefix(cache, f"prefix-{start}")
        feed.hold_on_device()
        embeddings = feed.embed(np.arange(len(index)), learner.masked)
        loss = odd_one_out.loss(embeddings)
        loss.backward(inputs=list(learner.masked.values()))
        learner.update()
        assert_close(embeddings, expected, 1e-4)
        assert_close(loss, plain_loss, 1e-5)
        gradients = learner.split(learner.scores.grad)
        for name, score in scores.items():
            assert (score.grad.abs() > 0).any(), name
            assert_close(gradients[name], score.grad, 2e-3)
    assert all(torch.equal(before[name], now) for name, now in encoder.state_dict().items())


@tf32(False)
def check_base_gradients(encoder, items):
    parameters = list(encoder.requires_grad_().parameters())
    feed = Feed(encoder, encoder.encode(items), np.arange(len(items)).reshape(-1, 4), 0)
    fast, plain = (
        torch.autograd.grad(odd_one_out.loss(embeddings), parameters, materialize_grads=True)
        for embeddings in (
            feed.embed(np.arange(len(feed)), {}),
            encoder(items).unflatten(0, (-1, 4)),
        )
    )
    assert max(gradient.norm() for gradient in plain) > 1e-5
    for actual, expected in zip(fast, plain, strict=True):
        assert_close(actual, expected, 2e-3)


@torch.no_grad()
def check_independence(encoder, items):
    """An item's embedding does not depend on its neighbours, nor on chance."""
    assert_close(encoder(items[:1])[0], encoder(items)[0], 1e-3)
