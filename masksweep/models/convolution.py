"""Convolutions and frozen batch norms in faster forms.

In a CPU's training steps, a 3 x 3 convolution takes a quarter of the multiplications by Winograd's
method (Lavin and Gray, 2016). Each kernel and each 6 x 6 tile of input is taken to a polynomial's
values at 36 points. There it is one matrix product for each point, and 4 x 4 outputs follow.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

_OUT, _TILE = 4, 6
_POINTS = [0, 2**-0.5, -(2**-0.5), 2**0.5, -(2**0.5)]  # and infinity. Near 1, they round least
# With fewer, the transforms cost more than they save.
_LEAST_CHANNELS, _LEAST_PIXELS = 128, 1024


def convolve(layer: Any, input: Tensor, norm: Any = None) -> Tensor:
    """The output of an `nn.Conv2d`, or with `norm` that of the batch norm that follows it."""
    weight, bias = layer.weight, layer.bias
    if norm is not None:
        scale, shift = _as_affine(norm)
        weight = weight * scale[:, None, None, None]
        bias = shift if bias is None else shift + scale * bias
    if not (_is_trained_on_cpu(input) and _suits_tiles(layer, input)):
        return layer._conv_forward(input, weight, bias)
    output = winograd(input, weight)
    return output if bias is None else output + bias[:, None, None]


def normalise(layer: Any, input: Tensor) -> Tensor:
    """The output of an `nn.BatchNorm2d`. torch's backward pass takes sums that go unused."""
    if not (_is_trained_on_cpu(input) and is_affine(layer)) or layer.weight.requires_grad:
        return nn.BatchNorm2d.forward(layer, input)
    scale, shift = _as_affine(layer)
    return torch.addcmul(shift[:, None, None], input, scale[:, None, None])


def is_affine(norm: Any) -> bool:
    """Whether it is a batch norm that only scales and shifts each channel."""
    is_batch_norm = type(norm) is nn.BatchNorm2d and norm.affine
    return is_batch_norm and norm.track_running_stats and not norm.training


def _as_affine(norm: Any) -> tuple[Tensor, Tensor]:
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    return scale, norm.bias - norm.running_mean * scale


FASTER: dict[type, Callable[[Any, Tensor], Tensor]] = {
    nn.Conv2d: convolve,
    nn.BatchNorm2d: normalise,
}


def winograd(features: Tensor, weight: Tensor) -> Tensor:
    """As `conv2d` with a stride and a padding of 1. The result has its channels last."""
    count, channels, height, width = features.shape
    of_tiles, of_kernels, to_output = _transforms(features.dtype)
    into_tiles, out_of_tiles = _rows(count, height, width)
    pixels = functional.pad(features.permute(0, 2, 3, 1).reshape(-1, channels), (0, 0, 0, 1))
    tiles = of_tiles @ pixels.index_select(0, into_tiles).view(_TILE**2, -1)
    kernels = of_kernels @ weight.transpose(0, 1).reshape(-1, 9).T
    products = tiles.view(_TILE**2, -1, channels) @ kernels.view(_TILE**2, channels, -1)
    output = (to_output @ products.flatten(1)).view(-1, len(weight))
    return output.index_select(0, out_of_tiles).view(count, height, width, -1).permute(0, 3, 1, 2)


def _is_trained_on_cpu(features: Tensor) -> bool:
    return features.is_cpu and torch.is_grad_enabled() and not torch.is_autocast_enabled("cpu")


def _suits_tiles(layer: nn.Conv2d, features: Tensor) -> bool:
    form = layer.kernel_size, layer.stride, layer.padding, layer.dilation
    return (
        form == ((3, 3), (1, 1), (1, 1), (1, 1))
        and (layer.groups, layer.padding_mode) == (1, "zeros")
        and features.is_contiguous(memory_format=torch.channels_last)
        and min(layer.in_channels, layer.out_channels) >= _LEAST_CHANNELS
        and min(features.shape[2:]) >= _OUT
        and features.numel() // layer.in_channels >= _LEAST_PIXELS
    )


@functools.cache
def _transforms(dtype: torch.dtype) -> list[Tensor]:
    """Those of a tile, of a kernel, and back to the output."""

    def values(terms: int) -> np.ndarray:
        return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])

    sides = np.linalg.inv(values(_TILE)).T, values(3), values(_OUT).T
    return [torch.from_numpy(np.kron(side, side)).to(dtype) for side in sides]


@functools.lru_cache(maxsize=32)
def _rows(count: int, height: int, width: int) -> tuple[Tensor, Tensor]:
    """The pixel at each place of each tile, or else the row of zeros, and each pixel's output."""
    size = count * height * width
    margins = (1, 1 + -width % _OUT, 1, 1 + -height % _OUT)
    pixels = functional.pad(torch.arange(size).view(count, height, width), margins, value=size)
    tiles = pixels.unfold(1, _TILE, _OUT).unfold(2, _TILE, _OUT).permute(3, 4, 0, 1, 2)
    return tiles.flatten(), tiles[1:-1, 1:-1].flatten().argsort()[:size]
