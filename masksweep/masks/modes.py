"""The mode that the method trains in: no dropout, and batch norm's statistics frozen."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn


def steady(module: nn.Module) -> None:
    for part in module.eval().modules():
        if isinstance(part, nn.RNNBase):  # cuDNN has no backward pass for one in eval mode
            part.training, part.dropout = True, 0.0


@contextmanager
def steadied(module: nn.Module) -> Iterator[None]:
    modes = {part: part.training for part in module.modules()}
    rates = {part: part.dropout for part in modes if isinstance(part, nn.RNNBase)}
    steady(module)
    try:
        yield
    finally:
        for part, was_training in modes.items():
            part.training = was_training
        for recurrent, rate in rates.items():
            recurrent.dropout = rate
