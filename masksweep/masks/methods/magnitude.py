"""The baseline that needs no training."""

import torch
from torch import Tensor

from masksweep.masks.units import Units


def magnitude_mask(weight: Tensor, units: Units, keep: float) -> Tensor:
    """The baseline that ignores the task: this share of the tensor's largest non-zero units."""
    sizes = units.total(weight.square()).flatten()
    largest = sizes.argsort(descending=True, stable=True)[
        : round(keep * int(sizes.count_nonzero()))
    ]
    kept = torch.zeros_like(sizes, dtype=torch.bool).index_fill_(0, largest, True)
    return units.spread(kept.view(units.shape(weight)), weight)
