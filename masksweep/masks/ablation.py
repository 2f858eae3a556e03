"""What is done with a finished mask: keep its weights, or put other values in their place."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from masksweep.core.errors import look_up

if TYPE_CHECKING:
    from torch import Tensor

Mask = dict[str, "Tensor"]
Fresh = Callable[[str], "Tensor"]  # a weight's values in a newly initialised network

# What takes the place of a removed weight, given its name.
ABLATIONS: dict[str, Callable[[str, Any], Any]] = {
    "zero": lambda name, fresh: 0.0,
    "reinitialise": lambda name, fresh: fresh(name),
}


def keep(weights: dict[str, "Tensor"], mask: Mask) -> dict[str, "Tensor"]:
    """The subnetwork's weights."""
    return {name: weights[name] * kept for name, kept in mask.items()}


def ablate(
    weights: dict[str, "Tensor"], mask: Mask, ablation: str = "zero", fresh: Fresh | None = None
) -> dict[str, "Tensor"]:
    """The model's weights without the subnetwork."""
    value = look_up("ablation", ablation, ABLATIONS)
    return {name: weights[name].where(~kept, value(name, fresh)) for name, kept in mask.items()}
