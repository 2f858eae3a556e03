"""How much a model prefers an example's right answers to its wrong ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor


def _mean(values: Tensor, chosen: Tensor) -> Tensor:
    return (values * chosen).sum(1) / chosen.sum(1)


def logit_difference(log_probabilities: Tensor, signs: Tensor) -> Tensor:
    """Both have the shape (examples, answers). A sign is 1 for right, -1 for wrong, or else 0."""
    return _mean(log_probabilities, signs > 0) - _mean(log_probabilities, signs < 0)


def probability_difference(log_probabilities: Tensor, signs: Tensor) -> Tensor:
    return (log_probabilities.exp() * signs).sum(1)


def label_margin(logits: Tensor, labels: Tensor) -> Tensor:
    """A classifier's logit for the label, minus its greatest other one."""
    others = logits.scatter(1, labels[:, None], float("-inf"))
    return logits.gather(1, labels[:, None])[:, 0] - others.amax(1)


# Each is zero at chance, and above zero where the model is right.
METRICS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "logit_difference": logit_difference,
    "probability_difference": probability_difference,
    "label_margin": label_margin,
}
