"""A small shape that is inside a large one or not, and touches it or not."""

from collections.abc import Sequence

import numpy as np

from masksweep.datasets.images.base import ImageTask, large_and_small
from masksweep.datasets.images.chance import log_uniform, uniform
from masksweep.datasets.images.layout import adjoin, nest, scatter
from masksweep.datasets.images.shapes import Figure, coloured
from masksweep.datasets.task import Cell

# The least that holds a small shape with a clear gap all round.
_MIN_LARGE_SIDE = 16
# Tucking the small shape into a corner of the large one's box keeps the ink's box nearly the same.
_COMPACT_TRIES = 6


class InsideContact(ImageTask[Cell]):
    def contents(self, cells: Sequence[Cell], rng: np.random.Generator) -> Sequence[Cell]:
        return cells

    def arrange(self, content: Cell, rng: np.random.Generator) -> Figure:
        inside, contact = content
        large, small = self.shapes(large_and_small(self._large_side(rng), rng), rng)
        small = coloured(small, 1)
        # Every cell makes this layout, the hardest to fit, so that all reject the same shapes.
        nested_apart = nest(large, small, self.gap, rng)
        if inside:
            return nest(large, small, 0, rng) if contact else nested_apart
        if self.balanced:
            gap = 0 if contact else self.some_gap(rng)
            return adjoin(large, small, gap, rng, _COMPACT_TRIES)
        if contact:
            return adjoin(large, small, 0, rng)
        return scatter([large, small], self.side, self.gap, rng)

    def _large_side(self, rng: np.random.Generator) -> float:
        if self.balanced:
            low = max(0.28 * self.side, _MIN_LARGE_SIDE)
            return log_uniform(low, max(0.75 * self.side, 1.8 * _MIN_LARGE_SIDE), rng)
        low = max(0.25 * self.side, _MIN_LARGE_SIDE)
        return uniform(low, max(0.5 * self.side, 1.25 * _MIN_LARGE_SIDE), rng)
