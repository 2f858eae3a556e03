"""Deal a table's items to the splits, so that each cell is shared out and no group is parted."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from masksweep.core.errors import MasksweepError
from masksweep.datasets.own.rows import SPLIT_OF_WORD
from masksweep.datasets.task import Split

SHARES: dict[Split, float] = {"train": 0.7, "val": 0.15, "test": 0.15}
MIN_PER_SPLIT = 3  # a problem's three followers may all come from one cell

_SHARES = list(SHARES.values())
_MAX_DEALS = 100
_UNITS_IN_ALL_DEALS = 20_000  # many units come out even at the first deal
_LARGE_UNIT = 0.02  # of all items

# Items that must share a split, as how many it has of each cell: (cell number, count).
Unit = list[tuple[int, int]]


def link(count: int, memberships: Iterable[tuple[int, str]]) -> list[int]:
    """Number the units of `count` items, from pairs of an item and a group that it is in.

    An item in two groups joins them. The numbers follow the order of the items alone.
    """
    leaders = list(range(count))

    def leader(item: int) -> int:
        while leaders[item] != item:
            leaders[item] = leaders[leaders[item]]
            item = leaders[item]
        return item

    members: dict[str, int] = {}
    for item, group in memberships:
        leaders[leader(item)] = leader(members.setdefault(group, item))
    numbers: dict[int, int] = {}
    return [numbers.setdefault(leader(item), len(numbers)) for item in range(count)]


def deal(cells: Sequence[int], unit_numbers: Sequence[int], seed: int) -> np.ndarray | None:
    """Each item's place in SHARES, or None if no deal gave every split enough of every cell."""
    units: list[Unit] = [[] for _ in range(max(unit_numbers) + 1)]
    for (number, cell), count in Counter(zip(unit_numbers, cells, strict=True)).items():
        units[number].append((cell, count))
    totals, rng = Counter(cells), np.random.default_rng(seed)
    attempts = min(_MAX_DEALS, max(1, _UNITS_IN_ALL_DEALS // len(units)))
    deals = (_deal_once(units, totals, rng.permutation(len(units))) for _ in range(attempts))
    best = min(filter(None, deals), key=lambda dealt: round(dealt[0], 9), default=None)
    return None if best is None else np.array(best[1])[unit_numbers]


def _deal_once(
    units: list[Unit], totals: Counter[int], shuffled: np.ndarray
) -> tuple[float, list[int]] | None:
    """How uneven the deal is, and each unit's split."""
    order = shuffled.tolist()
    splits = [-1] * len(units)
    held = [dict.fromkeys(totals, 0) for _ in _SHARES]

    def cost(unit: Unit, split: int) -> float:
        """The rise in the sum of held² / (share * total), which is least at the shares."""
        counts, rise = held[split], 0.0
        for cell, count in unit:
            rise += count * (2 * counts[cell] + count) / totals[cell]
        return rise / _SHARES[split]

    def give(number: int, split: int) -> float:
        rise, splits[number] = cost(units[number], split), split
        for cell, count in units[number]:
            held[split][cell] += count
        return rise

    unevenness = 0.0
    for cell in sorted(totals, key=lambda cell: (totals[cell], cell)):
        free = (n for n in order if splits[n] < 0 and cell in dict(units[n]))
        for split, counts in enumerate(held):
            while counts[cell] < MIN_PER_SPLIT:
                if (number := next(free, None)) is None:
                    return None
                unevenness += give(number, split)

    # Large units go first, so that the small ones can even out what they leave.
    large = _LARGE_UNIT * totals.total()
    for number in sorted(order, key=lambda n: sum(count for _, count in units[n]) <= large):
        if splits[number] < 0:
            costs = [cost(units[number], split) for split in range(len(_SHARES))]
            unevenness += give(number, costs.index(min(costs)))
    return unevenness, splits


def given_splits(values: Sequence[str], where: Callable[[int], str]) -> list[int]:
    """Each row's place in SHARES, from a column of words, or of 0, 1 and 2."""
    words = dict(zip("012", SHARES, strict=True)) if set(values) == set("012") else SPLIT_OF_WORD
    for row, value in enumerate(values):
        if value not in words:
            raise MasksweepError(
                f"{where(row)}: the split is {value!r}. Write train, val or test, or use all of 0, "
                "1 and 2 for them."
            )
    places = {value: list(SHARES).index(split) for value, split in words.items()}  # type: ignore[arg-type]
    return [places[value] for value in values]


def splits_of_units(
    units: Sequence[int], given: Sequence[int], where: Callable[[int], str]
) -> np.ndarray:
    """From each row's unit and split to each unit's. A unit in two splits is a leak."""
    first: dict[int, int] = {}
    for row, unit in enumerate(units):
        if given[other := first.setdefault(unit, row)] != given[row]:
            here, there = (list(SHARES)[given[each]] for each in (row, other))
            raise MasksweepError(
                f"{where(row)} is in the {here} split, and the same item or group is in the "
                f"{there} split ({where(other)}). No item may cross splits. Move or remove one."
            )
    return np.array([given[first[unit]] for unit in range(len(first))])
