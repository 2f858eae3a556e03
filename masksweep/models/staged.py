"""Any stock model, run from or up to one of its stages by way of hooks.

The model's own forward pass always runs, so its masks, positions and glue are its own. To start at
a stage, the stages before it are stubbed out and its input is replaced. Whether that gives the
plain result is checked for each stage when the model is prepared.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from masksweep.core.errors import MasksweepError, suggestion
from masksweep.masks.units import maskable
from masksweep.models.batch import Batch, to_device_of
from masksweep.models.encoder import Blueprint, Encoder, Items
from masksweep.models.linear import FastLinear

_MOST_PADDING = 1.4  # texts run together while the longest is at most this times the shortest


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

    def splits_at(self, stage: int) -> bool:
        return self._survey[stage]["splits"]

    def forward(self, items: Items) -> Tensor:
        return self._call(*self._padded(self.encode(items).to(self.device)))

    def run(self, batch: Batch, start: int = 0, stop: int | None = None) -> Batch:
        if start == stop:
            return batch
        values = torch.cat([self._run(part, start, stop) for part in _of_like_length(batch)])
        return Batch(values) if stop is None else replace(batch, values=values)

    def _run(self, batch: Batch, start: int, stop: int | None) -> Tensor:
        inputs, attention_mask = self._padded(batch)
        with FastLinear(), ExitStack() as stack:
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
                kind = torch.uint8 if attention_mask is None else torch.long
                inputs = torch.zeros(len(batch), *blank, dtype=kind, device=states.device)
            if stop is not None:
                stack.enter_context(_on_input(self._modules_of_stages[stop], _leave))
            try:
                return self._call(inputs, attention_mask)
            except _Reached as reached:
                [states] = reached.args
        if batch.lengths is None:
            return states
        rows = np.flatnonzero(np.arange(batch.lengths.max()) < batch.lengths[:, None])
        return states.flatten(0, 1).index_select(0, to_device_of(rows, states))

    @property
    def _modules_of_stages(self) -> list[nn.Module]:
        return [self.network.get_submodule(name) for name in self.stage_names]

    @staticmethod
    def _padded(batch: Batch) -> tuple[Tensor, Tensor | None]:
        padded = batch.padded()
        return padded.values, padded.attention_mask

    def _call(self, inputs: Tensor, attention_mask: Tensor | None) -> Tensor:
        # torch's own transformer has a fused path that would pass hooks by.
        was_enabled = torch.backends.mha.get_fastpath_enabled()
        torch.backends.mha.set_fastpath_enabled(False)
        try:
            embeddings = self.call(inputs, attention_mask)
        finally:
            torch.backends.mha.set_fastpath_enabled(was_enabled)
        if not isinstance(embeddings, Tensor) or embeddings.shape[:-1] != (len(inputs),):
            got = tuple(embeddings.shape) if isinstance(embeddings, Tensor) else type(embeddings)
            raise MasksweepError(f"A model must return a tensor (items, width). It gave {got}.")
        return embeddings

    @torch.no_grad()
    def survey(self, names: Sequence[str], sample: Items) -> Blueprint:
        """Find the stages, what each covers, and which can be started from."""
        known = dict(self.network.named_modules())
        for name in set(names) - known.keys():
            raise MasksweepError(f"The model has no stage {name!r}. {suggestion(name, known)}")
        names = names or _default_stages(self.network)
        batch = self.encode(sample)
        self.blueprint["image_shape"] = list(batch.values.shape[1:])
        self.blueprint["survey"] = self._trace(names, sample)
        expected = torch.cat([self(sample[item : item + 1]) for item in range(len(sample))])
        for number, stage in enumerate(self._survey):
            try:
                # Taken in another order, as training will, so that a wrong axis shows.
                order = np.roll(np.arange(len(batch)), 1)[:-1]
                states = self.run(batch, 0, number).take(order)
                error = (self.run(states, number).values - expected[order]).norm()
                stage["splits"] = bool(error <= 1e-4 * expected.norm())
            except Exception:  # whatever a stub upsets, that start runs the whole model instead
                stage["splits"] = False
        if not self._survey[0]["splits"]:
            raise MasksweepError(
                "The model's embedding of an item depends on the other items in its batch, or on "
                "chance. It must ignore padding, and give the same result each time."
            )
        return self.blueprint

    def _trace(self, names: Sequence[str], sample: Items) -> list[dict[str, Any]]:
        """Layers outside every stage join the stage that ran before them, as a head does."""
        stages: list[dict[str, Any]] = []
        inside = {part for name in names for part in self.network.get_submodule(name).modules()}

        def note(name: str, module: nn.Module, inputs: tuple, output: Any) -> None:
            if any(name in stage["covers"] for stage in stages):
                return
            if name not in names:
                for stage in stages[-1:]:
                    stage["covers"].append(name)
                return
            first = output[0] if isinstance(output, tuple) else output
            passes = bool(inputs) and inputs[0].shape == first.shape
            size = len(output) if isinstance(output, tuple) else 0
            stages.append(
                {"covers": [name], "shape": None if passes else first.shape[1:], "tuple": size}
            )

        with ExitStack() as stack:
            for name, module in self.network.named_modules():
                is_layer = any("." not in weight for weight in maskable(module))
                if name in names or (is_layer and module not in inside):
                    hook = module.register_forward_hook(lambda *call, name=name: note(name, *call))
                    stack.enter_context(hook)
            self(sample)
        if (ran := [stage["covers"][0] for stage in stages]) != list(names):
            raise MasksweepError(
                f"The stages {list(names)} must each run, in that order, and none may lie inside "
                f"another. These ran: {ran}. Name them under `stages`."
            )
        return stages


def _default_stages(network: nn.Module) -> list[str]:
    """The children of the innermost module that holds nearly all the weights, or of a list."""
    module, prefix = network, ""
    while True:
        sizes = {
            name: size
            for name, child in module.named_children()
            if "embed" not in name and (size := sum(w.numel() for w in maskable(child).values()))
        }
        if not sizes:
            raise MasksweepError("The model has no stages with weights to mask. Name `stages`.")
        largest = max(sizes, key=sizes.__getitem__)
        child = module.get_submodule(largest)
        is_list = prefix and isinstance(module, nn.ModuleList | nn.Sequential)
        holds_all = sizes[largest] > 0.9 * sum(sizes.values()) or isinstance(child, nn.ModuleList)
        if is_list or not holds_all or not any(child.children()):
            return [prefix + name for name in sizes]
        module, prefix = child, f"{prefix}{largest}."


def _of_like_length(batch: Batch) -> Iterator[Batch]:
    if batch.lengths is None:
        yield batch
        return
    first = row = 0
    for end, length in enumerate([*batch.lengths, np.inf]):
        if length > _MOST_PADDING * batch.lengths[first]:
            lengths = batch.lengths[first:end]
            yield Batch(batch.values[row : row + lengths.sum()], lengths)
            first, row = end, row + lengths.sum()


def _leave(states: Tensor) -> Tensor:
    raise _Reached(states)


def _on_input(module: nn.Module, change: Callable[[Tensor], Tensor]) -> Any:
    return module.register_forward_pre_hook(lambda _, inputs: (change(inputs[0]), *inputs[1:]))


@contextmanager
def _stubbed(module: nn.Module, stage: dict[str, Any]) -> Iterator[None]:
    def stub(states: Tensor, *_: Any, **__: Any) -> Any:
        if stage["shape"] is not None:
            states = torch.zeros(len(states), *stage["shape"], device=states.device)
        return (states, *[None] * (stage["tuple"] - 1)) if stage["tuple"] else states

    module.forward = stub
    try:
        yield
    finally:
        del module.forward
