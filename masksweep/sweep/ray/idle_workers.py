"""Keeping a worker for a while after its trial, because the next is often about to be planned.

Tune ends all but one of the workers that no pending trial needs, and has no setting for that.
"""

import time
from collections import deque
from typing import Any

from masksweep.sweep.ray.placement import Share

_GRACE_SECONDS = 10.0  # about as long as a new worker takes to start and import its libraries


class IdleWorkers:
    def __init__(self) -> None:
        self._kept: deque[tuple[float, Any, Any]] = deque()

    def keep(self, tune_controller: Any, trial: Any) -> None:
        cache = tune_controller._actor_cache
        cache.increase_max(trial.placement_group_factory)
        self._kept.append((time.monotonic() + _GRACE_SECONDS, cache, trial))

    def release(self, wanted: Share) -> None:
        """Those whose time is up go, as do those that are in the way of trials of another size."""
        while self._kept:
            until, cache, trial = self._kept[0]
            if time.monotonic() < until and trial.config["assignment"].share == wanted:
                return
            cache.decrease_max(trial.placement_group_factory)
            self._kept.popleft()
