"""Building a model without drawing the random weights that stored ones will replace."""

from collections.abc import Set
from typing import Any

from torch import nn
from torch.overrides import TorchFunctionMode

from masksweep.models.encoder import Blueprint, Encoder, build

_FILLS = {"normal_", "uniform_", "kaiming_uniform_"}  # by name, as transformers wraps them


def build_to_load(blueprint: Blueprint, seed: int, given: Set[str]) -> Encoder:
    """As `build`, but for the weights named in `given`, which the caller must load."""
    if given and blueprint["family"] != "python":  # a user's code may derive more from its draws
        with _Unfilled():
            encoder = build(blueprint, seed, construct=True)
        if encoder.state_dict().keys() <= given:
            return encoder
    return build(blueprint, seed, construct=True)


class _Unfilled(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        target = args[0] if args else kwargs.get("tensor")
        if isinstance(target, nn.Parameter) and func.__name__ in _FILLS:
            return target
        return func(*args, **kwargs)
