"""Odd-one-out problems, composed in the same way for every task."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol, get_args, runtime_checkable

import numpy as np

from masksweep.core.identity import derive_seed, fingerprint
from masksweep.core.settings import DataSettings
from masksweep.datasets.catalogue import TASKS, TaskEntry
from masksweep.datasets.task import BOTH, CELLS, Cell, Item, Split, Task
from masksweep.objectives.odd_one_out import ITEMS

Dataset = Literal["base", "mask_a", "mask_b", "partition_a", "partition_b"]
MASK_TASKS: tuple[Dataset, Dataset] = ("mask_a", "mask_b")
PARTITIONS: tuple[Dataset, Dataset] = ("partition_a", "partition_b")
# Every problem set of a task. Nothing trains on a partition.
SETS: list[tuple[Dataset, Split]] = [
    (dataset, split)
    for dataset in get_args(Dataset)
    for split in get_args(Split)
    if dataset not in PARTITIONS or split != "train"
]


class Problem(NamedTuple):
    """Four items and their cells. The odd one is last."""

    items: list[Item]
    cells: list[Cell]


@runtime_checkable
class Supplier(Protocol):
    """Stands in for a task, and gives whole problem sets."""

    def problems(self, recipe: "ProblemSet") -> Iterator[Problem]: ...


class Subroutine(NamedTuple):
    """One part of a task's rule, with the datasets that train and test a mask for it."""

    name: str
    number: int
    mask_task: Dataset
    target: Dataset  # the partition that needs it
    other: Dataset  # the partition that does not


def subroutines_of(names: Sequence[str]) -> list[Subroutine]:
    rows = zip(names, range(len(names)), MASK_TASKS, PARTITIONS, PARTITIONS[::-1], strict=True)
    return [Subroutine(*row) for row in rows]


def allowed_cells(cells: Sequence[Cell], dataset: Dataset) -> tuple[list[Cell], list[Cell]]:
    """Those of a task's cells that a follower may come from, and those of the odd one."""
    if dataset == "base":
        return [BOTH], [cell for cell in cells if cell != BOTH]
    if dataset in MASK_TASKS:
        side = MASK_TASKS.index(dataset)
        return [c for c in cells if c[side]], [c for c in cells if not c[side]]
    side = PARTITIONS.index(dataset)
    return [BOTH], [cell for cell in cells if not cell[side] and cell[1 - side]]


def known_cells(dataset: Dataset) -> list[Cell]:
    """What the dataset alone says about a problem's four items."""
    follower, odd = (
        Cell(*(side[0] if len(set(side)) == 1 else None for side in zip(*cells, strict=True)))
        for cells in allowed_cells(CELLS, dataset)
    )
    return [follower, follower, follower, odd]


def compose(task: Task, dataset: Dataset, split: Split, seed: int, count: int) -> Iterator[Problem]:
    """Each problem has its own seed, so it does not depend on those drawn before it."""
    followers, odd = allowed_cells(task.cells, dataset)
    for number in range(count):
        rng = np.random.default_rng([seed, number])
        cells = [followers[i] for i in rng.integers(len(followers), size=ITEMS - 1)]
        cells.append(odd[rng.integers(len(odd))])
        yield Problem(task.draw(cells, split, rng), cells)


@dataclass(frozen=True)
class ProblemSet:
    """The recipe for one split of one dataset of a task."""

    task: str
    data: DataSettings
    dataset: Dataset
    split: Split
    own: TaskEntry | None = None

    def __len__(self) -> int:
        if self.dataset in MASK_TASKS and self.split == "train" and self.data.mask_train:
            asked = self.data.mask_train
        else:
            prefix = "partition_" if self.dataset in PARTITIONS else ""
            asked = getattr(self.data, prefix + self.split)
        return min(asked, self.entry.lengths.get(f"{self.dataset}/{self.split}", asked))

    @property
    def entry(self) -> TaskEntry:
        return self.own or TASKS[self.task]

    @property
    def has_images(self) -> bool:
        return self.entry.input == "image"

    @property
    def key(self) -> str:
        """Equal for recipes that give the same problems."""
        entry, data = self.entry, self.data
        look: object = (data.image_size, data.stimuli) if self.has_images else None
        if entry.reads_all_data_settings:
            look = data.model_dump()
        return fingerprint(
            self._identity, entry.version, look, data.seed, self.dataset, self.split, len(self)
        )

    def generate(self) -> Iterator[Problem]:
        task = self.entry.build(self.data)
        yield from task.problems(self) if isinstance(task, Supplier) else self.drawn_from(task)

    def drawn_from(self, task: Task) -> Iterator[Problem]:
        seed = derive_seed(self._identity, self.data.seed, self.dataset, self.split)
        return compose(task, self.dataset, self.split, seed, len(self))

    @property
    def _identity(self) -> str:
        return self.entry.content or self.task
