"""Whether a test partition can bear a verdict: its shortcuts, and how much it holds."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from masksweep.datasets.own.items import identity
from masksweep.datasets.own.table import TableTask
from masksweep.datasets.problems import ProblemSet
from masksweep.datasets.shortcuts import LIMIT, check_shortcuts, cue_accuracy
from masksweep.objectives.odd_one_out import CHANCE

VERSION = 1
UNDOING_CUE = 0.8  # a cue this good could be most of what a subnetwork does
# Under the first count a test split is flagged, and under the second it shows nothing.
FEW = {"distinct odd items": (20, 8), "groups": (5, 3)}
_MOST_PROBLEMS = 500


def measure(recipe: ProblemSet) -> dict[str, Any]:
    problems = list(islice(recipe.generate(), _MOST_PROBLEMS))
    counts = {"distinct odd items": len({identity(problem.items[-1]) for problem in problems})}
    if isinstance(table := recipe.entry.build(recipe.data), TableTask) and table.groups:
        counts["groups"] = table.groups[recipe.split]
    cues = {} if recipe.entry.input == "symbol" else check_shortcuts(problems)
    if recipe.has_images:
        cues["margin"] = cue_accuracy(np.array([list(map(_margin, p.items)) for p in problems]))
    return {"counts": counts, "cues": {name: max(found) for name, found in cues.items()}}


def findings(measured: dict[str, Any], subroutine: str) -> Iterator[dict[str, Any]]:
    """Rows of the `checks` table."""
    # With few items, one of a dozen cues will do well by luck.
    luck = 3 * math.sqrt(CHANCE * (1 - CHANCE) / measured["counts"]["distinct odd items"])
    for cue, accuracy in measured["cues"].items():
        flagged = accuracy > max(LIMIT, min(CHANCE + luck, UNDOING_CUE))
        yield {
            "kind": "margin" if cue == "margin" else "shortcut",
            "check": cue,
            "value": accuracy,
            "flagged": flagged,
            "undoes": flagged and accuracy >= UNDOING_CUE,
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
