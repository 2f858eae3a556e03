"""What the image tasks share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic, TypeVar

import numpy as np

from masksweep.datasets.images.colours import any_colours, contrasting_colours, paint
from masksweep.datasets.images.layout import NoRoomError, scatter
from masksweep.datasets.images.shapes import FIRST_INK, Figure, blob
from masksweep.datasets.task import BOTH, NEITHER, ONLY_A, ONLY_B, Cell, Item, Split
from masksweep.study.settings import DataSettings

Context = TypeVar("Context")

# Far more than any size needs: it turns a mistake in a task's sizes into an error, not a hang.
_MAX_ATTEMPTS = 10_000


def log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    return low * (high / low) ** rng.random()


class ImageTask(ABC, Generic[Context]):
    cells = (BOTH, ONLY_A, ONLY_B, NEITHER)

    def __init__(self, data: DataSettings) -> None:
        self.side = data.image_size
        self.balanced = data.stimuli == "balanced"
        # The least white between outlines that must be seen not to touch.
        self.gap = max(3, round(self.side / 32))

    @abstractmethod
    def context(self, rng: np.random.Generator) -> Context:
        """What the four images of a problem have in common."""

    @abstractmethod
    def arrange(self, cell: Cell, context: Context, rng: np.random.Generator) -> Figure:
        """All the shapes of one image. May raise NoRoomError, to be asked again."""

    def draw(self, cells: Sequence[Cell], split: Split, rng: np.random.Generator) -> list[Item]:
        # Splits need no pools of their own: there are too many images for one to come twice.
        context = self.context(rng)
        return [self._image(cell, context, rng) for cell in cells]

    def shape(self, side: float, rng: np.random.Generator) -> Figure:
        return blob(side, not self.balanced, rng)

    def _image(self, cell: Cell, context: Context, rng: np.random.Generator) -> np.ndarray:
        for _ in range(_MAX_ATTEMPTS):
            try:
                canvas = scatter([self.arrange(cell, context, rng)], self.side, 0, rng)
            except NoRoomError:
                continue
            if self.balanced:
                return paint(canvas, contrasting_colours(rng))
            return paint(canvas, any_colours(int(canvas.max()) - FIRST_INK + 1, rng))
        raise RuntimeError(f"{type(self).__name__} found no layout of {cell} in {self.side} px")
