"""Items on their way through a model, packed or padded."""

import functools
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Batch:
    """The input or the output of a stage.

    With `lengths`, texts are packed: `values` has a row per token, and the lengths stay on the
    host. With `attention_mask`, they are padded to (texts, longest, ...). Otherwise `values` has a
    row per item. A decoder's packed tokens have `beginnings`: numbers that are equal where two
    texts are the same up to there.
    """

    values: Tensor
    lengths: np.ndarray | None = None
    attention_mask: Tensor | None = None
    beginnings: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.values if self.lengths is None else self.lengths)

    def take(self, items: np.ndarray | Tensor, pinned: bool = False) -> "Batch":
        """Those items. Pinned memory can be uploaded while a GPU computes."""
        lengths, mask = None, self.attention_mask
        if self.lengths is not None:
            lengths = self.lengths[items]
            items = np.repeat(first_rows(self.lengths)[items], lengths) + positions(lengths)
        rows = to_device_of(items, self.values)
        if pinned:
            out = self.values.new_empty(len(rows), *self.values.shape[1:], pin_memory=True)
            return Batch(torch.index_select(self.values, 0, rows, out=out), lengths)
        mask = None if mask is None else mask.index_select(0, rows)
        beginnings = None if self.beginnings is None else self.beginnings[items]
        return Batch(self.values.index_select(0, rows), lengths, mask, beginnings)

    def to(self, device: torch.device) -> "Batch":
        if not (device.type == "cuda" and self.values.is_pinned()):
            return replace(self, values=self.values.to(device, non_blocking=True))
        with torch.cuda.stream(_upload_stream()):
            values = self.values.to(device, non_blocking=True)
        torch.cuda.current_stream().wait_stream(_upload_stream())
        values.record_stream(torch.cuda.current_stream())
        return Batch(values, self.lengths)

    def with_beginnings(self) -> "Batch":
        """Of packed token numbers."""
        assert self.lengths is not None
        tokens, starts = self.values.numpy(), first_rows(self.lengths)
        width = tokens.max() + 1
        found = np.zeros(len(tokens), np.int64)
        for place in range(self.lengths.max()):
            rows = starts[self.lengths > place] + place
            paths = tokens[rows] + (found[rows - 1] * width if place else 0)
            _, firsts, own = np.unique(paths, return_index=True, return_inverse=True)
            found[rows] = rows[firsts][own]
        return replace(self, beginnings=found)

    def padded(self) -> "Batch":
        """With zeros after each text, where texts are packed."""
        if self.lengths is None:
            return self
        present = is_real(self.lengths)
        values = self.values.new_zeros(present.size, *self.values.shape[1:])
        values.index_copy_(0, to_device_of(np.flatnonzero(present), values), self.values)
        return Batch(values.unflatten(0, present.shape), None, to_device_of(present, values))


@functools.cache
def _upload_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


def first_rows(lengths: np.ndarray) -> np.ndarray:
    return np.cumsum(lengths) - lengths


def is_real(lengths: np.ndarray) -> np.ndarray:
    """Of shape (texts, longest): whether each place has a token, and not padding."""
    return np.arange(lengths.max()) < lengths[:, None]


def real_rows(lengths: np.ndarray) -> np.ndarray:
    """Where the tokens lie once their texts are padded and flattened."""
    return np.flatnonzero(is_real(lengths))


def positions(lengths: np.ndarray) -> np.ndarray:
    """Each token's place in its own text."""
    return np.arange(lengths.sum()) - np.repeat(first_rows(lengths), lengths)


def to_device_of(array: np.ndarray | Tensor, tensor: Tensor) -> Tensor:
    return torch.as_tensor(array).to(tensor.device, non_blocking=True)
