"""N shapes or another number, in one cluster or with one of them apart."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from masksweep.datasets.images.base import ImageTask, paper_share
from masksweep.datasets.images.chance import choose, log_uniform
from masksweep.datasets.images.layout import NoRoomError, adjoin, scatter, square
from masksweep.datasets.images.shapes import FIRST_INK, Figure, coloured
from masksweep.datasets.task import Cell

# More shapes are drawn smaller. An exponent of 1 would even out the ink, and 0.5 the box's area.
_SHRINK_WITH_COUNT = 0.7
# Makes up for the room that the gap takes.
_SHRINK_WHEN_APART = 0.95
_MIN_SCALE = 14
_UNDECIDED = 2  # a third colour, which marks the shape whose own is yet to be chosen


class Cluster(NamedTuple):
    shape_count: int
    contact: bool
    shape: Figure | None  # the paper's stimuli repeat one shape throughout a problem


def _colour_unlike_neighbours(cluster: Figure) -> None:
    """Two colours are enough to tell shapes apart as long as those that touch differ."""
    newest = cluster == FIRST_INK + _UNDECIDED
    around = cv2.dilate(newest.view(np.uint8), square(1)).view(bool)
    free = {FIRST_INK, FIRST_INK + 1} - set(cluster[around].tobytes())
    if not free:
        raise NoRoomError
    cluster[newest] = min(free)


class NumberContact(ImageTask[Cluster]):
    def contents(self, cells: Sequence[Cell], rng: np.random.Generator) -> list[Cluster]:
        number = choose((2, 3), rng)
        wrong_numbers = (3,) if number == 2 else (2, 4)
        shape = None
        if not self.balanced:
            [shape] = self.shapes([paper_share(number, rng) * self.side], rng)
        return [
            Cluster(number if right_number else choose(wrong_numbers, rng), bool(contact), shape)
            for right_number, contact in cells
        ]

    def arrange(self, content: Cluster, rng: np.random.Generator) -> Figure:
        count, contact, shape = content
        if shape is None:
            return self._varied(count, contact, rng)
        return self._copies(shape, count, contact, rng)

    def _copies(self, shape: Figure, count: int, contact: bool, rng: np.random.Generator) -> Figure:
        cluster, *joining, last = [coloured(shape, colour) for colour in range(count)]
        for other in joining:
            cluster = adjoin(cluster, other, 0, rng)
        if contact:
            return adjoin(cluster, last, 0, rng)
        return scatter([cluster, last], self.side, self.gap, rng)

    def _varied(self, count: int, contact: bool, rng: np.random.Generator) -> Figure:
        scale = log_uniform(max(0.27 * self.side, _MIN_SCALE), 0.8 * self.side, rng)
        side = scale / count**_SHRINK_WITH_COUNT * (1 if contact else _SHRINK_WHEN_APART)
        sides = [side * log_uniform(0.8, 1.25, rng) for _ in range(count)]
        cluster, *joining, last = self.shapes(sides, rng)
        for index, other in enumerate([*joining, last] if contact else joining):
            cluster = adjoin(cluster, coloured(other, _UNDECIDED if index else 1), 0, rng)
            if index:
                _colour_unlike_neighbours(cluster)
        if contact:
            return cluster
        return adjoin(cluster, coloured(last, 1), self.some_gap(rng), rng)
