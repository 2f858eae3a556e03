"""Self-attention on packed rows: a row for each token, and no padding."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


def attend(query_key_value: Tensor, lengths: np.ndarray, heads: int) -> Tensor:
    """From rows of shape (tokens, 3 * width) to each token's context."""
    counts, rows = _runs(lengths)
    width = query_key_value.shape[1] // 3
    contexts = []
    for count, part in zip(counts, query_key_value.split(rows), strict=True):
        parts = part.view(count, -1, 3, heads, width // heads).unbind(2)
        context = functional.scaled_dot_product_attention(*(p.transpose(1, 2) for p in parts))
        contexts.append(context.transpose(1, 2).reshape(-1, width))
    return torch.cat(contexts)


def attend_from_one(
    query: Tensor, states: Tensor, lengths: np.ndarray, key: Tensor, value: Tensor, heads: int
) -> Tensor:
    """The context of one query per item, with no key or value computed for any token.

    The key matrix is folded into the query, and the value matrix is applied after the weighted
    sum. The key's bias adds the same to every logit, so it drops out. The caller adds the value's.
    """
    width = query.shape[1]
    size = width // heads
    query = query.view(-1, heads, size) * size**-0.5
    folded = torch.einsum("nhs,hsw->nhw", query, key.view(heads, size, width))
    counts, rows = _runs(lengths)
    mixed = []
    for queries, tokens in zip(folded.split(counts), states.split(rows), strict=True):
        tokens = tokens.view(len(queries), -1, width)
        mixed.append((queries @ tokens.mT).softmax(-1) @ tokens)
    return torch.einsum("nhw,hsw->nhs", torch.cat(mixed), value.view(heads, size, width)).flatten(1)


def _runs(lengths: np.ndarray) -> tuple[list[int], list[int]]:
    """Neighbouring items of one length need no padding: their counts, and their token counts."""
    starts = np.flatnonzero(np.diff(lengths, prepend=0))
    counts = np.diff(starts, append=len(lengths))
    return counts.tolist(), (counts * lengths[starts]).tolist()
