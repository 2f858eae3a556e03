"""Ways to rank a pretrained model's units, so that one run gives a mask of every size."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor


class IntegratedGradients:
    """The metric's gradient for each gate, integrated as all gates go from 0 to 1.

    A score has that integral's sign, but the size of the integral of the gradient's size. A head
    that helps on one part of the path and harms on another would otherwise seem idle.
    """

    rows = 2  # the two integrals

    steps = 64
    is_signed = True  # a unit that works against the answer matters too

    @staticmethod
    def optimizer(optim: Any, scores: Tensor, lr: float, steps: int) -> Any:
        def add_sizes(gradient: Tensor) -> Tensor:
            both = gradient.clone()
            both[1] = -gradient[0].abs()
            return both

        scores.register_hook(add_sizes)
        return optim.SGD([scores], lr=1 / steps)  # which adds the gradients up to their mean

    @staticmethod
    def result(scores: Tensor) -> Tensor:
        return scores[1].copysign(scores[0])

    @staticmethod
    def gates(scores: Tensor, progress: float, rng: np.random.Generator) -> Tensor:
        return scores - scores.detach() + progress

    @staticmethod
    def loss(shortfall: Tensor) -> Tensor:
        """`shortfall` is how far each example's metric lies under the intact model's."""
        return shortfall.mean()


class LearnedRanking:
    """Each step draws a size, and trains that many softly kept units to match the model."""

    rows = 1
    steps = 200
    is_signed = False
    _TEMPERATURE, _BISECTIONS = 0.5, 24

    @staticmethod
    def optimizer(optim: Any, scores: Tensor, lr: float, steps: int) -> Any:
        return optim.Adam([scores], lr=lr, eps=1e-6, fused=True)

    @staticmethod
    def result(scores: Tensor) -> Tensor:
        return scores[0]

    @classmethod
    def gates(cls, scores: Tensor, progress: float, rng: np.random.Generator) -> Tensor:
        count, logits = len(scores), scores / cls._TEMPERATURE
        size = math.exp(rng.uniform(math.log(max(1, count / 1000)), math.log(count))) * 0.999
        fixed = logits.detach()
        low, high = fixed.min() - 20, fixed.max() + 20
        for _ in range(cls._BISECTIONS):
            threshold = (low + high) / 2
            too_many = (fixed - threshold).sigmoid().sum() > size
            low, high = threshold.where(too_many, low), high.where(too_many, threshold)
        # The threshold moves with the scores, so that the gates' sum stays the same.
        slopes = (fixed - threshold).sigmoid() * (threshold - fixed).sigmoid()
        return (logits - threshold - (slopes * (logits - fixed)).sum() / slopes.sum()).sigmoid()

    @staticmethod
    def loss(shortfall: Tensor) -> Tensor:
        return shortfall.abs().mean()  # a raw metric would pad its margin with units that overshoot


RANKINGS: dict[str, Any] = {"learned": LearnedRanking, "integrated_gradients": IntegratedGradients}


def strongest(scores: np.ndarray, method: str, count: int, by_sign: bool = False) -> np.ndarray:
    """Which units are among that many of greatest score."""
    merits = np.abs(scores) if RANKINGS[method].is_signed and not by_sign else scores
    chosen = np.zeros(len(scores), bool)
    chosen[np.argpartition(-merits, min(count, len(scores) - 1))[:count]] = True
    return chosen


def size_of(share: float, units: int) -> int:
    return max(1, round(share * units))
