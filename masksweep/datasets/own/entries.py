"""From a task's keys to its entry in a study, and from the entry back to what was read."""

from pathlib import Path
from typing import Any, Protocol

from masksweep.core.errors import MasksweepError
from masksweep.core.identity import fingerprint
from masksweep.core.settings import DataSettings
from masksweep.datasets.catalogue import Input, TaskEntry
from masksweep.datasets.own.python_task import PythonSource
from masksweep.datasets.own.ready_made import ReadyMade
from masksweep.datasets.own.spec import OwnTask
from masksweep.datasets.own.table import Table
from masksweep.datasets.problems import Supplier
from masksweep.datasets.task import Task

_KEPT_SOURCES = 8


class Source(Protocol):
    """A task that has been read and checked."""

    input: Input
    subroutines: tuple[str, str]
    content: str
    files: list[Path]
    sizes: dict[str, int]  # the default counts of problems

    def build(self, data: DataSettings) -> Task | Supplier: ...


# So that a task's 13 problem sets share one reading.
_sources: dict[str, Source] = {}


def read(keys: dict[str, Any], root: Path) -> Source:
    spec, root = OwnTask(**keys), root.resolve()
    source: Source
    if spec.file:
        source = Table(root / Path(spec.file).expanduser(), spec)
    elif spec.problems:
        first, second = list(spec.subroutines or ())
        source = ReadyMade(root / Path(spec.problems).expanduser(), (first, second))
    elif spec.python:
        source = PythonSource(spec.python, root)
    else:
        raise ValueError("A built-in task has nothing to read.")
    _sources[fingerprint(keys, str(root), source.content)] = source
    if len(_sources) > _KEPT_SOURCES:
        del _sources[next(iter(_sources))]
    return source


def describe(keys: dict[str, Any], root: Path) -> TaskEntry:
    source = read(keys, root)
    return TaskEntry(
        source.input,
        source.subroutines,
        "own",
        # The order of the subroutines is given apart, as JSON may sort a mapping.
        {
            "keys": keys,
            "order": list(source.subroutines),
            "root": str(root.resolve()),
            "content": source.content,
        },
        {"data": source.sizes},
        content=source.content,
        lengths=source.lengths if isinstance(source, ReadyMade) else {},
        reads_all_data_settings=isinstance(source, PythonSource),
    )


def build(
    data: DataSettings, keys: dict[str, Any], order: list[str], root: str, content: str
) -> Task | Supplier:
    if "file" in keys:
        keys = {**keys, "subroutines": {name: keys["subroutines"][name] for name in order}}
    source = _sources.get(fingerprint(keys, root, content)) or read(keys, Path(root))
    if source.content != content:
        name = keys.get("file") or keys.get("problems") or keys["python"]
        raise MasksweepError(f"{name} has changed since the study was read. Run it again.")
    return source.build(data)
