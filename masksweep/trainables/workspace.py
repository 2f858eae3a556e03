"""What a worker keeps from one trial to the next."""

import ctypes
import platform
import socket
from typing import Any

import numpy as np
import torch

from masksweep.core.identity import fingerprint
from masksweep.core.machine import versions
from masksweep.models.encoder import Encoder, Items
from masksweep.store.node_cache import NodeCache
from masksweep.store.problem_files import ProblemFile
from masksweep.store.run_folder import RunFolder
from masksweep.trainables.devices import describe
from masksweep.trainables.feed import Feed
from masksweep.trainables.networks import FrozenNetwork

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_SPARE_FEEDS = 10


def prepare_process(threads: int) -> None:
    """Call this before any tensor is computed: threads inherit the flag when they start."""
    # Masked weights turn denormal as the temperature rises, which slows a CPU fifty-fold.
    torch.set_flush_denormal(True)
    torch.set_num_threads(threads)
    if platform.libc_ver()[0] == "glibc":
        # Keep freed buffers for the next step, which would otherwise fault each page in again.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)


def return_freed_memory() -> None:
    """Reading a model leaves as much again behind, which `prepare_process` would keep."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


class Workspace:
    def __init__(
        self,
        folder: RunFolder,
        cache: NodeCache,
        device: torch.device | str = "cpu",
        node: str = "",
    ) -> None:
        self.folder, self.cache = folder, cache
        host = f"{socket.gethostname()} {node}".strip()
        self.device = torch.device(device)
        self.description = {"host": host, **describe(self.device), "libraries": versions()}
        self.held: dict[Any, Any] = {}  # what other kinds of trial keep, until the next release
        self._network: FrozenNetwork | None = None
        self._feeds: dict[tuple[str, int], Feed] = {}

    def network(self, weights: str, sparse_mask: str | None) -> FrozenNetwork:
        """Only the latest is kept, so that a worker's memory stays flat."""
        if self._network is None or self._network.key != (weights, sparse_mask):
            self.release()
            self._network = FrozenNetwork(self.folder, weights, sparse_mask, self.device)
        return self._network

    def release(self) -> None:
        self._network, self._feeds, self.held = None, {}, {}

    def frozen_feeds(self, digests: list[str], start: int) -> dict[str, Feed]:
        """Feeds for the latest network, with its frozen stages run. The least recent ones go."""
        assert self._network is not None
        wanted = {d: self._feeds.pop((d, start), None) for d in dict.fromkeys(digests)}
        # A spare feed would hold a GPU's memory, or keep a cached prefix from being evicted.
        spare = _SPARE_FEEDS if self.device.type == "cpu" and not start else 0
        self._feeds = dict(list(self._feeds.items())[max(len(self._feeds) - spare, 0) :])
        for digest, feed in wanted.items():
            key = fingerprint(self._network.digest, digest, start) if start else ""
            self._feeds[digest, start] = feed or self.feed(
                self._network.encoder, digest, start, key
            )
        return {digest: self._feeds[digest, start] for digest in digests}

    def feed(self, encoder: Encoder, digest: str, start: int = 0, cache_key: str = "") -> Feed:
        items, index = self.problems(digest)
        feed = Feed(encoder, encoder.encode(items), index, start)
        feed.cache_prefix(self.cache, cache_key)
        feed.hold_on_device()
        return feed

    def problems(self, digest: str) -> tuple[Items, np.ndarray]:
        """A problem set's distinct items, and each problem's four item numbers."""
        file = ProblemFile(self.folder, digest)
        if not file.image_size:
            return file.texts(), file.index
        shape = (int(file.index.max()) + 1, file.image_size, file.image_size, 3)
        images = self.cache.array(digest, shape, np.dtype(np.uint8), file.images, essential=True)
        assert images is not None
        return images, file.index
