"""A task from a table of labelled texts or images."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import product
from pathlib import Path

import numpy as np

from masksweep.core.errors import MasksweepError
from masksweep.core.identity import fingerprint
from masksweep.core.settings import DataSettings
from masksweep.datasets.catalogue import Input
from masksweep.datasets.own import splitting
from masksweep.datasets.own.items import folded, identity, quote, text_fault
from masksweep.datasets.own.labels import Column, canonical
from masksweep.datasets.own.pictures import ENDINGS, Look, Picture
from masksweep.datasets.own.rows import read_rows
from masksweep.datasets.own.spec import OwnTask
from masksweep.datasets.task import CELLS, NEITHER, Cell, Item, Split

MIN_PER_CELL = 20  # of which 15% is the three that validation and test each need
_IMAGE_CACHE_BYTES = 500_000_000


class Table:
    """The distinct items of a table, in an order that its rows' order does not affect."""

    input: Input

    def __init__(self, file: Path, spec: OwnTask) -> None:
        assert isinstance(spec.subroutines, dict)
        self._file, self._spec, self._rules = file, spec, spec.subroutines
        first, second = self._rules
        self.subroutines = (first, second)
        self.files = [file]

        self._rows, values = zip(*read_rows(file, spec.columns, spec.split is None), strict=True)
        inputs, *others = zip(*values, strict=True)
        self._texts = self._checked_texts(inputs)
        columns = [
            Column(file, name, self._rows, column)
            for name, column in zip(spec.columns[1:], others, strict=True)
        ]
        self._labels, groups = columns[:2], columns[2].values if spec.group else []
        follows = [columns[side].follows(rule) for side, rule in enumerate(self._rules.values())]
        row_cells = [2 * (not a) + (not b) for a, b in zip(*follows, strict=True)]  # as in CELLS

        pictures = self._pictures() if self._holds_image_paths() else []
        self.input = "image" if pictures else "text"
        identities = [picture.digest for picture in pictures] or list(map(folded, self._texts))
        kept = self._one_row_each(identities, row_cells)
        self._items: list[str | Picture] = [(pictures or self._texts)[row] for row in kept]
        self._cells = [row_cells[row] for row in kept]
        self._check_cells(kept)

        numbers = {identities[row]: number for number, row in enumerate(kept)}
        memberships = ((numbers[identities[row]], group) for row, group in enumerate(groups))
        self._units = splitting.link(len(kept), memberships)
        self._deals: dict[int, np.ndarray] = {}
        self._given: np.ndarray | None = None
        if spec.split:
            given = splitting.given_splits(columns[-1].values, self._where)
            units = [self._units[numbers[each]] for each in identities]
            self._given = splitting.splits_of_units(units, given, self._where)[self._units]
        if groups or spec.split:
            self._splits(seed=0)
        self._look = Look.of(pictures)

        self.sizes = _problem_counts(len(kept))
        self.content = fingerprint(
            [folded(name) for name in spec.columns],
            [canonical(rule) for rule in self._rules.values()],
            [item if isinstance(item, str) else item.digest for item in self._items],
            self._cells,
            self._units,
            *([] if self._given is None else [self._given.tolist()]),
            *([] if self._look == Look() else [self._look]),
        )

    def build(self, data: DataSettings) -> "TableTask":
        splits, cells = self._splits(data.seed), np.array(self._cells)
        pools = {
            (split, CELLS[cell]): np.flatnonzero((splits == place) & (cells == cell))
            for place, split in enumerate(splitting.SHARES)
            for cell in set(self._cells)
        }
        groups = self._units if self._spec.group else None
        return TableTask(pools, _item_loader(self, data.image_size), groups)

    def item(self, number: int, side: int) -> Item:
        item = self._items[number]
        return item if isinstance(item, str) else item.load(side, self._look)

    def _where(self, index: int) -> str:
        return f"{self._file}, row {self._rows[index]}"

    def _checked_texts(self, values: Sequence[str]) -> list[str]:
        for index, value in enumerate(values):
            if fault := text_fault(value):
                raise MasksweepError(f"{self._where(index)}: {self._spec.input!r} {fault}")
        return [value.strip() for value in values]

    def _holds_image_paths(self) -> bool:
        """A few texts may end like an image's name, but no path may be learned as a text."""
        like_images = [text.lower().endswith(ENDINGS) for text in self._texts]
        if all(like_images):
            return True
        suspects = [text for text, like in zip(self._texts, like_images, strict=True) if like]
        if (
            len(suspects) > len(self._texts) / 2
            or any(map(self._names_a_file, suspects))
            or all(map(self._names_a_file, self._texts[:5]))
        ):
            index = like_images.index(False)
            raise MasksweepError(
                f"{self._where(index)}: the column {self._spec.input!r} holds paths, but "
                f"{quote(self._texts[index])} does not end like an image's name, as in .png or "
                ".jpg. Give images alone, or the texts themselves."
            )
        return False

    def _path(self, text: str) -> Path:
        return self._file.parent / text.replace("\\", "/")

    def _names_a_file(self, text: str) -> bool:
        return os.path.isfile(self._path(text))  # noqa: PTH113  Path raises on a long text

    def _pictures(self) -> list[Picture]:
        by_path: dict[str, Picture] = {}
        for index, text in enumerate(self._texts):
            if text not in by_path:
                by_path[text] = Picture.at(self._path(text), self._where(index))
        self.files += sorted({picture.file for picture in by_path.values()})
        return [by_path[text] for text in self._texts]

    def _one_row_each(self, identities: list[str], cells: list[int]) -> list[int]:
        kept: dict[str, int] = {}
        for row, name in enumerate(identities):
            other = kept.setdefault(name, row)
            if cells[other] != cells[row]:
                labels = next(c for c in self._labels if c.values[other] != c.values[row])
                raise MasksweepError(
                    f"{self._where(row)}: {quote(self._texts[row])} has {labels.written(row)}, "
                    f"but the same {self.input} in row {self._rows[other]} has "
                    f"{labels.written(other)}. Mend one, or remove both."
                )
            if self._texts[row] < self._texts[other]:
                kept[name] = row
        return [kept[name] for name in sorted(kept)]

    def _check_cells(self, kept: list[int]) -> None:
        counts = Counter(self._cells)
        for number, cell in enumerate(CELLS):
            count = counts[number]
            if count >= MIN_PER_CELL or (cell == NEITHER and count == 0):
                continue
            rows = [self._rows[r] for r, c in zip(kept, self._cells, strict=True) if c == number]
            found = f"only {count} distinct items (rows {str(sorted(rows))[1:-1]}) have"
            raise MasksweepError(
                f"{self._file}: {found if count else 'no row has'} {self._describe(cell)}. The "
                f"splits need at least {MIN_PER_CELL}. Add such rows"
                + (", or remove them all." if cell == NEITHER else ".")
            )

    def _describe(self, cell: Cell) -> str:
        return " and ".join(
            f"{name} {'=' if follows else 'other than'} {rule!r}"
            for (name, rule), follows in zip(self._rules.items(), cell, strict=True)
        )

    def _splits(self, seed: int) -> np.ndarray:
        if self._given is not None:
            return self._kept_splits(self._given)
        if seed not in self._deals:
            dealt = splitting.deal(self._cells, self._units, seed)
            if dealt is None and seed == 0:
                raise self._too_few_groups()
            # Seed 0 was checked on reading, so a study that was planned can also run.
            self._deals[seed] = self._splits(0) if dealt is None else dealt
        return self._deals[seed]

    def _kept_splits(self, given: np.ndarray) -> np.ndarray:
        """The table's own. Where it has no validation rows, some training rows become those."""
        splits, cells, train = given.copy(), np.array(self._cells), np.flatnonzero(given == 0)
        if len(train) and not (given == 1).any():
            units = np.unique(np.array(self._units)[train], return_inverse=True)[1]
            dealt = splitting.deal(cells[train].tolist(), units.tolist(), seed=0)
            splits[train] = 0 if dealt is None else dealt == 1
        for (place, split), cell in product(enumerate(splitting.SHARES), set(self._cells)):
            if (count := ((splits == place) & (cells == cell)).sum()) < splitting.MIN_PER_SPLIT:
                raise MasksweepError(
                    f"{self._file}: the {split} split has {count} items with "
                    f"{self._describe(CELLS[cell])}, and needs {splitting.MIN_PER_SPLIT}. Add such "
                    "rows, or say `split: false` to have the rows dealt anew."
                )
        return splits

    def _too_few_groups(self) -> MasksweepError:
        spread = Counter(cell for cell, _ in set(zip(self._cells, self._units, strict=True)))
        cell = min(spread, key=lambda cell: (spread[cell], cell))
        return MasksweepError(
            f"{self._file}: the groups in the column {self._spec.group!r} are too few to give "
            f"each split {splitting.MIN_PER_SPLIT} items of every cell. The rows with "
            f"{self._describe(CELLS[cell])} lie in {spread[cell]} of them (groups that share an "
            "item count as one). Add groups, or make them smaller."
        )


class TableTask:
    def __init__(
        self,
        pools: dict[tuple[Split, Cell], np.ndarray],
        item: Callable[[int], Item],
        groups: list[int] | None,
    ) -> None:
        self.pools, self._item, self.groups = pools, item, groups
        self.cells = [cell for cell in CELLS if ("train", cell) in pools]

    def groups_of_items(self, split: Split) -> dict[str, int]:
        """The number of each item's group, by the item's identity."""
        numbers = np.concatenate([self.pools[split, cell] for cell in self.cells]).tolist()
        return {identity(self._item(n)): self.groups[n] for n in numbers} if self.groups else {}

    def draw(self, cells: Sequence[Cell], split: Split, rng: np.random.Generator) -> list[Item]:
        drawn: list[int] = []
        while len(drawn) < len(cells):
            pool = self.pools[split, cells[len(drawn)]]
            number = int(pool[rng.integers(len(pool))])
            if number not in drawn:
                drawn.append(number)
        return [self._item(number) for number in drawn]


@lru_cache(maxsize=1)
def _item_loader(table: Table, side: int) -> Callable[[int], Item]:
    """Images recur within and across problem sets, and decoding one is slow."""
    remember = lru_cache(maxsize=_IMAGE_CACHE_BYTES // (3 * side**2))
    return remember(lambda number: table.item(number, side))


def _problem_counts(items: int) -> dict[str, int]:
    """More problems than this mostly repeat the same items. The paper's counts are the most."""
    paper, counts = DataSettings(), {}
    for split, share in splitting.SHARES.items():
        per_item = 4 if split == "train" else 2
        counts[str(split)] = min(getattr(paper, split), max(100, round(per_item * share * items)))
    return {**counts, "partition_val": counts["val"], "partition_test": counts["test"]}
