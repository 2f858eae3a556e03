"""A stock model's last attention with no keys or values, where only the first token is read."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from masksweep.models.attention import apply_value, attend_from_one, fold_key
from masksweep.models.batch import Batch
from masksweep.models.sparing import replaced_forward


class Folding(TorchFunctionMode):
    """The two projections give stand-ins, and the attention is answered from their input.

    It raises for a model that does anything else with them, so that the survey leaves it out.
    """

    def __init__(self, projections: Sequence[nn.Module]) -> None:
        super().__init__()
        self._projections = projections
        self._skipped: dict[torch.UntypedStorage, tuple[Any, Tensor]] = {}  # by their stand-ins

    def of(self, forward: Callable[..., Any]) -> Callable[..., Any]:
        """Wraps the forward pass of the module that holds the projections."""

        def folded(*inputs: Any, **options: Any) -> Any:
            first, second = (replaced_forward(p, partial(self._skip, p)) for p in self._projections)
            with first, second, self:
                return forward(*inputs, **options)

        return folded

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is functional.scaled_dot_product_attention:
            func = self._attend
        elif func in (torch.matmul, Tensor.matmul) and args[1].untyped_storage() in self._skipped:
            func = self._multiply
        return func(*args, **(kwargs or {}))

    def _skip(self, projection: Any, states: Tensor) -> Tensor:
        stand_in = states.new_full((), torch.nan)
        self._skipped[stand_in.untyped_storage()] = projection, states
        return stand_in.expand(*states.shape[:-1], projection.out_features)

    def _multiply(self, left: Tensor, stand_in: Tensor) -> Tensor:
        """Attention that is written out: queries times keys, and then weights times values."""
        is_keys = len(self._skipped) == len(self._projections)
        projection, states = self._skipped.pop(stand_in.untyped_storage())
        _, heads, tokens, _ = left.shape
        first = left[:, :, 0]
        bias = 0 if projection.bias is None else projection.bias.view(heads, -1)
        if not is_keys:
            product = apply_value(first @ states, projection.weight)
            product = product + first.sum(-1, keepdim=True) * bias
        elif tokens == 1 or left.stride(2) == 0:  # the first token's query stands in for all
            product = fold_key(first, projection.weight) @ states.mT
            product = product + (first * bias).sum(-1, keepdim=True)
        else:
            raise NotImplementedError("This attention cannot be folded.")
        return product[:, :, None].expand(-1, -1, tokens, -1)

    def _attend(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        attn_mask: Tensor | None = None,
        dropout_p: float = 0,
        is_causal: bool = False,
        scale: float | None = None,
    ) -> Tensor:
        (key, states), (value, same) = (self._skipped[t.untyped_storage()] for t in (keys, values))
        count, heads, tokens, size = queries.shape
        is_narrowed = tokens == 1 or queries.stride(2) == 0
        is_padding = attn_mask is None or (attn_mask.dtype, attn_mask.shape[1]) == (torch.bool, 1)
        if is_causal or dropout_p or states is not same or not (is_narrowed and is_padding):
            raise NotImplementedError("This attention cannot be folded.")
        query = queries[:, :, 0].flatten(1) * (1 if scale is None else scale * size**0.5)
        batch = Batch(states, attention_mask=None if attn_mask is None else attn_mask[:, 0, 0])
        context = attend_from_one(query, batch, key.weight, value.weight, heads)
        context = context if value.bias is None else context + value.bias
        return context.view(count, heads, 1, size).expand_as(queries)
