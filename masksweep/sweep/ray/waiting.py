"""A study that gets no worker says so, and in the end stops."""

import time
from collections.abc import Callable

from masksweep.analysis.wording import counted, duration
from masksweep.core.errors import MasksweepError
from masksweep.sweep.ray.placement import NodeShape, Share

NOTICE_SECONDS = 60.0


class Waiting:
    def __init__(
        self, minutes: float, live_nodes: Callable[[], list[NodeShape]], say: Callable[[str], None]
    ) -> None:
        self._limit, self._live_nodes, self._say = 60 * minutes, live_nodes, say
        self.end()

    def end(self) -> None:
        self._since = self._told = time.monotonic()

    def go_on(self, wanted: Share) -> None:
        """Call this while no trial runs. A node that fits but is busy is waited for without end."""
        now = time.monotonic()
        if now - self._told < min(NOTICE_SECONDS, self._limit):
            return
        self._told, waited = now, duration(now - self._since)
        needs = f"{counted(wanted.threads, 'CPU')} and {wanted.gpus:g} GPUs"
        if any(n.cpus >= wanted.cpus and n.gpus >= wanted.gpus for n in self._live_nodes()):
            self._say(f"For {waited}, the nodes that could give a trial {needs} have been busy.")
        elif now - self._since < self._limit:
            self._say(f"For {waited}, the study has waited for a node with {needs}.")
        else:
            raise MasksweepError(
                f"No node with {needs} has come up in {waited}. Check the autoscaler's log and its "
                "worker groups, or raise resources.wait_minutes. Finished work is kept."
            )
