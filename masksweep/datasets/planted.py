"""The task of the planted networks. An item is four symbols, such as "a2 b9 c13 d4".

A holds when the first symbol is in the lower half of its range, and B when the second is. The
other two mean nothing.
"""

from collections.abc import Sequence

import numpy as np

from masksweep.core.settings import DataSettings
from masksweep.datasets.task import BOTH, NEITHER, ONLY_A, ONLY_B, Cell, Item, Split, split_of

RANGES = {"a": 12, "b": 12, "c": 16, "d": 16}
SYMBOLS = [f"{letter}{number}" for letter, size in RANGES.items() for number in range(size)]


class Planted:
    cells = (BOTH, ONLY_A, ONLY_B, NEITHER)

    def __init__(self, data: DataSettings) -> None:
        self._seed = data.seed

    def draw(self, cells: Sequence[Cell], split: Split, rng: np.random.Generator) -> list[Item]:
        return [self._draw_within(cell, split, rng) for cell in cells]

    def _draw_within(self, cell: Cell, split: Split, rng: np.random.Generator) -> str:
        half = RANGES["a"] // 2
        while True:
            a, b, c, d = (rng.random(4) * [half, half, RANGES["c"], RANGES["d"]]).astype(int)
            item = f"a{a + half * (not cell.a)} b{b + half * (not cell.b)} c{c} d{d}"
            if split_of(item, self._seed) == split:
                return item
