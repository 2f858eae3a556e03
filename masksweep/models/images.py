"""What the image encoders share."""

import numpy as np
import torch
from torch import Tensor, nn

from masksweep.models.encoder import Batch, Encoder, Items


class ImageEncoder(Encoder):
    """Takes RGB bytes of shape (images, height, width, 3). Its `network` is the backbone."""

    network: nn.Module
    head: nn.Module
    width: int  # of the backbone's output

    def encode(self, items: Items) -> Batch:
        return Batch(torch.from_numpy(np.asarray(items)))

    def forward(self, items: Items) -> Tensor:
        return self.head(self.network(scale(self.encode(items).values.to(self.device))))


def scale(images: Tensor) -> Tensor:
    """From bytes to the paper's input scale, with channels second."""
    return images.permute(0, 3, 1, 2).to(torch.get_default_dtype()).div_(255).sub_(0.9).div_(0.1)


def make_head(width: int, hidden: int, out: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, out))
