"""What is done with a finished mask: keep its weights, remove them, or remove as many others."""

import numpy as np
import torch
from torch import Tensor

from masksweep.masks.units import Units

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


def random_mask(mask: Mask, pool: Mask, units: dict[str, Units], seed: int) -> Mask:
    """As many units in each tensor as `mask` keeps, drawn from the pool, or all that it has."""
    rng = np.random.default_rng(seed)
    drawn = {}
    for name, kept in mask.items():
        by_unit = units[name].total(pool[name]) > 0
        available = np.flatnonzero(by_unit.cpu().numpy())
        count = min(int(units[name].total(kept).count_nonzero()), len(available))
        chosen = np.zeros(by_unit.numel(), dtype=bool)
        chosen[rng.choice(available, count, replace=False, shuffle=False)] = True
        by_unit = torch.from_numpy(chosen).view(by_unit.shape).to(kept.device)
        drawn[name] = units[name].spread(by_unit, kept) & pool[name]
    return drawn
