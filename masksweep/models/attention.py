"""Self-attention with no work spent on padding, or in one call where texts are padded."""

from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from masksweep.models.batch import Batch, real_rows, to_device_of

_CALL_VALUES = 6000  # a call takes as long as attending to this many tokens times widths
_SHORT = 32  # the fused kernels work on tiles, which texts up to this length leave mostly empty


def attention_for(tokens: int) -> AbstractContextManager:
    """While it is entered, a stock model attends in the way that suits texts of this length."""
    return sdpa_kernel(SDPBackend.MATH) if tokens <= _SHORT else nullcontext()


def attend(query_key_value: Batch, heads: int) -> Tensor:
    """From three widths of values for each token to its context."""
    values, mask = query_key_value.values, query_key_value.attention_mask
    width, contexts = values.shape[-1] // 3, []
    if (lengths := query_key_value.lengths) is not None and _is_small(lengths, width):
        padded = attend(query_key_value.padded(), heads).flatten(0, 1)
        return padded.index_select(0, to_device_of(real_rows(lengths), padded))
    for block in _blocks(query_key_value):
        query, key, value = (
            p.transpose(1, 2) for p in block.unflatten(2, (3, heads, -1)).unbind(2)
        )
        present = None if mask is None else mask[:, None, None]
        if query.shape[2] > _SHORT:
            context = functional.scaled_dot_product_attention(query, key, value, attn_mask=present)
        else:
            logits = query @ key.mT * query.shape[3] ** -0.5
            logits = logits if present is None else logits.where(present, -torch.inf)
            context = logits.softmax(-1) @ value
        contexts.append(context.transpose(1, 2).reshape(-1, width))
    return (torch.cat(contexts) if contexts[1:] else contexts[0]).view(*values.shape[:-1], width)


def attend_from_one(query: Tensor, states: Batch, key: Tensor, value: Tensor, heads: int) -> Tensor:
    """The context of one query per item, with no key or value computed for any token.

    The key matrix is folded into the query, and the value matrix is applied after the weighted
    sum. The key's bias adds the same to every logit, so it drops out. The caller adds the value's.
    """
    width = query.shape[1]
    if states.lengths is not None and _is_small(states.lengths, width):
        states = states.padded()
    folded = fold_key(query.unflatten(1, (heads, -1)) * (width // heads) ** -0.5, key)
    blocks, mixed = _blocks(states), []
    for queries, tokens in zip(folded.split(list(map(len, blocks))), blocks, strict=True):
        logits = queries @ tokens.mT
        if states.attention_mask is not None:
            logits = logits.where(states.attention_mask[:, None], -torch.inf)
        mixed.append(logits.softmax(-1) @ tokens)
    return apply_value(torch.cat(mixed), value).flatten(1)


def fold_key(query: Tensor, key: Tensor) -> Tensor:
    """From (items, heads, size) to (items, heads, width), which meets the states themselves."""
    return torch.einsum("nhs,hsw->nhw", query, key.unflatten(0, query.shape[1:]))


def apply_value(mixed: Tensor, value: Tensor) -> Tensor:
    """From each head's weighted sum of states, (items, heads, width), to (items, heads, size)."""
    return torch.einsum("nhw,hsw->nhs", mixed, value.unflatten(0, (mixed.shape[1], -1)))


def _is_small(lengths: np.ndarray, width: int) -> bool:
    """Whether padding to one length costs less than a call for each."""
    padding = len(lengths) * lengths.max() - lengths.sum()
    return bool(padding * width < _CALL_VALUES * np.count_nonzero(np.diff(lengths)))


def _blocks(batch: Batch) -> list[Tensor]:
    """Tensors of shape (items, tokens, width). Packed neighbours of one length make one."""
    if batch.lengths is None:
        return [batch.values]
    starts = np.flatnonzero(np.diff(batch.lengths, prepend=0))
    counts = np.diff(starts, append=len(batch.lengths))
    parts = batch.values.split((counts * batch.lengths[starts]).tolist())
    return [
        part.unflatten(0, (count, -1)) for count, part in zip(counts.tolist(), parts, strict=True)
    ]
