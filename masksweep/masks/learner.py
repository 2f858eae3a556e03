"""The mask update. The weights that it masks never change."""

from typing import Any, Protocol

import torch
from torch import Tensor, nn

from masksweep.masks.steering import Steering
from masksweep.masks.units import Units


def adam(tensors: list[Tensor], lr: float) -> torch.optim.Adam:
    return torch.optim.Adam(tensors, lr=lr, fused=True, capturable=tensors[0].is_cuda)


class Method(Protocol):
    """How scores become a soft mask. The final mask keeps the units whose score is above zero."""

    temperature: float
    is_noisy: bool

    def anneal(self, progress: float, seed: int | None = None) -> None:
        """Move to this share of the schedule. A seed restarts any noise."""

    def soft_mask(self, scores: Tensor, out: Tensor, training: bool) -> None: ...

    def chain(
        self, gradient: Tensor, scores: Tensor, soft: Tensor, penalty: Tensor | float
    ) -> None:
        """Turn the loss's gradient for the soft mask into that of loss and penalty for the scores,
        in place."""


class MaskLearner:
    """Learns a score for each unit of the weights named in `units`.

    Backpropagate a loss that has `masked` in place of the weights, and call `update`. Autograd
    stops at the masked weights; the rest works in place on flat buffers.
    """

    def __init__(
        self,
        weights: dict[str, Tensor],
        units: dict[str, Units],
        method: Method,
        lr: float,
        init: float,
        penalty: float | None,
        keep: float | None = None,
        eligible: dict[str, Tensor] | None = None,
    ) -> None:
        """With `keep`, the penalty is steered so that this share of the eligible weights stays."""
        self.method, self._units = method, units
        self._weights = {name: weights[name].detach() for name in units}
        self.masked: dict[str, Tensor] = {
            n: nn.Parameter(torch.empty_like(w)) for n, w in self._weights.items()
        }
        self._shapes = {name: units[name].shape(weight) for name, weight in self._weights.items()}
        size = sum(shape.numel() for shape in self._shapes.values())
        self.scores = next(iter(self._weights.values())).new_full((size,), init)
        self._gradient, self._soft = torch.empty_like(self.scores), torch.empty_like(self.scores)
        self._link()
        self.steering = None if keep is None else Steering(keep, self._owners(eligible), lr)
        if self.steering:  # units with no gradient would tie, and no threshold could part them
            self.scores += torch.rand(size, generator=torch.Generator("cpu").manual_seed(0)).to(
                self.scores
            ) * (lr / 100)
        penalty = 1.0 if penalty is None else penalty
        self._penalty: Tensor | float = penalty
        if any(unit.axis is not None for unit in units.values()):
            # A unit costs as much as its weights, so that a penalty means the same for every unit.
            self._penalty = torch.empty_like(self.scores)
            for name, part in self.split(self._penalty).items():
                part.fill_(penalty * self._weights[name].numel() / part.numel())
        self.optimizer = adam([self.scores], lr)
        self.anneal(0)

    def _link(self) -> None:
        self.scores.grad = self._gradient
        self._soft_parts, self._gradient_parts = self.split(self._soft), self.split(self._gradient)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Pickling parts the views from their buffers."""
        vars(self).update(state)
        self._link()

    def split(self, flat: Tensor) -> dict[str, Tensor]:
        """Views of a flat buffer by weight. With a score per value, they lie as the weights do."""
        parts = flat.split([shape.numel() for shape in self._shapes.values()])
        return {
            name: part.as_strided(shape, masked.stride())
            if shape == masked.shape
            else part.view(shape)
            for (name, masked), shape, part in zip(
                self.masked.items(), self._shapes.values(), parts, strict=True
            )
        }

    def _owners(self, eligible: dict[str, Tensor] | None) -> Tensor:
        """For each weight that can be kept, the number of its score."""
        numbers = self.split(torch.arange(len(self.scores), device=self.scores.device))
        spread = {n: self._units[n].spread(numbers[n], w) for n, w in self._weights.items()}
        return torch.cat([v[eligible[n]] if eligible else v.flatten() for n, v in spread.items()])

    def anneal(self, progress: float, seed: int = 0) -> None:
        """Move to this share of the schedule, from 0 to 1. The seed is for a method's noise."""
        self.method.anneal(progress, seed)
        self.refresh()

    def update(self, progress: float = 1) -> None:
        """One step of Adam on the loss plus the penalty. Steering needs the schedule's progress."""
        for name, weight in self._weights.items():
            gradient, self.masked[name].grad = self.masked[name].grad, None
            if gradient is None:  # the loss does not depend on this weight
                self._gradient_parts[name].zero_()
            elif self._units[name].axis is None:
                torch.mul(gradient, weight, out=self._gradient_parts[name])
            else:
                self._gradient_parts[name].copy_(self._units[name].total(gradient * weight))
        penalty = self._penalty * self.steering.penalty if self.steering else self._penalty
        self.method.chain(self._gradient, self.scores, self._soft, penalty)
        if self.steering:
            self.optimizer.param_groups[0]["lr"] = self.steering.rate(progress)
        self.optimizer.step()
        if self.steering:
            self.steering.steer(self.scores, progress)
            self.method.anneal(progress)
        self.refresh()

    def hard_mask(self) -> dict[str, Tensor]:
        kept = self.split(self.scores > 0)
        return {n: self._units[n].spread(kept[n], weight) for n, weight in self._weights.items()}

    @torch.no_grad()
    def refresh(self, training: bool = True) -> None:
        """Bring `masked` up to date with the scores. Outside training, a method adds no noise."""
        self.method.soft_mask(self.scores, self._soft, training)
        for name, weight in self._weights.items():
            grouped = self._units[name].grouped
            torch.mul(
                grouped(weight), self._soft_parts[name], out=grouped(self.masked[name].detach())
            )
