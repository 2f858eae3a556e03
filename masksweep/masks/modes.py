"""The mode that the method trains in: no dropout, and batch norm's statistics frozen."""

from torch import nn


def steady(module: nn.Module) -> None:
    for part in module.eval().modules():
        if isinstance(part, nn.RNNBase):  # cuDNN has no backward pass for one in eval mode
            part.training, part.dropout = True, 0.0
