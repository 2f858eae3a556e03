"""A finished mask, as packed bits in a safetensors file."""

import math
from collections.abc import Mapping

import numpy as np
import safetensors.numpy

from masksweep.store.run_folder import RunFolder
from masksweep.store.sealing import BLANK


def write_mask(folder: RunFolder, id: str, mask: Mapping[str, np.ndarray]) -> None:
    arrays = {f"bits/{name}": np.packbits(kept, axis=None) for name, kept in mask.items()}
    arrays |= {f"shape/{name}": np.array(kept.shape) for name, kept in mask.items()}
    folder.write_sealed(f"masks/{id}.safetensors", safetensors.numpy.save(arrays, {"seal": BLANK}))


def read_mask(folder: RunFolder, id: str) -> dict[str, np.ndarray]:
    arrays = safetensors.numpy.load(folder.require(f"masks/{id}.safetensors"))
    shapes = {k.removeprefix("shape/"): v for k, v in arrays.items() if k.startswith("shape/")}
    return {
        name: np.unpackbits(arrays[f"bits/{name}"], count=math.prod(shape))
        .view(bool)
        .reshape(shape)
        for name, shape in sorted(shapes.items())
    }


def write_scores(folder: RunFolder, id: str, scores: np.ndarray) -> None:
    """A score for each unit, which stands for a mask of every size."""
    content = safetensors.numpy.save({"scores": scores}, {"seal": BLANK})
    folder.write_sealed(f"masks/{id}.safetensors", content)


def read_scores(folder: RunFolder, id: str) -> np.ndarray:
    return safetensors.numpy.load(folder.require(f"masks/{id}.safetensors"))["scores"]
