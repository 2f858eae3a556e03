"""Any stock model, run from or up to one of its stages by way of hooks.

The model's own forward pass always runs, so its masks, positions and glue are its own. To start at
a stage, the stages before it are stubbed out and its input is replaced. Whether that gives the
plain result is checked for each stage by survey.py, when the model is prepared.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from masksweep.core.errors import MasksweepError
from masksweep.masks.matrices import maskable
from masksweep.models.attention import attention_for
from masksweep.models.batch import Batch, real_rows, to_device_of
from masksweep.models.convolution import FASTER, convolve
from masksweep.models.encoder import Encoder, Items, Weights
from masksweep.models.folding import Folding
from masksweep.models.linear import fast_linear
from masksweep.models.sparing import Narrowing, Sharing, replaced_forward

# A call costs as much as this many tokens for its weights' gradients, and this many weights times
# tokens for each stage's Python.
_CALL_TOKENS, _CALL_WORK = 50, 3e7
_PADDING_COST = 0.1  # beside a real token's, where most modules leave it out


class _Reached(Exception):
    """Carries a stage's input out of the forward pass."""


class Staged(Encoder):
    """A subclass sets `network`, and gives `encode` and `call`."""

    network: Any

    def call(self, inputs: Tensor, attention_mask: Tensor | None) -> Tensor:
        """The stock forward pass, on images or on padded tokens and which of them are real."""
        raise NotImplementedError

    @property
    def stages(self) -> list[list[nn.Module]]:
        return [[self.network.get_submodule(n) for n in s["covers"]] for s in self._survey]

    @property
    def stage_names(self) -> list[str]:
        return [stage["covers"][0] for stage in self._survey]

    @property
    def _survey(self) -> list[dict[str, Any]]:
        return self.blueprint["survey"]

    @property
    def shortcuts(self) -> dict[str, Any]:
        """Those that shortcuts.py found this model to allow. They change no result."""
        return self.blueprint.get("shortcuts", {})

    def maskable(self, start: int = 0) -> Weights:
        loose = {
            f"network.{name}" for stage in self._survey[start:] for name in stage.get("loose", ())
        }
        everything = maskable(self) if loose else {}
        return super().maskable(start) | {n: w for n, w in everything.items() if n in loose}

    @property
    def read_position(self) -> str | None:
        """Either "first" or "last", where the embedding is the final state of that one token."""
        return None

    @cached_property
    def _spare_tokens(self) -> float:
        weights = max(sum(w.numel() for w in self.maskable().values()), 1)
        spare = _CALL_TOKENS + _CALL_WORK * len(self._survey) / weights
        return spare / _PADDING_COST if self.shortcuts.get("each_token") else spare

    def splits_at(self, stage: int) -> bool:
        return self._survey[stage]["splits"]

    def forward(self, items: Items) -> Tensor:
        batch = self.encode(items).to(self.device)
        parts = _of_like_length(batch, 0 if self.blueprint.get("unpadded") else np.inf)
        return torch.cat([self._call(*self._padded(part), len(part)) for part in parts])

    def run(self, batch: Batch, start: int = 0, stop: int | None = None) -> Batch:
        if start == stop:
            return batch
        values = torch.cat(
            [
                self._run(part, start, stop)
                for part in _of_like_length(
                    batch, 0 if self.blueprint.get("unpadded") else self._spare_tokens
                )
            ]
        )
        return Batch(values) if stop is None else replace(batch, values=values)

    def _run(self, batch: Batch, start: int, stop: int | None) -> Tensor:
        inputs, attention_mask = self._padded(batch)
        with fast_linear(), ExitStack() as stack:
            if attention_mask is not None:
                stack.enter_context(attention_for(attention_mask.shape[1]))
            if start:
                for stage, module in zip(
                    self._survey[:start], self._modules_of_stages, strict=False
                ):
                    stack.enter_context(_stubbed(module, stage))
                states = inputs
                stack.enter_context(_on_input(self._modules_of_stages[start], lambda _: states))
                blank = (
                    self.blueprint["image_shape"]
                    if attention_mask is None
                    else attention_mask.shape[1:]
                )
                count = 1 if self.shortcuts.get("one_blank") else len(batch)
                kind = torch.uint8 if attention_mask is None else torch.long
                inputs = torch.zeros(count, *blank, dtype=kind, device=states.device)
            if stop is not None:
                stack.enter_context(_on_input(self._modules_of_stages[stop], _leave))
            for module, forward in self._faster_forwards(batch, attention_mask):
                stack.enter_context(replaced_forward(module, forward))
            try:
                return self._call(inputs, attention_mask, len(batch))
            except _Reached as reached:
                [states] = reached.args
        if batch.lengths is None:
            return states
        return states.flatten(0, 1).index_select(0, to_device_of(real_rows(batch.lengths), states))

    def _faster_forwards(
        self, batch: Batch, attention_mask: Tensor | None
    ) -> Iterator[tuple[nn.Module, Callable[..., Any]]]:
        """Each module that has a faster forward pass for this batch, with that pass."""
        find, shortcuts = self.network.get_submodule, self.shortcuts
        narrowing = Narrowing(self.read_position, len(batch), attention_mask)
        spared: dict[str, Any] = dict.fromkeys(shortcuts.get("one_token", ()), narrowing)
        if batch.lengths is not None and batch.values.is_cpu:  # a GPU waits for calls, not tokens
            spared |= dict.fromkeys(shortcuts.get("each_token", ()), Sharing(batch))
        handed_on = set(shortcuts.get("handed_on", ()))
        for name, sparing in spared.items():
            yield (module := find(name)), sparing.of(module.forward, name in handed_on)
        if projections := shortcuts.get("folded"):
            holder = find(projections[0].rpartition(".")[0])
            yield holder, Folding(list(map(find, projections))).of(holder.forward)
        for layer, norm in (map(find, pair) for pair in shortcuts.get("normed", ())):
            if "forward" not in vars(layer):  # it may be a stage that is stubbed out
                yield layer, partial(convolve, layer, norm=norm)
            yield norm, lambda input: input
        for module in self.network.modules() if attention_mask is None else ():
            if type(module) in FASTER and "forward" not in vars(module):
                yield module, partial(FASTER[type(module)], module)

    @property
    def _modules_of_stages(self) -> list[nn.Module]:
        return [self.network.get_submodule(name) for name in self.stage_names]

    @staticmethod
    def _padded(batch: Batch) -> tuple[Tensor, Tensor | None]:
        padded = batch.padded()
        return padded.values, padded.attention_mask

    def _call(self, inputs: Tensor, attention_mask: Tensor | None, count: int) -> Tensor:
        # torch's own transformer has a fused path that would pass hooks by.
        was_enabled = torch.backends.mha.get_fastpath_enabled()
        torch.backends.mha.set_fastpath_enabled(False)
        try:
            embeddings = self.call(inputs, attention_mask)
        finally:
            torch.backends.mha.set_fastpath_enabled(was_enabled)
        if not isinstance(embeddings, Tensor) or embeddings.shape[:-1] != (count,):
            got = tuple(embeddings.shape) if isinstance(embeddings, Tensor) else type(embeddings)
            raise MasksweepError(f"A model must return a tensor (items, width). It gave {got}.")
        return embeddings


def _of_like_length(batch: Batch, spare: float) -> Iterator[Batch]:
    """Texts run together until their padding comes to `spare` tokens, the cost of another call."""
    if batch.lengths is None:
        yield batch
        return
    lengths, first, row = batch.lengths, 0, 0
    for end in [*np.flatnonzero(np.diff(lengths)) + 1, len(lengths)]:
        part = lengths[first:end]
        if end == len(lengths) or np.abs(lengths[end] - part).sum() > spare:
            own = slice(row, row + part.sum())
            beginnings = None if batch.beginnings is None else batch.beginnings[own]
            yield Batch(batch.values[own], part, beginnings=beginnings)
            first, row = end, row + part.sum()


def _leave(states: Tensor) -> Tensor:
    raise _Reached(states)


def _on_input(module: nn.Module, change: Callable[[Tensor], Tensor]) -> Any:
    return module.register_forward_pre_hook(lambda _, inputs: (change(inputs[0]), *inputs[1:]))


def _stubbed(module: nn.Module, stage: dict[str, Any]) -> AbstractContextManager:
    def stub(states: Tensor, *_: Any, **__: Any) -> Any:
        if stage["shape"] is not None:
            states = torch.zeros(len(states), *stage["shape"], device=states.device)
        return (states, *[None] * (stage["tuple"] - 1)) if stage["tuple"] else states

    return replaced_forward(module, stub)
