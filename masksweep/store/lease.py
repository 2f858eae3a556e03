"""One driver writes to a run folder at a time.

A driver writes a lease file of its own and then looks for others. Of two that start together, at
least one sees the other, so this needs no lock or rename, and works on object stores.
"""

import json
import os
import socket
import threading
import time
import uuid
from pathlib import Path
from typing import Any, Self

import psutil

from masksweep.core.errors import MasksweepError, StoreError
from masksweep.store.folder import Folder

RENEW_SECONDS = 3.0
EXPIRY_SECONDS = 60.0


class Lease:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self.name = f"leases/{uuid.uuid4().hex}.json"
        self._released = threading.Event()
        self._taken = False
        self._keeper = threading.Thread(target=self._keep, daemon=True)

    def __enter__(self) -> Self:
        for name in _names(self._folder):
            self._outlast(name)
        self._renew()
        if _names(self._folder) != [self.name]:
            self._folder.remove(self.name)
            raise MasksweepError(f"Another study is starting in {self._folder.location}.")
        self._keeper.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        self._keeper.join()
        try:
            Folder(self._folder.location).remove(self.name)
        except StoreError:
            return  # the store is away, and the lease will expire

    @property
    def held(self) -> bool:
        # After a pause, such as a closed laptop, a renewal must first show that nobody took over.
        if time.time() - self._renewed > EXPIRY_SECONDS / 2:
            time.sleep(2 * RENEW_SECONDS)
        return not self._taken and time.time() - self._renewed < EXPIRY_SECONDS

    def check(self) -> None:
        if not self.held:
            raise MasksweepError(
                f"This run lost its lease on {self._folder.location}, and has stopped. Another "
                "run took over, or the store was away. Finished work is kept."
            )

    def _outlast(self, name: str) -> None:
        """Remove a dead driver's lease, or refuse. Watching for renewal needs no shared clock."""
        first = _read(self._folder, name)
        deadline = time.monotonic() + EXPIRY_SECONDS
        while first and not _is_dead(first) and time.monotonic() < deadline:
            if (latest := _read(self._folder, name)) is None:
                break
            if latest != first or (first["machine"] == _machine() and _is_recent(first)):
                raise MasksweepError(
                    f"A study is running in {self._folder.location} (process {first['pid']} on "
                    f"{first['host']}). Nothing was touched. Stop it, or choose another --out."
                )
            time.sleep(RENEW_SECONDS / 4)
        self._folder.remove(name)

    def _renew(self) -> None:
        now = time.time()
        holder = {
            "host": socket.gethostname(),
            "machine": _machine(),
            "pid": os.getpid(),
            "started": _age_at_start(psutil.Process()),
            "renewed": now,
        }
        self._folder.write(self.name, json.dumps(holder).encode())
        self._renewed = now

    def _keep(self) -> None:
        while not self._released.wait(RENEW_SECONDS):
            try:
                # A driver that takes over removes this file first.
                if self._folder.read(self.name) is None:
                    self._taken = True
                    return
                self._renew()
            except StoreError:
                continue  # `held` turns false if this goes on


def is_leased(folder: Folder) -> bool:
    """Whether a driver seems to be at work. It does not wait, and is for display only."""
    holders = filter(None, (_read(folder, name) for name in _names(folder)))
    return any(_is_recent(holder) and not _is_dead(holder) for holder in holders)


def check_shared(location: str, lease: str, patience: float | None = None) -> None:
    """A worker must see the driver's lease, and be able to write beside it."""
    folder = Folder(location, patience)
    if folder.read(lease) is None:
        raise StoreError(
            f"{location} is not the folder that the driver writes to. Every node must share "
            "--out: use a network file system, or a URI such as s3://bucket/study."
        )
    probe = f"leases/{uuid.uuid4().hex}.probe"
    folder.write(probe, b"")
    folder.remove(probe)


def _names(folder: Folder) -> list[str]:
    names = folder.list("leases")
    return [f"leases/{name}" for name in names if name.endswith(".json") and name[0] != "."]


def _read(folder: Folder, name: str) -> dict[str, Any] | None:
    content = folder.read(name)
    try:
        return json.loads(content or "null")
    except ValueError:  # a torn lease has no holder
        return None


def _machine() -> str:
    """Equal only where process ids mean the same. Containers can share a host's name."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {namespace.readlink() if namespace.is_symlink() else ''}"


def _age_at_start(process: psutil.Process) -> float:
    """Counted from boot, so that setting the clock does not change it."""
    return process.create_time() - psutil.boot_time()


def _is_recent(holder: dict[str, Any]) -> bool:
    return time.time() - holder["renewed"] < EXPIRY_SECONDS


def _is_dead(holder: dict[str, Any]) -> bool:
    if holder["machine"] != _machine():
        return False
    try:
        process = psutil.Process(holder["pid"])
        reused = abs(_age_at_start(process) - holder["started"]) > 2
        return reused or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
