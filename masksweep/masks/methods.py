"""How scores become a mask."""

import torch
from torch import Tensor


class ContinuousSparsification:
    """Training uses w * sigmoid(temperature * s), and evaluation keeps the weights with s > 0.

    The loss gains `penalty` times the sum of the sigmoids (Savarese, Silva and Maire, 2020).
    """

    def __init__(self, final_temperature: float = 200.0) -> None:
        self.final_temperature = final_temperature
        self.temperature = 1.0

    def anneal(self, progress: float) -> None:
        self.temperature = self.final_temperature**progress

    def soft_mask(self, scores: Tensor, out: Tensor) -> None:
        torch.mul(scores, self.temperature, out=out).sigmoid_()

    def hard_mask(self, scores: Tensor) -> Tensor:
        return scores > 0

    def chain(self, gradient: Tensor, scores: Tensor, soft: Tensor, penalty: float) -> None:
        """Turn the loss's gradient for the soft mask into that for the scores, in place."""
        gradient.add_(penalty).mul_(self.temperature)
        torch.ops.aten.sigmoid_backward(gradient, soft, grad_input=gradient)
