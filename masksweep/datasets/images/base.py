"""What the image tasks share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic, TypeVar

import numpy as np

from masksweep.core.settings import DataSettings
from masksweep.datasets.images.chance import pick, uniform
from masksweep.datasets.images.colours import any_colours, contrasting_colours, paint
from masksweep.datasets.images.layout import NoRoomError, scatter
from masksweep.datasets.images.shapes import FIRST_INK, Figure, blobs
from masksweep.datasets.task import BOTH, NEITHER, ONLY_A, ONLY_B, Cell, Item, Split

Content = TypeVar("Content")

# Far more than any size needs: it turns a mistake in a task's sizes into an error, not a hang.
_MAX_ATTEMPTS = 10_000


class ImageTask(ABC, Generic[Content]):
    cells = (BOTH, ONLY_A, ONLY_B, NEITHER)
    min_shape_side = 5

    def __init__(self, data: DataSettings) -> None:
        self.side = data.image_size
        self.balanced = data.stimuli == "balanced"
        # The least white between outlines that must be seen not to touch.
        self.gap = max(3, round(self.side / 32))

    @abstractmethod
    def contents(self, cells: Sequence[Cell], rng: np.random.Generator) -> Sequence[Content]:
        """What each image of one problem must show.

        It is settled before any layout, or contents that fit more easily would come more often.
        """

    @abstractmethod
    def arrange(self, content: Content, rng: np.random.Generator) -> Figure:
        """All the shapes of one image. May raise NoRoomError, to be asked again."""

    def draw(self, cells: Sequence[Cell], split: Split, rng: np.random.Generator) -> list[Item]:
        # Splits need no pools of their own: there are too many images for one to come twice.
        return [self._image(content, rng) for content in self.contents(cells, rng)]

    def shapes(self, sides: Sequence[float], rng: np.random.Generator) -> list[Figure]:
        pixels = [max(round(side), self.min_shape_side) for side in sides]
        return blobs(pixels, not self.balanced, rng)

    def some_gap(self, rng: np.random.Generator) -> int:
        """A gap that is plain to see, and too narrow to show in the size of the ink's box."""
        return self.gap + pick(self.gap + 1, rng)

    def _image(self, content: Content, rng: np.random.Generator) -> np.ndarray:
        for _ in range(_MAX_ATTEMPTS):
            try:
                canvas = scatter([self.arrange(content, rng)], self.side, 0, rng)
            except NoRoomError:
                continue
            if self.balanced:
                return paint(canvas, contrasting_colours(rng))
            return paint(canvas, any_colours(int(canvas.max()) - FIRST_INK + 1, rng))
        raise RuntimeError(f"{type(self).__name__} found no layout of {content} in {self.side} px")


def paper_share(number: int, rng: np.random.Generator) -> float:
    """The paper's side of a shape in a problem about `number`, as a share of the image's."""
    return uniform(0.5, 1, rng) * 0.45 / number**0.5


def large_and_small(large_side: float, rng: np.random.Generator) -> list[float]:
    """The sides of two shapes that can nest."""
    return [large_side, large_side * uniform(0.25, 0.4, rng)]
