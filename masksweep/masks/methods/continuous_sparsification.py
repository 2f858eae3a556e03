"""The paper's mask equation."""

import torch
from torch import Tensor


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
