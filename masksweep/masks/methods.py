"""How scores become a mask. A learned method keeps the units whose score ends above zero."""

import math
from typing import Protocol

import torch
from torch import Tensor

from masksweep.masks.units import Units


class Method(Protocol):
    temperature: float

    def anneal(self, progress: float, seed: int) -> None:
        """Begin an epoch at this share of the schedule."""

    def soft_mask(self, scores: Tensor, out: Tensor, training: bool) -> None: ...

    def chain(
        self, gradient: Tensor, scores: Tensor, soft: Tensor, penalty: Tensor | float
    ) -> None:
        """Turn the loss's gradient for the soft mask into that of loss and penalty for the scores,
        in place."""


class ContinuousSparsification:
    """Training uses w * sigmoid(temperature * s), and the temperature rises.

    The loss gains `penalty` times the sum of the sigmoids (Savarese, Silva and Maire, 2020).
    """

    def __init__(self, final_temperature: float = 200.0) -> None:
        self.final_temperature = final_temperature
        self.temperature = 1.0

    def anneal(self, progress: float, seed: int) -> None:
        self.temperature = self.final_temperature**progress

    def soft_mask(self, scores: Tensor, out: Tensor, training: bool) -> None:
        torch.mul(scores, self.temperature, out=out).sigmoid_()

    def chain(
        self, gradient: Tensor, scores: Tensor, soft: Tensor, penalty: Tensor | float
    ) -> None:
        gradient.add_(penalty).mul_(self.temperature)
        torch.ops.aten.sigmoid_backward(gradient, soft, grad_input=gradient)


class HardConcrete:
    """Each step draws a noisy gate, stretched so that it can be exactly 0 or 1.

    The loss gains `penalty` times the expected number of open gates (Louizos, Welling and Kingma,
    2018). A score is a gate's log odds.
    """

    temperature = 2 / 3
    LOW, HIGH = -0.1, 1.1

    def anneal(self, progress: float, seed: int) -> None:
        self._seed = seed
        self._generator: torch.Generator | None = None

    def soft_mask(self, scores: Tensor, out: Tensor, training: bool) -> None:
        if training:
            self._generator = self._generator or torch.Generator(out.device).manual_seed(self._seed)
            out.uniform_(generator=self._generator).logit_(1e-6).add_(scores).div_(self.temperature)
        else:
            out.copy_(scores)
        out.sigmoid_().mul_(self.HIGH - self.LOW).add_(self.LOW).clamp_(0, 1)

    def chain(
        self, gradient: Tensor, scores: Tensor, soft: Tensor, penalty: Tensor | float
    ) -> None:
        slope = (soft - self.LOW).mul_(self.HIGH - soft).mul_((soft > 0) & (soft < 1))
        gradient.mul_(slope).div_((self.HIGH - self.LOW) * self.temperature)
        is_open = (scores - self.temperature * math.log(-self.LOW / self.HIGH)).sigmoid_()
        gradient.addcmul_(is_open, (1 - is_open).mul_(penalty))


def learned_method(name: str, final_temperature: float) -> Method:
    return (
        HardConcrete() if name == "hard_concrete" else ContinuousSparsification(final_temperature)
    )


def magnitude_mask(weight: Tensor, units: Units, keep: float) -> Tensor:
    """The baseline that ignores the task: this share of the tensor's largest non-zero units."""
    sizes = units.total(weight.square()).flatten()
    largest = sizes.argsort(descending=True, stable=True)[
        : round(keep * int(sizes.count_nonzero()))
    ]
    kept = torch.zeros_like(sizes, dtype=torch.bool).index_fill_(0, largest, True)
    return units.spread(kept.view(units.shape(weight)), weight)
