"""Masks that are drawn at random, for the controls."""

import numpy as np
import torch

from masksweep.masks.ablation import Mask
from masksweep.masks.units import Units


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


class RandomOrder:
    """The units of some weights in one random order, so that a larger share includes a smaller."""

    def __init__(self, pool: Mask, units: dict[str, Units], seed: int) -> None:
        rng, self._pool, self._units = np.random.default_rng(seed), pool, units
        self._places = {
            name: torch.from_numpy(rng.random(each.shape(pool[name]), np.float32)).to(
                pool[name].device
            )
            for name, each in units.items()
        }

    def first(self, share: float) -> Mask:
        return {
            name: self._units[name].spread(places < share, self._pool[name]) & self._pool[name]
            for name, places in self._places.items()
        }
