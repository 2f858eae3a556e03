"""What travels to a cluster: this package, and the user's files."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from masksweep.core.errors import MasksweepError

MAX_BYTES = 98 * 2**20  # Ray's job server accepts 100 MiB, and the package needs room too
_PACKAGE, _FILES = Path(__file__).parents[2], "shipped-files"


def place(file: Path) -> Path:
    """Where a file lies in a bundle. Whole paths are kept, so that relative ones still hold."""
    parts = Path(os.path.normpath(file)).parts
    return Path(*parts[parts.index(_FILES) :]) if _FILES in parts else Path(_FILES, *parts[1:])


def arrived(path: Path) -> Path:
    """Where the driver's path is for this process: in its bundle if it has one."""
    shipped = _PACKAGE.parent / place(path)
    return shipped if shipped.exists() else path


@contextmanager
def bundle(files: Iterable[Path]) -> Iterator[Path]:
    """A folder to ship. Being a copy, it has no .gitignore to obey."""
    sizes = {file: file.stat().st_size for file in files}
    if sum(sizes.values()) > MAX_BYTES:
        raise MasksweepError(
            f"The study's files take {sum(sizes.values()) / 2**20:,.0f} MiB, and at most "
            f"{MAX_BYTES // 2**20} can be shipped. The largest is "
            f"{max(sizes, key=sizes.__getitem__)}. Put them on storage that the cluster shares, "
            "and use `masksweep run --address auto` on its head node."
        )
    with tempfile.TemporaryDirectory(prefix="masksweep-") as scratch:
        compiled = shutil.ignore_patterns("__pycache__")
        shutil.copytree(_PACKAGE, Path(scratch, _PACKAGE.name), ignore=compiled)
        for file in sizes:
            copy = scratch / place(file)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
        yield Path(scratch)
