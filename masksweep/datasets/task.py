"""What a task supplies. Nothing else in masksweep knows its domain."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

import numpy as np

from masksweep.core.identity import derive_seed

Split = Literal["train", "val", "test"]

# A sentence, or an RGB image of bytes with shape (height, width, 3).
Item = str | np.ndarray


class Cell(NamedTuple):
    """Whether an item follows the rule of each subroutine. None where that is not known."""

    a: bool | None
    b: bool | None


BOTH = Cell(True, True)
ONLY_A = Cell(True, False)
ONLY_B = Cell(False, True)
NEITHER = Cell(False, False)
CELLS = (BOTH, ONLY_A, ONLY_B, NEITHER)


def split_of(text: str, seed: int) -> Split:
    """A text's content alone fixes its split, in every dataset and at every size."""
    share = derive_seed(seed, text) % 100
    return "train" if share < 70 else "val" if share < 85 else "test"


class Task(Protocol):
    @property
    def cells(self) -> Sequence[Cell]:
        """The cells that the task has items for."""

    def draw(self, cells: Sequence[Cell], split: Split, rng: np.random.Generator) -> list[Item]:
        """Draw one problem's context, then an item for each cell. No item may cross splits."""
