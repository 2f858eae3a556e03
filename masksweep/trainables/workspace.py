"""What a worker keeps from one trial to the next."""

import ctypes
import platform
import socket
from typing import Any

import numpy as np
import torch

from masksweep.core.identity import fingerprint
from masksweep.core.machine import versions
from masksweep.models.batch import Batch
from masksweep.models.encoder import Blueprint, Encoder, Items
from masksweep.store.node_cache import NodeCache
from masksweep.store.problem_files import ProblemFile
from masksweep.store.run_folder import RunFolder
from masksweep.trainables.devices import describe
from masksweep.trainables.feed import Feed
from masksweep.trainables.networks import FrozenNetwork

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_SPARE_FEEDS, _SPARE_ENCODINGS = 10, 24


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
        self._blueprint: Blueprint = {}
        self._encodings: dict[str, tuple[Batch, np.ndarray]] = {}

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
        self._feeds = _latest(self._feeds, spare)
        for digest, feed in wanted.items():
            key = fingerprint(self._network.digest, digest, start) if start else ""
            self._feeds[digest, start] = feed or self.feed(
                self._network.encoder, digest, start, key
            )
        return {digest: self._feeds[digest, start] for digest in digests}

    def feed(self, encoder: Encoder, digest: str, start: int = 0, cache_key: str = "") -> Feed:
        feed = Feed(encoder, *self._encoded(encoder, digest), start)
        feed.cache_prefix(self.cache, cache_key)
        feed.hold_on_device()
        return feed

    def _encoded(self, encoder: Encoder, digest: str) -> tuple[Batch, np.ndarray]:
        """All the networks of one blueprint share a tokenizer, so a text is cut only once."""
        if "tokenizer" not in encoder.blueprint:
            items, index = self.problems(digest)
            return encoder.encode(items), index
        if encoder.blueprint != self._blueprint:
            self._blueprint, self._encodings = encoder.blueprint, {}
        if digest not in self._encodings:
            items, index = self.problems(digest)
            self._encodings = _latest(self._encodings, _SPARE_ENCODINGS)
            self._encodings[digest] = encoder.encode(items), index
        return self._encodings[digest]

    def problems(self, digest: str) -> tuple[Items, np.ndarray]:
        """A problem set's distinct items, and each problem's four item numbers."""
        file = ProblemFile(self.folder, digest)
        if not file.image_size:
            return file.texts(), file.index
        shape = (int(file.index.max()) + 1, file.image_size, file.image_size, 3)
        images = self.cache.array(digest, shape, np.dtype(np.uint8), file.images, essential=True)
        assert images is not None
        return images, file.index


def _latest(entries: dict[Any, Any], count: int) -> dict[Any, Any]:
    return dict(list(entries.items())[max(len(entries) - count, 0) :])
