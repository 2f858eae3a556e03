"""What is done with a finished mask: keep its weights, remove them, or remove as many others."""

import numpy as np
import torch
from torch import Tensor

Mask = dict[str, Tensor]


def keep(weights: dict[str, Tensor], mask: Mask) -> dict[str, Tensor]:
    """The subnetwork's weights."""
    return {name: weights[name] * kept for name, kept in mask.items()}


def ablate(
    weights: dict[str, Tensor], mask: Mask, fresh: dict[str, Tensor] | None = None
) -> dict[str, Tensor]:
    """Zero the subnetwork's weights, or give them their values in a `fresh` network."""
    return {
        name: torch.where(
            kept, 0.0 if fresh is None else fresh[name].to(kept.device), weights[name]
        )
        for name, kept in mask.items()
    }


def random_mask(mask: Mask, eligible: Mask, seed: int) -> Mask:
    """As many weights in each tensor as `mask` keeps, drawn from the eligible ones."""
    rng = np.random.default_rng(seed)
    drawn = {}
    for name, kept in mask.items():
        pool = np.flatnonzero(eligible[name].cpu().numpy())
        chosen = np.zeros(kept.numel(), dtype=bool)
        chosen[rng.choice(pool, int(kept.sum()), replace=False, shuffle=False)] = True
        drawn[name] = torch.from_numpy(chosen).view(kept.shape).to(kept.device)
    return drawn
