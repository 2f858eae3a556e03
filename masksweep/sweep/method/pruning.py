"""When to give up on a candidate. The decision rests on its own history alone.

`python -m benchmarks.pruning judge` replays the rule on recorded curves.
"""

import math
from dataclasses import dataclass
from itertools import takewhile

from masksweep.objectives.odd_one_out import CHANCE
from masksweep.store.records import History

VERSION = 2  # raise it with any change, so that earlier prunings no longer stand

# From this share of the schedule on, a candidate must be this far from chance towards the gate.
_HURDLES = [(1 / 3, 0.3), (3 / 4, 0.75)]
_COLLAPSED = 0.4
_WHOLE = 0.9
_HOPELESS = 1.5  # scores that need this many schedules to cross zero will not do so in one
_CHANCE_LOSS = 1.38  # just under ln 4


@dataclass(frozen=True)
class Rule:
    """The rule as it applies to one trial. With no gate, it never prunes."""

    epochs: int
    gate: float | None
    crossing: float

    def __call__(self, history: History) -> str | None:
        if self.gate is None:
            return None
        return reason_to_prune(history, self.epochs, self.gate, self.crossing)


def reason_to_prune(history: History, epochs: int, gate: float, crossing: float = 0) -> str | None:
    """Why the candidate should stop after its latest epoch, if it should.

    `crossing` is how many epochs its scores need, at the least, to get from `init` to zero.
    """
    done = len(history["hard_acc"])
    if done >= epochs or gate <= CHANCE:
        return None

    def best_of_last(count: int) -> float:
        # The hard mask can sit at chance for most of a schedule, so the soft one counts too.
        return max(history["hard_acc"][-count:] + history["soft_acc"][-count:])

    def bar(share: float) -> float:
        return CHANCE + share * (gate - CHANCE)

    if best_of_last(1) < bar(_COLLAPSED) and _is_collapsing(history):
        kept = history["kept_weights"][-1]
        return f"collapsed to {kept:,.0f} weights and chance by epoch {done} of {epochs}"
    # Until its scores cross zero a candidate has shown nothing, so its schedule counts from there.
    idle = max(math.floor(crossing), _epochs_whole(history))
    if crossing > _HOPELESS * epochs:
        idle = 0
    if idle >= done:
        return None
    best = best_of_last(math.ceil(epochs / 10))
    if any(done - idle >= when * (epochs - idle) and best < bar(share) for when, share in _HURDLES):
        return f"at most {best:.2f} under either mask around epoch {done} of {epochs}"
    return None


def _epochs_whole(history: History) -> int:
    """For how long from its start the mask has kept nearly everything."""
    whole = history["masked_weights"][-1] if "masked_weights" in history else math.inf
    return len(list(takewhile(lambda kept: kept >= _WHOLE * whole, history["kept_weights"])))


def _is_collapsing(history: History) -> bool:
    """A slow starter is near chance too, but its loss falls, or its mask is whole or growing."""
    losses, sizes = history["loss"], history["kept_weights"]
    if len(losses) < 2 or losses[-1] < max(losses[-2], _CHANCE_LOSS):
        return False
    return sizes[-1] <= sizes[-2] and sizes[-1] < max(sizes) / 2
