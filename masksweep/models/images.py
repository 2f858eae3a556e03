"""What the image encoders share."""

import functools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from masksweep.models.batch import Batch
from masksweep.models.encoder import Encoder, Items


class ImageEncoder(Encoder):
    """Takes RGB bytes of shape (images, height, width, 3). Its `network` is the backbone."""

    is_replayable = True
    network: nn.Module
    head: nn.Module
    width: int  # of the backbone's output

    def encode(self, items: Items) -> Batch:
        return encode_images(items)

    def forward(self, items: Items) -> Tensor:
        return self.head(self.network(scale(self.encode(items).values.to(self.device))))


def encode_images(images: Items) -> Batch:
    return Batch(torch.from_numpy(np.asarray(images)))


def standardise(images: Tensor, mean: Sequence[float], deviation: Sequence[float]) -> Tensor:
    """From bytes to floats with channels second. The mean and deviation are of a 0 to 1 scale."""
    values = images.to(torch.get_default_dtype()).div_(255)
    mean_, deviation_ = (_constant(tuple(each), values.device) for each in (mean, deviation))
    return values.sub_(mean_).div_(deviation_).permute(0, 3, 1, 2)


@functools.cache  # an upload has no place in a replayed step
def _constant(values: tuple[float, ...], device: torch.device) -> Tensor:
    return torch.from_numpy(np.array(values, np.float32)).to(device)


def scale(images: Tensor) -> Tensor:
    """The paper's input scale."""
    return standardise(images, [0.9], [0.1])


def make_head(width: int, hidden: int, out: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, out))
