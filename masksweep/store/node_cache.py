"""Large arrays that the trials on one machine share, through memory-mapped files.

An array in use holds a shared lock on its file, which ends with the mapping or the process.
"""

import fcntl
import math
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import numpy as np

from masksweep.core.machine import usable_memory

SHARE_OF_MEMORY = 0.35
SHARE_OF_DISK = 0.5  # of what is free, or held by the cache


class NodeCache:
    def __init__(self, directory: Path, gigabytes: float | Literal["auto"]) -> None:
        self.directory = directory
        automatic = SHARE_OF_MEMORY * usable_memory()
        self.budget_bytes = automatic if gigabytes == "auto" else gigabytes * 1e9
        directory.mkdir(parents=True, exist_ok=True)

    def array(
        self,
        key: str,
        shape: tuple[int, ...],
        dtype: np.dtype,
        chunks: Callable[[], Iterable[np.ndarray]],
        essential: bool = False,
    ) -> np.ndarray | None:
        """The array that `chunks` add up to, built by whoever asks first.

        None where it does not fit the budget, unless it is essential.
        """
        path, size = self.directory / f"{key}.array", math.prod(shape) * dtype.itemsize
        with self._locked(key):
            with self._locked("directory"):
                if path.exists():
                    path.touch()
                    return _mapped(path, shape, dtype)
                fits = self._make_room(size)
                if not (fits or essential):
                    return None
                partial = path.with_suffix(".building")
                file = partial.open("wb")
                fcntl.flock(file, fcntl.LOCK_SH)
                file.truncate(size)  # so that others count it
            try:
                with file:
                    for chunk in chunks():
                        file.write(np.ascontiguousarray(chunk, dtype).data)
                    file.flush()
                    with self._locked("directory"):
                        return _mapped(partial.replace(path), shape, dtype)
            except OSError:  # the machine's own disk is full
                if essential:
                    raise
                return None
            finally:
                partial.unlink(missing_ok=True)

    def _make_room(self, size: int) -> bool:
        """Evict idle arrays, the least recently used first."""
        files = [(p.stat(), p) for p in self.directory.iterdir() if p.suffix != ".lock"]
        room = shutil.disk_usage(self.directory).free + sum(512 * s.st_blocks for s, _ in files)
        budget = min(self.budget_bytes, SHARE_OF_DISK * room)
        if size > budget:
            return False
        excess = sum(status.st_size for status, _ in files) + size - budget
        for status, path in sorted(files, key=lambda entry: entry[0].st_mtime):
            if excess > 0 and _is_idle(path):
                path.unlink()
                excess -= status.st_size
        return excess <= 0

    @contextmanager
    def _locked(self, name: str) -> Iterator[None]:
        with (self.directory / f"{name}.lock").open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield


def _mapped(path: Path, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    with path.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        return np.memmap(file, dtype, "c", shape=shape)  # torch wants it writable


def _is_idle(path: Path) -> bool:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    finally:
        os.close(descriptor)
    return True
