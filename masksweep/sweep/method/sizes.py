"""Homing in on a mask's size, by bisection.

Removing too small a mask harms nothing, and removing too large a one harms the other subroutine
too, or gains nothing over a smaller one. The best lie where the first kind gives way to the second.
The score can have a second peak at a far larger size, which the fourth round looks for.
"""

import math

from masksweep.objectives import OBJECTIVES
from masksweep.sweep.method.request import Request
from masksweep.sweep.method.search import Settings

_FURTHER = 4  # the factor on a size's odds, where all that were tried lie on one side
_BISECTIONS, _LARGE = 3, 0.2
_HARMED, _NOISE = 0.2, 0.05  # losses of validation accuracy: a clear one, and one that may be luck


def next_size(tried: list[Request], best: Request | None, round: int) -> Settings | None:
    """The winner's settings with a size that has not been tried, if one is left."""
    like = best or tried[0]
    settings = {name: like.labels[name] for name in like.experiment.masks.axes if name != "keep"}
    by_size = {r.labels["keep"]: r for r in tried if settings.items() <= r.labels.items()}
    if round >= _BISECTIONS and max(by_size) < _LARGE / 2:
        return settings | {"keep": _LARGE}
    passed = {size: r.metrics for size, r in by_size.items() if r.may_win}
    scores = {size: by_size[size].objective for size in passed}
    chance = OBJECTIVES[like.work.objective].CHANCE
    intact = max((metrics["abl_other_acc"] for metrics in passed.values()), default=1)

    def is_too_large(size: float) -> bool:
        if size not in passed:
            return size == 1 or any(smaller < size for smaller in passed)
        if best and size < best.labels["keep"] and scores[size] < best.objective - _NOISE:
            return False
        best_below = max((score for smaller, score in scores.items() if smaller < size), default=0)
        if best_below > _HARMED and scores[size] < best_below + _NOISE:
            return True
        left = passed[size]["abl_target_acc"] - chance
        return intact - passed[size]["abl_other_acc"] >= min(left, _HARMED)

    high = min(filter(is_too_large, by_size), default=1)
    low = max((size for size in by_size if size < high), default=0)
    if low and high < 1:
        odds = math.sqrt(_odds(low) * _odds(high))
    else:
        odds = _odds(low) * _FURTHER if low else _odds(min(high, 0.5)) / _FURTHER
    size = float(f"{odds / (1 + odds):.2g}")
    return None if size in (*by_size, 1) else settings | {"keep": size}


def _odds(share: float) -> float:
    return share / (1 - share)
