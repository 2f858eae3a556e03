"""A problem set, made ready for an encoder's stages from some start on."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from masksweep.models.batch import Batch, to_device_of
from masksweep.models.encoder import Encoder, Suffix, Weights
from masksweep.store.node_cache import NodeCache
from masksweep.trainables.devices import has_room, is_out_of_memory, tf32

# Without gradients, items go through in chunks of about this size.
_TOKENS_AT_ONCE, _PIXEL_VALUES_AT_ONCE = 4096, 32 * 128 * 128 * 3
_LARGER_ON_A_GPU = 8
_MOST_PADDING = 2.5  # the longest text over the mean, beyond which texts stay packed

T = TypeVar("T")
Numbers = np.ndarray | Tensor  # of problems or items; a replayed step has them on the device


def autocast(device: torch.device, precision: str) -> torch.autocast:
    """Only a training step's forward pass is ever lowered: never scores, logits or evaluation."""
    return torch.autocast(
        device.type, torch.bfloat16, enabled=precision == "bf16", cache_enabled=False
    )


def shuffled_batches(
    count: int, batch_size: int, rng: np.random.Generator, steps: int | None = None
) -> list[np.ndarray]:
    """One epoch's numbers of problems or images: all of them, or enough for that many steps."""
    if steps is None:
        return np.split(rng.permutation(count), range(batch_size, count, batch_size))
    size = steps * min(batch_size, count)
    passes = [rng.permutation(count) for _ in range(-(-size // count))]
    return np.split(np.concatenate(passes)[:size], steps)


class Feed:
    def __init__(self, encoder: Encoder, items: Batch, index: np.ndarray, start: int) -> None:
        """`index` gives the numbers of each problem's items."""
        if items.lengths is None:
            self._chunk = max(1, _PIXEL_VALUES_AT_ONCE // items.values[0].numel())
        else:
            # Sorted, so that texts of one length are neighbours in every batch.
            order = np.argsort(items.lengths, kind="stable")
            self._chunk = max(1, _TOKENS_AT_ONCE // items.lengths.max())
            items, index = items.take(order), np.argsort(order)[index]
        self._chunk *= _LARGER_ON_A_GPU if encoder.device.type == "cuda" else 1
        self.items, self.index = items, index
        self._index_on_device: Tensor | None = None
        self.suffix = Suffix(encoder, start if encoder.splits_at(start) else 0)
        self._stage = 0  # the stage that `items` are the input of

    def __len__(self) -> int:
        return len(self.index)

    def cache_prefix(self, cache: NodeCache, key: str) -> None:
        """Run the frozen stages once. Where their output does not fit, each batch runs them."""
        if not self.suffix.start:
            return
        sample = self._take(np.arange(1)).values
        shape = (len(self.items.values), *sample.shape[1:])
        array = cache.array(
            key,
            shape,
            sample.cpu().numpy().dtype,
            lambda: self._in_chunks(
                np.arange(len(self.items)), lambda batch: batch.values.cpu().numpy()
            ),
        )
        if array is not None:
            self.items = replace(self.items, values=torch.from_numpy(array))
            self._stage = self.suffix.start

    def hold_on_device(self) -> None:
        """Where a GPU has room, it keeps the items, padded so that all steps have one shape."""
        device, lengths = self.suffix.encoder.device, self.items.lengths
        padding = 1 if lengths is None else lengths.max() / lengths.mean()
        if not has_room(device, (1 + padding * (lengths is not None)) * self.items.values.nbytes):
            return
        self.items = self.items.to(device)
        if padding <= _MOST_PADDING and not self.suffix.encoder.blueprint.get("unpadded"):
            self.items = self.items.padded()
            self._index_on_device = torch.from_numpy(self.index).to(device)

    @property
    def is_replayable(self) -> bool:
        """Whether `embed` can be recorded as a CUDA graph."""
        index = self._index_on_device
        return index is not None and index.is_cuda and self.suffix.encoder.is_replayable

    def embed(self, problems: Numbers, weights: Weights, precision: str = "float32") -> Tensor:
        """Shape (problems, items, width). Off a GPU, an item that recurs is embedded once."""
        items: Numbers
        if (index := self._index_on_device) is None:
            items, slots = np.unique(self.index[problems].ravel(), return_inverse=True)
        else:
            items, slots = index.index_select(0, to_device_of(problems, index)).flatten(), None
        batch = self._take(items)
        with autocast(batch.values.device, precision):
            embeddings = self.suffix.embed(batch, weights)
        return self._arrange(embeddings.to(torch.get_default_dtype()), slots)

    @torch.no_grad()
    def embed_all(self, weights: Weights, problems: np.ndarray | None = None) -> Tensor:
        """Without gradients, and a chunk at a time."""
        index = self.index if problems is None else self.index[problems]
        items, slots = np.unique(index.ravel(), return_inverse=True)
        parts = self._in_chunks(items, lambda batch: self.suffix.embed(batch, weights))
        return self._arrange(torch.cat(list(parts)), slots)

    def _in_chunks(self, items: np.ndarray, compute: Callable[[Batch], T]) -> Iterator[T]:
        while len(items):
            try:
                result = compute(self._take(items[: self._chunk]))
            except RuntimeError as error:
                if self._chunk == 1 or not is_out_of_memory(error):
                    raise
                self._chunk //= 2
            else:
                items = items[self._chunk :]
                yield result

    @torch.no_grad()
    def _take(self, items: Numbers) -> Batch:
        encoder = self.suffix.encoder
        crosses = encoder.device.type == "cuda" and self.items.values.is_cpu
        batch = self.items.take(items, pinned=crosses).to(encoder.device)
        with tf32(False):  # as when the frozen stages are cached
            return encoder.run(batch, self._stage, self.suffix.start)

    def _arrange(self, embeddings: Tensor, slots: np.ndarray | None) -> Tensor:
        if slots is not None:
            embeddings = embeddings.index_select(0, to_device_of(slots, embeddings))
        return embeddings.unflatten(0, (-1, self.index.shape[1]))
