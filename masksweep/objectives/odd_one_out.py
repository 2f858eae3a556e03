"""The loss and the accuracy of problems. Embeddings have shape (problems, 4, width), odd last."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # planning and analysis read the constants, and must not wait for torch
    from torch import Tensor

ITEMS = 4
CHANCE = 1 / ITEMS
# Unit vectors less than about 1e-5 apart differ by float32 rounding, not by what they embed.
TIE = 1e-10


def logits(embeddings: Tensor) -> Tensor:
    unit = embeddings / embeddings.norm(dim=-1, keepdim=True).clamp_min(1e-12).expand_as(embeddings)
    return -(unit * unit.sum(1, keepdim=True)).sum(-1)


def loss(embeddings: Tensor) -> Tensor:
    return -logits(embeddings).log_softmax(-1)[:, -1].mean()


def credits(embeddings: Tensor) -> Tensor:
    """Tied items share the credit, so a model that tells nothing apart scores exactly 0.25."""
    scores = logits(embeddings.double())
    best = (scores >= scores.amax(-1, keepdim=True) - TIE).double()
    return (best[:, -1] / best.sum(-1)).where(scores.isfinite().all(-1), math.nan)


def accuracy(embeddings: Tensor) -> float:
    return credits(embeddings).sum().item() / len(embeddings)
