"""The paper's mask equation."""

import torch
from torch import Tensor


class ContinuousSparsification:
    """Training uses w * sigmoid(temperature * s), and the temperature rises.

    The loss gains `penalty` times the sum of the sigmoids (Savarese, Silva and Maire, 2020).
    """

    is_noisy = False

    def __init__(self, final_temperature: float = 200.0) -> None:
        self.final_temperature = final_temperature
        self.temperature = 1.0
        self._factor: Tensor | None = None  # the same on the device, where a replayed step sees it

    def anneal(self, progress: float, seed: int | None = None) -> None:
        self.temperature = self.final_temperature**progress
        if self._factor is not None:
            self._factor.fill_(self.temperature)

    def soft_mask(self, scores: Tensor, out: Tensor, training: bool) -> None:
        torch.mul(scores, self._factor_for(scores), out=out).sigmoid_()

    def chain(
        self, gradient: Tensor, scores: Tensor, soft: Tensor, penalty: Tensor | float
    ) -> None:
        factor = self._factor_for(scores)
        torch.addcmul(penalty * factor, gradient, factor, out=gradient)
        torch.ops.aten.sigmoid_backward(gradient, soft, grad_input=gradient)

    def _factor_for(self, scores: Tensor) -> Tensor:
        if self._factor is None:
            self._factor = scores.new_full((), self.temperature)
        return self._factor
