"""A problem set, made ready for an encoder's stages from some start on."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from masksweep.models.encoder import Batch, Encoder, Suffix, Weights, to_device_of
from masksweep.store.node_cache import NodeCache

# Without gradients, items go through in chunks of about this size.
_TOKENS_AT_ONCE, _PIXEL_VALUES_AT_ONCE = 4096, 32 * 128 * 128 * 3


def autocast(device: torch.device, precision: str) -> torch.autocast:
    """Only a training step's forward pass is ever lowered: never scores, logits or evaluation."""
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16")


def shuffled_batches(count: int, batch_size: int, rng: np.random.Generator) -> list[np.ndarray]:
    """One epoch's numbers of problems or images."""
    return np.split(rng.permutation(count), range(batch_size, count, batch_size))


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
        self.items, self.index = items, index
        self.suffix = Suffix(encoder, start if encoder.splits_at(start) else 0)
        self._stage = 0  # the stage that `items` are the input of

    def __len__(self) -> int:
        return len(self.index)

    def cache_prefix(self, cache: NodeCache, key: str) -> None:
        """Run the frozen stages once. Where their output does not fit, each batch runs them."""
        if not self.suffix.start:
            return
        lengths, sample = self.items.lengths, self._take(np.arange(1)).values
        shape = (len(self.items.values), *sample.shape[1:])
        array = cache.array(
            key,
            shape,
            sample.cpu().numpy().dtype,
            lambda: (batch.values.cpu().numpy() for batch in self._chunks()),
        )
        if array is not None:
            self.items, self._stage = Batch(torch.from_numpy(array), lengths), self.suffix.start

    def hold_on_device(self) -> None:
        """Where a GPU has room to spare, batches need not cross from the host."""
        device = self.suffix.encoder.device
        if device.type == "cuda" and self.items.values.nbytes < torch.cuda.mem_get_info()[0] / 4:
            self.items = self.items.to(device)

    def embed(self, problems: np.ndarray, weights: Weights, precision: str = "float32") -> Tensor:
        """Shape (problems, items, width). An item that recurs in the batch is embedded once."""
        items, slots = np.unique(self.index[problems].ravel(), return_inverse=True)
        batch = self._take(items)
        with autocast(batch.values.device, precision):
            embeddings = self.suffix.embed(batch, weights)
        return self._arrange(embeddings.to(torch.get_default_dtype()), slots)

    @torch.no_grad()
    def embed_all(self, weights: Weights) -> Tensor:
        embeddings = torch.cat([self.suffix.embed(batch, weights) for batch in self._chunks()])
        return self._arrange(embeddings, self.index.ravel())

    def _chunks(self) -> Iterator[Batch]:
        for first in range(0, len(self.items), self._chunk):
            yield self._take(np.arange(first, min(first + self._chunk, len(self.items))))

    @torch.no_grad()
    def _take(self, items: np.ndarray) -> Batch:
        encoder = self.suffix.encoder
        return encoder.run(
            self.items.take(items).to(encoder.device), self._stage, self.suffix.start
        )

    def _arrange(self, embeddings: Tensor, slots: np.ndarray) -> Tensor:
        in_order = embeddings.index_select(0, to_device_of(slots, embeddings))
        return in_order.unflatten(0, (-1, self.index.shape[1]))
