"""Single random values. NumPy's own `integers`, `choice` and `uniform` are several times slower."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

T = TypeVar("T")


def pick(count: int, rng: np.random.Generator) -> int:
    """A whole number from 0 to `count` - 1."""
    return int(rng.random() * count)


def choose(options: Sequence[T], rng: np.random.Generator) -> T:
    return options[pick(len(options), rng)]


def uniform(low: float, high: float, rng: np.random.Generator) -> float:
    return low + (high - low) * rng.random()


def log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    return low * (high / low) ** rng.random()
