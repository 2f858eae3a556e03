"""After a model's last attention, only the token that is read matters, whatever the family."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only


@contextmanager
def replaced_forward(module: nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
    module.forward = forward
    try:
        yield
    finally:
        del module.forward


class Narrowing:
    """Runs modules on that token alone, and lets its output stand in for every token's."""

    def __init__(self, position: str | None, count: int, attention_mask: Tensor | None) -> None:
        self._count, self._last = count, None
        if position == "last":
            self._last = -1 if attention_mask is None else attention_mask.sum(1) - 1
        self._narrow: dict[int, tuple[Tensor, Tensor]] = {}  # by the id of what stands in for it

    def of(self, forward: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def narrowed(states: Tensor, *others: Any, **options: Any) -> Tensor:
            inputs, options = tree_map_only(Tensor, self._pick, ((states, *others), options))
            output = forward(*inputs, **options)
            whole = output.expand(-1, states.shape[1], -1)
            self._narrow[id(whole)] = whole, output
            return whole

        return narrowed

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
        if id(states) in self._narrow:
            return self._narrow[id(states)][1]
        if self._last is None:
            return states[:, :1]
        return states[torch.arange(self._count, device=states.device), self._last][:, None]
