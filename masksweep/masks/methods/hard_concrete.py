"""Masks as noisy gates."""

import math

import torch
from torch import Tensor


class HardConcrete:
    """Each step draws a noisy gate, stretched so that it can be exactly 0 or 1.

    The loss gains `penalty` times the expected number of open gates (Louizos, Welling and Kingma,
    2018). A score is a gate's log odds.
    """

    temperature = 2 / 3
    is_noisy = True
    LOW, HIGH = -0.1, 1.1

    def __init__(self, final_temperature: float | None = None) -> None:
        """Its temperature is fixed, whatever the study's."""

    def anneal(self, progress: float, seed: int | None = None) -> None:
        if seed is not None:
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
