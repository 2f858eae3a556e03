"""What this process may use, which in a container or a batch job is less than the host has."""

import importlib.metadata
import os
import platform
from pathlib import Path

import psutil

# A release of any of these can change what a trial computes.
COMPUTING_LIBRARIES = ("torch", "torchvision", "transformers", "tokenizers", "numpy")
_CONTROL_GROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0))


def usable_memory() -> int:
    """The bytes that the host and every control group around this process allow."""
    limits = [psutil.virtual_memory().total]
    for line in _MEMBERSHIP.read_text().splitlines():
        own = Path(line.split(":", 2)[2].lstrip("/"))
        for group in (own, *own.parents):
            for name in (f"{group}/memory.max", f"memory/{group}/memory.limit_in_bytes"):
                file = _CONTROL_GROUPS / name
                if file.exists() and (limit := file.read_text().strip()).isdigit():
                    limits.append(int(limit))
    return min(limits)


def versions(libraries: tuple[str, ...] = COMPUTING_LIBRARIES) -> dict[str, str | None]:
    return {"python": platform.python_version()} | {name: _version(name) for name in libraries}


def differences(ours: dict[str, str | None], theirs: dict[str, str | None]) -> list[str]:
    """The libraries whose release differs. A patch or a build for another device does not count."""
    return [
        f"{name} {ours[name]}, against {theirs[name]}"
        for name in COMPUTING_LIBRARIES
        if str(ours[name]).split(".")[:2] != str(theirs[name]).split(".")[:2]
    ]


def _version(library: str) -> str | None:
    try:
        return importlib.metadata.version(library)
    except importlib.metadata.PackageNotFoundError:  # a submitted job ships masksweep as files
        return None
