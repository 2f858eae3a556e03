"""Whoever follows a run."""

from collections.abc import Callable

from masksweep.store.progress import Progress
from masksweep.sweep.method.request import Request

CHECKS_PASSED = "The study, its storage and its resources are in order."


class Watcher:
    """This one stays silent. The command line's shows progress."""

    def say(self, line: str) -> None: ...

    def announce(self, request: Request, retried_error: str | None) -> None:
        """A trial has ended, with this error if it will be tried again."""

    def update(self, progress: Callable[[], Progress]) -> None: ...
