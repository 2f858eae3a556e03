"""Running the modules that treat each token alone on fewer tokens, whatever the model's family."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

from masksweep.models.batch import Batch, real_rows, to_device_of
from masksweep.models.linear import rows_short


@contextmanager
def replaced_forward(module: nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
    module.forward = forward
    try:
        yield
    finally:
        del module.forward


class _Sparing:
    """A subclass picks the tokens that a module runs on, and spreads its output over all.

    States have the shape (texts, tokens, width), or the same with the first two flattened.
    """

    def __init__(self, count: int) -> None:
        self._count = count
        self._picked = WeakIdKeyDictionary()  # by the whole tensor, for as long as that lives

    def of(
        self, forward: Callable[..., Tensor], is_handed_on: bool = False
    ) -> Callable[..., Tensor]:
        """An output that is only handed on to other spared modules is not spread. NaN stands in."""

        def spared(states: Tensor, *others: Any, **options: Any) -> Tensor:
            inputs, options = tree_map_only(Tensor, self._few, ((states, *others), options))
            output = forward(*inputs, **options)
            if is_handed_on:
                whole = output.new_full((), torch.nan).expand(*states.shape[:-1], output.shape[-1])
            else:
                tokens = states.shape[:-1].numel() // self._count
                whole = _shaped_like(states, self._spread(output.flatten(0, -2), tokens))
            self._picked[whole] = output, whole._version
            return whole

        return spared

    def _few(self, states: Tensor) -> Tensor:
        few, version = self._picked.get(states, (None, -1))
        if few is None or version != states._version:  # the model may have changed it in place
            few = _shaped_like(states, self._pick(self._by_text(states)))
            self._picked[states] = few, states._version
        return few

    def _by_text(self, states: Tensor) -> Tensor:
        return states.unflatten(0, (self._count, -1)) if states.ndim == 2 else states

    def _pick(self, states: Tensor) -> Tensor:
        raise NotImplementedError

    def _spread(self, rows: Tensor, tokens: int) -> Tensor:
        raise NotImplementedError


def _shaped_like(states: Tensor, by_text: Tensor) -> Tensor:
    return by_text.flatten(0, 1) if states.ndim == 2 else by_text


class Sharing(_Sparing):
    """Leaves out the padding, and in a decoder runs once what several texts begin with alike."""

    def __init__(self, batch: Batch) -> None:
        super().__init__(len(batch))
        assert batch.lengths is not None
        places = real_rows(batch.lengths)
        kinds = places if batch.beginnings is None else batch.beginnings
        _, firsts, own = np.unique(kinds, return_index=True, return_inverse=True)
        copies = np.zeros(len(batch) * batch.lengths.max(), np.int64)
        copies[places] = own
        rows = np.pad(places[firsts], (0, rows_short(len(firsts))))
        self._rows, self._copies = (to_device_of(each, batch.values) for each in (rows, copies))

    def _pick(self, states: Tensor) -> Tensor:
        return states.flatten(0, 1).index_select(0, self._rows)[None]

    def _spread(self, rows: Tensor, tokens: int) -> Tensor:
        return rows.index_select(0, self._copies).unflatten(0, (-1, tokens))


class Narrowing(_Sparing):
    """After the last attention, the token that is read stands in for every token."""

    def __init__(self, position: str | None, count: int, attention_mask: Tensor | None) -> None:
        super().__init__(count)
        self._last = None
        if position == "last":
            self._last = -1 if attention_mask is None else attention_mask.sum(1) - 1

    def poisoning(self, forward: Callable[..., Tensor]) -> Callable[..., Tensor]:
        """With NaN at every other token, before and after. It spreads even through zero weights,
        so an embedding that stays finite shows that no weights could make those tokens matter."""

        def poison(states: Tensor) -> Tensor:
            places = torch.arange(self._by_text(states).shape[1]).expand(self._count, -1)[..., None]
            return states.where(_shaped_like(states, places == self._pick(places)), torch.nan)

        return lambda *inputs, **options: poison(
            forward(
                *tree_map_only(Tensor, poison, inputs), **tree_map_only(Tensor, poison, options)
            )
        )

    def _pick(self, states: Tensor) -> Tensor:
        if self._last is None:
            return states[:, :1]
        return states[torch.arange(self._count, device=states.device), self._last][:, None]

    def _spread(self, rows: Tensor, tokens: int) -> Tensor:
        return rows[:, None].expand(-1, tokens, -1)
