"""The mask update. The weights that it masks never change."""

import torch
from torch import Tensor

from masksweep.masks.methods import ContinuousSparsification


class MaskLearner:
    """Learns one score per weight.

    Compute a loss with `masked` in place of the weights, and hand it to `step`. Autograd stops at
    the masked weights; the rest of the update works in place on flat buffers.
    """

    def __init__(
        self,
        weights: dict[str, Tensor],
        method: ContinuousSparsification,
        lr: float,
        init: float,
        penalty: float,
    ) -> None:
        self.method, self.penalty = method, penalty
        self._weights = {name: weight.detach() for name, weight in weights.items()}
        self.masked = {name: torch.empty_like(w).requires_grad_() for name, w in weights.items()}
        size = sum(weight.numel() for weight in weights.values())
        self.scores = next(iter(weights.values())).new_full((size,), init)
        self.scores.grad = self._gradient = torch.empty_like(self.scores)
        self._soft = torch.empty_like(self.scores)
        self._soft_parts = self.split(self._soft)
        self._gradient_parts = self.split(self._gradient)
        self.optimizer = torch.optim.Adam([self.scores], lr=lr, fused=True)
        self.anneal(0)

    def split(self, flat: Tensor) -> dict[str, Tensor]:
        """Views of a flat buffer, laid out like the weights."""
        parts = flat.split([weight.numel() for weight in self._weights.values()])
        return {
            name: part.as_strided(masked.shape, masked.stride())
            for (name, masked), part in zip(self.masked.items(), parts, strict=True)
        }

    def anneal(self, progress: float) -> None:
        """Move to this share of the schedule, from 0 to 1."""
        self.method.anneal(progress)
        self._refresh()

    def step(self, loss: Tensor) -> None:
        """One step of Adam on the loss plus the penalty."""
        gradients = torch.autograd.grad(loss, list(self.masked.values()), materialize_grads=True)
        for (name, weight), gradient in zip(self._weights.items(), gradients, strict=True):
            torch.mul(gradient, weight, out=self._gradient_parts[name])
        self.method.chain(self._gradient, self.scores, self._soft, self.penalty)
        self.optimizer.step()
        self._refresh()

    def hard_mask(self) -> dict[str, Tensor]:
        return self.split(self.method.hard_mask(self.scores))

    @torch.no_grad()
    def _refresh(self) -> None:
        self.method.soft_mask(self.scores, out=self._soft)
        for name, weight in self._weights.items():
            torch.mul(weight, self._soft_parts[name], out=self.masked[name])
