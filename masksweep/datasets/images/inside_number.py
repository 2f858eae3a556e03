"""N nested pairs of shapes or another number, with every shape in a pair or not."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from masksweep.core.settings import DataSettings
from masksweep.datasets.images.base import ImageTask, large_and_small, paper_share
from masksweep.datasets.images.chance import choose, log_uniform
from masksweep.datasets.images.layout import nest, pack, scatter
from masksweep.datasets.images.shapes import Figure, coloured
from masksweep.datasets.task import Cell

# More pairs are drawn smaller. An exponent of 1 would even out the ink, and 0.5 the box's area.
_SHRINK_WITH_COUNT = 0.8
# The side of a lone pair varies by at least this factor, which drowns what the count adds.
_MIN_SCALE_RANGE = 2


class Pairs(NamedTuple):
    number: int  # the problem's N
    nested: int
    loose_shapes: int


def _pairs(cell: Cell, number: int, rng: np.random.Generator) -> Pairs:
    inside, right_number = cell
    if inside:
        return Pairs(number, number if right_number else number + choose((-1, 1), rng), 0)
    if right_number:
        return Pairs(number, number - 1, 2)
    return Pairs(number, choose((number - 1, number), rng), 1)


class InsideNumber(ImageTask[Pairs]):
    # Four pairs must fit in the smallest image. Contact decides nothing here, so gaps are narrow.
    min_shape_side = 4

    def __init__(self, data: DataSettings) -> None:
        super().__init__(data)
        self.gap = max(1, round(self.side / 64))
        self.min_large_side = self.min_shape_side + 2 * self.gap + 4

    def contents(self, cells: Sequence[Cell], rng: np.random.Generator) -> list[Pairs]:
        number = choose((2, 3), rng)
        return [_pairs(cell, number, rng) for cell in cells]

    def arrange(self, content: Pairs, rng: np.random.Generator) -> Figure:
        number, nested, loose = content
        if self.balanced:
            side = self._scale(number, rng) / (nested + loose / 2) ** _SHRINK_WITH_COUNT
        else:
            side = paper_share(number, rng) * self.side
        pairs = self._large_and_small_shapes(nested + bool(loose), side, rng)
        figures = [nest(large, small, self.gap, rng) for large, small in pairs[:nested]]
        if loose:
            figures += pairs[-1] if loose == 2 else [choose(pairs[-1], rng)]
        if self.balanced:
            return pack(figures, self.some_gap(rng), rng)
        return scatter(figures, self.side, self.gap, rng)

    def _scale(self, number: int, rng: np.random.Generator) -> float:
        # Below this, most pairs would be held at their least size, and ink would follow the count.
        low = max(0.27 * self.side, 0.85 * self.min_large_side * number**_SHRINK_WITH_COUNT)
        return log_uniform(low, max(0.8 * self.side, _MIN_SCALE_RANGE * low), rng)

    def _large_and_small_shapes(
        self, count: int, side: float, rng: np.random.Generator
    ) -> list[tuple[Figure, Figure]]:
        sides: list[float] = []
        for _ in range(count):
            large_side = max(side * log_uniform(0.85, 1.18, rng), self.min_large_side)
            sides += large_and_small(large_side, rng)
        shapes = [
            coloured(shape, index % 2 if self.balanced else index)
            for index, shape in enumerate(self.shapes(sides, rng))
        ]
        return list(zip(shapes[::2], shapes[1::2], strict=True))
