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


@contextmanager
def replaced_forward(module: nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
    module.forward = forward
    try:
        yield
    finally:
        del module.forward


class _Sparing:
    """A subclass picks the tokens that a module runs on, and spreads its output over all."""

    def __init__(self) -> None:
        self._picked = WeakIdKeyDictionary()  # by the whole tensor, for as long as that lives

    def of(self, forward: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def spared(states: Tensor, *others: Any, **options: Any) -> Tensor:
            inputs, options = tree_map_only(Tensor, self._few, ((states, *others), options))
            output = forward(*inputs, **options)
            whole = self._spread(output, states.shape[1])
            self._picked[whole] = output, whole._version
            return whole

        return spared

    def _few(self, states: Tensor) -> Tensor:
        few, version = self._picked.get(states, (None, -1))
        if few is None or version != states._version:  # the model may have changed it in place
            self._picked[states] = (few := self._pick(states)), states._version
        return few

    def _pick(self, states: Tensor) -> Tensor:
        raise NotImplementedError

    def _spread(self, output: Tensor, tokens: int) -> Tensor:
        raise NotImplementedError


class Sharing(_Sparing):
    """Leaves out the padding, and in a decoder runs once what several texts begin with alike."""

    def __init__(self, batch: Batch) -> None:
        super().__init__()
        assert batch.lengths is not None
        places = real_rows(batch.lengths)
        kinds = places if batch.beginnings is None else batch.beginnings
        _, firsts, own = np.unique(kinds, return_index=True, return_inverse=True)
        copies = np.zeros(len(batch) * batch.lengths.max(), np.int64)
        copies[places] = own
        self._rows, self._copies = (
            to_device_of(each, batch.values) for each in (places[firsts], copies)
        )

    def _pick(self, states: Tensor) -> Tensor:
        return states.flatten(0, 1).index_select(0, self._rows)[None]

    def _spread(self, output: Tensor, tokens: int) -> Tensor:
        return output.squeeze(0).index_select(0, self._copies).unflatten(0, (-1, tokens))


class Narrowing(_Sparing):
    """After the last attention, the token that is read stands in for every token."""

    def __init__(self, position: str | None, count: int, attention_mask: Tensor | None) -> None:
        super().__init__()
        self._count, self._last = count, None
        if position == "last":
            self._last = -1 if attention_mask is None else attention_mask.sum(1) - 1

    def poisoning(self, forward: Callable[..., Tensor]) -> Callable[..., Tensor]:
        """With NaN at every other token, before and after. It spreads even through zero weights,
        so an embedding that stays finite shows that no weights could make those tokens matter."""

        def poison(states: Tensor) -> Tensor:
            places = torch.arange(states.shape[1]).expand(self._count, -1)[..., None]
            return states.where(places == self._pick(places), torch.nan)

        return lambda *inputs, **options: poison(
            forward(
                *tree_map_only(Tensor, poison, inputs), **tree_map_only(Tensor, poison, options)
            )
        )

    def _pick(self, states: Tensor) -> Tensor:
        if self._last is None:
            return states[:, :1]
        return states[torch.arange(self._count, device=states.device), self._last][:, None]

    def _spread(self, output: Tensor, tokens: int) -> Tensor:
        return output.expand(-1, tokens, -1)
