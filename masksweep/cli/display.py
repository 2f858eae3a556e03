"""Live progress on a terminal, and plain lines anywhere else."""

import time
from collections.abc import Callable
from typing import Any, Self

from rich import box
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from masksweep.analysis.wording import duration
from masksweep.store.progress import Progress
from masksweep.sweep.engine.watcher import Watcher
from masksweep.sweep.method.request import Request

_RUNNING_SHOWN = 8
_REDRAW_SECONDS, _LINE_SECONDS = 1.0, 30.0


def plain_console(stderr: bool = False, quiet: bool = False) -> Console:
    """Users' names and errors are printed as they are, never read as markup."""
    console = Console(
        stderr=stderr, quiet=quiet, markup=False, emoji=False, highlight=False, soft_wrap=True
    )
    if not console.is_terminal and not console.is_jupyter:
        console.width = 200  # a log has no edge, and a table must not be cut short
    return console


def plain_table(*headers: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for header in headers:
        table.add_column(header, overflow="fold")
    return table


def headline(progress: Progress) -> str:
    parts = [f"{progress.done:,} of {progress.total:,} trials done"]
    if progress.running:
        parts.append(f"{len(progress.running)} running")
    if progress.failures:
        parts.append(f"{len(progress.failures)} failed")
    if progress.seconds_left is not None:
        parts.append(f"about {duration(progress.seconds_left)} left")
    elif progress.state == "running":
        parts.append("time left not known yet")
    return ", ".join(parts)


def board(progress: Progress, bars: bool = True) -> RenderableType:
    steps = Table.grid(padding=(0, 2))
    for name, step in progress.steps.items():
        bar = [ProgressBar(step.total, step.done, width=30)] if bars else []
        steps.add_row(f"  {name}", *bar, f"{step.done:,}/{step.total:,}")
    running = [
        Text(f"  epoch {trial.epoch}/{trial.epochs}  {trial.label}", no_wrap=True)
        for trial in progress.running[:_RUNNING_SHOWN]
    ]
    return Group(steps, *running)


class Display(Watcher):
    def __init__(self, name: str, quiet: bool) -> None:
        self._name = name
        self._console = plain_console(stderr=True, quiet=quiet)
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        self._is_live = self._console.is_interactive and not quiet
        self._cell: Any = None  # in a notebook, the output that is replaced
        self._in_notebook = self._console.is_jupyter and not quiet
        self._due = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()
        if self._cell:
            self._cell.update({"text/plain": ""}, raw=True)

    def say(self, line: str) -> None:
        self._console.print(line)

    def announce(self, request: Request, retried_error: str | None) -> None:
        """Tell of a trial that has ended. A terminal shows only trouble."""
        if retried_error:
            self.say(f"retrying   {request.label}: {retried_error}")
            return
        status, reason = request.verdict()
        if not (self._is_live or self._in_notebook) or status == "failed":
            self.say(f"{status:<10} {request.label}{f': {reason}' if reason else ''}")

    def update(self, progress: Callable[[], Progress]) -> None:
        if (now := time.monotonic()) < self._due:
            return
        latest = progress()
        line = f"{self._name}: {headline(latest)}"
        if self._in_notebook:
            from IPython.display import display

            shown = {
                "text/plain": "\n".join(
                    [
                        line,
                        *(
                            f"  {name}: {step.done}/{step.total}"
                            for name, step in latest.steps.items()
                        ),
                    ]
                )
            }
            self._cell = self._cell or display(shown, raw=True, display_id=True)
            self._cell.update(shown, raw=True)
        elif self._is_live:
            self._live.start()
            self._live.update(Group(Text(line), board(latest)), refresh=True)
        else:
            self.say(line)
        pause = _REDRAW_SECONDS if self._is_live or self._in_notebook else _LINE_SECONDS
        self._due = now + max(pause, 50 * (time.monotonic() - now))
