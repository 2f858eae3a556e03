"""SimCLR's views. Each image has its own random draw, and the batch is transformed at once."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from masksweep.models.batch import to_device_of

_LUMA = np.array([0.299, 0.587, 0.114])


def augment(images: Tensor, rng: np.random.Generator) -> Tensor:
    """Flip, rotate, shift, shrink and recolour bytes of shape (images, height, width, 3)."""
    count = len(images)
    ink = 255 - images.permute(0, 3, 1, 2).float()  # so that what enters from outside is white
    grid = functional.affine_grid(to_device_of(_geometry(count, rng), ink), list(ink.shape), False)
    moved = 255 - functional.grid_sample(ink, grid, align_corners=False)
    recoloured = moved.flatten(2).mT @ to_device_of(_colours(count, rng), ink).mT
    return recoloured.clamp_(0, 255).round_().to(torch.uint8).view(images.shape)


def _geometry(count: int, rng: np.random.Generator) -> np.ndarray:
    """Maps from a view's coordinates to the image's, of shape (count, 2, 3)."""
    # Near a quarter turn, and never enlarged, so that shapes stay in the frame.
    angle = rng.integers(4, size=count) * np.pi / 2 + np.radians(rng.uniform(-15, 15, count))
    flip, zoom = rng.choice([-1, 1], count), 1 / rng.uniform(0.8, 1, count)
    cos, sin = np.cos(angle) * zoom, np.sin(angle) * zoom
    shift = rng.uniform(-0.1, 0.1, (2, count))
    rows = [[cos * flip, -sin, shift[0]], [sin * flip, cos, shift[1]]]
    return np.moveaxis(np.array(rows, dtype=np.float32), -1, 0)


def _colours(count: int, rng: np.random.Generator) -> np.ndarray:
    """Hue, saturation and brightness as one matrix on RGB per image. A fifth turn grey."""
    hue = rng.uniform(-0.1, 0.1, (count, 1, 1)) * 2 * np.pi
    cross = np.cross(np.eye(3), np.ones(3) / np.sqrt(3))
    turn = np.cos(hue) * np.eye(3) + np.sin(hue) * cross + (1 - np.cos(hue)) / 3
    saturation = rng.uniform(0.5, 1.5, (count, 1, 1)) * (rng.random((count, 1, 1)) >= 0.2)
    brightness = rng.uniform(0.8, 1.2, (count, 1, 1))
    return (brightness * (saturation * np.eye(3) + (1 - saturation) * _LUMA) @ turn).astype("f4")
