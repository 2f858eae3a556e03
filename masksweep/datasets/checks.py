"""Whether a test partition can bear a verdict: its shortcuts, and how much it holds."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from masksweep.core.identity import derive_seed
from masksweep.datasets.own.items import identity
from masksweep.datasets.own.table import TableTask
from masksweep.datasets.problems import ProblemSet
from masksweep.datasets.shortcuts import LIMIT, check_shortcuts, cue_accuracy
from masksweep.objectives.odd_one_out import CHANCE

VERSION = 3
UNDOING_CUE = 0.8  # a cue this good could be most of what a subnetwork does
# Under the first count a test split is flagged, and under the second it shows nothing.
FEW = {"distinct odd items": (20, 8), "groups": (5, 3)}
MOST_PROBLEMS = 1000


def measure(recipe: ProblemSet) -> dict[str, Any]:
    problems = list(islice(recipe.generate(), MOST_PROBLEMS))
    group_of: dict[str, int] = {}
    counts = {"distinct odd items": len({identity(problem.items[-1]) for problem in problems})}
    if isinstance(table := recipe.entry.build(recipe.data), TableTask) and table.groups is not None:
        group_of = table.groups_of_items(recipe.split)
        counts["groups"] = len(set(group_of.values()))
    cues = {} if recipe.entry.input == "symbol" else check_shortcuts(problems)
    if recipe.own is None:  # the built-in tasks are about number, which that ending marks
        cues.pop("words ending in s", None)
    if recipe.has_images:
        cues["margin"] = cue_accuracy(np.array([list(map(_margin, p.items)) for p in problems]))
    names = ([identity(item) for item in problem.items] for problem in problems)
    groups = [[group_of.get(name, derive_seed(name) % 2**40) for name in own] for own in names]
    return {
        "groups": groups,
        "counts": counts,
        "cues": cues,
    }


def findings(
    measured: dict[str, Any], of_other: dict[str, Any], subroutine: str
) -> Iterator[dict[str, Any]]:
    """Rows of the `checks` table, for a subroutine's partition and the other's."""
    # With few items, one of a dozen cues will do well by luck.
    luck = 3 * math.sqrt(CHANCE * (1 - CHANCE) / measured["counts"]["distinct odd items"])
    for cue, readings in measured["cues"].items():
        accuracy = max(readings)
        # A cue that picks the odd one in both partitions cannot make a subnetwork favour one.
        is_selective = any(
            own >= UNDOING_CUE and own - other > 1 - UNDOING_CUE
            for own, other in zip(readings, of_other["cues"][cue], strict=True)
        )
        flagged = accuracy > max(LIMIT, min(CHANCE + luck, UNDOING_CUE))
        yield {
            "kind": "margin" if cue == "margin" else "shortcut",
            "check": cue,
            "value": accuracy,
            "flagged": flagged,
            "undoes": flagged and is_selective,
            "message": f"A shortcut ({cue}) picks the odd one in {accuracy:.0%} of the test "
            f"problems that need {subroutine}.",
        }
    for what, count in measured["counts"].items():
        yield {
            "kind": "small_test",
            "check": what,
            "value": count,
            "flagged": count < FEW[what][0],
            "undoes": count < FEW[what][1],
            "message": f"The test problems have only {count} {what[:-1] if count == 1 else what}.",
        }


def _margin(image: Any) -> int:
    """The white columns at an image's sides, minus the white rows above and below it."""
    rows, columns = np.nonzero((image < 255).any(-1))
    return int(np.ptp(rows) - np.ptp(columns)) if len(rows) else 0
