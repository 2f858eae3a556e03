"""Odd-one-out problems, composed in the same way for every task."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from masksweep.datasets.catalogue import TASKS
from masksweep.datasets.task import BOTH, Cell, Item, Split, Task
from masksweep.identity import derive_seed, fingerprint
from masksweep.study.settings import DataSettings

Dataset = Literal["base", "mask_a", "mask_b", "partition_a", "partition_b"]
MASK_TASKS: tuple[Dataset, Dataset] = ("mask_a", "mask_b")
PARTITIONS: tuple[Dataset, Dataset] = ("partition_a", "partition_b")


class Problem(NamedTuple):
    """Four items and their cells. The odd one is last."""

    items: list[Item]
    cells: list[Cell]


def allowed_cells(task: Task, dataset: Dataset) -> tuple[list[Cell], list[Cell]]:
    """The cells that a follower may come from, and those of the odd one."""
    if dataset == "base":
        return [BOTH], [cell for cell in task.cells if cell != BOTH]
    if dataset in MASK_TASKS:
        side = MASK_TASKS.index(dataset)
        return [c for c in task.cells if c[side]], [c for c in task.cells if not c[side]]
    side = PARTITIONS.index(dataset)
    return [BOTH], [cell for cell in task.cells if not cell[side] and cell[1 - side]]


@dataclass(frozen=True)
class ProblemSet:
    """The recipe for one split of one dataset of a task."""

    task: str
    data: DataSettings
    dataset: Dataset
    split: Split

    def __len__(self) -> int:
        if self.dataset in MASK_TASKS and self.split == "train" and self.data.mask_train:
            return self.data.mask_train
        prefix = "partition_" if self.dataset in PARTITIONS else ""
        return getattr(self.data, prefix + self.split)

    @property
    def has_images(self) -> bool:
        return TASKS[self.task].input == "image"

    @property
    def key(self) -> str:
        """Equal for recipes that give the same problems."""
        entry = TASKS[self.task]
        look = (self.data.image_size, self.data.stimuli) if self.has_images else None
        return fingerprint(
            self.task, entry.version, look, self.data.seed, self.dataset, self.split, len(self)
        )

    def generate(self) -> Iterator[Problem]:
        """Each problem has its own seed, so it does not depend on those drawn before it."""
        task = TASKS[self.task].build(self.data)
        followers, odd = allowed_cells(task, self.dataset)
        seed = derive_seed(self.task, self.data.seed, self.dataset, self.split)
        for number in range(len(self)):
            rng = np.random.default_rng([seed, number])
            cells = [followers[i] for i in rng.integers(len(followers), size=3)]
            cells.append(odd[rng.integers(len(odd))])
            yield Problem(task.draw(cells, self.split, rng), cells)
