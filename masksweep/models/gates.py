"""Gates on a stock transformer's heads, MLP blocks, neurons or weights, applied by hooks.

A gate of 1 leaves its unit alone, and one of 0 puts a replacement in the place of its output.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from masksweep.core.errors import MasksweepError
from masksweep.masks.matrices import is_linear, is_transposed, maskable
from masksweep.masks.units import heads_of


@dataclass(frozen=True)
class Site:
    """Some units: equal slices of a linear layer's input or output, or its weights."""

    name: str  # as in MIB: a3, or m3
    layer: nn.Module
    place: str  # "input", "output" or "weight"
    width: int
    units: int

    def unit_names(self) -> list[str]:
        letter = "h" if self.name.startswith("a") else "n"
        return (
            [self.name]
            if self.place != "input"
            else [f"{self.name}.{letter}{n}" for n in range(self.units)]
        )


class Gates:
    def __init__(self, network: Any, unit: str) -> None:
        self.sites = [
            site
            for number, block in enumerate(_blocks(network))
            for site in _sites(block, number, unit)
        ]
        self.sizes = [site.units for site in self.sites]
        self.count = sum(self.sizes)

    @contextmanager
    def applied(self, gates: Tensor, replacements: Tensor | None) -> Iterator[None]:
        """`replacements` broadcast against what `record` gives. None stands for zeros."""
        widths = [site.width for site in self.sites]
        values = [None] * len(widths) if replacements is None else replacements.split(widths, -1)
        with ExitStack() as stack:
            for site, gate, value in zip(self.sites, gates.split(self.sizes), values, strict=True):
                if site.place == "weight":
                    stack.enter_context(_scaled(site.layer, gate))
                else:
                    spread = gate[:, None].expand(-1, site.width // site.units).flatten()
                    stack.enter_context(_hooked(site, lambda x, g=spread, v=value: _blend(x, g, v)))
            yield

    def record(self, run: Callable[[], Any]) -> Tensor:
        """The activations at every site during a run, of shape (sequences, tokens, all widths)."""
        found: dict[Site, Tensor] = {}

        def note(site: Site, states: Tensor) -> Tensor:
            if site in found:
                raise MasksweepError(
                    "The model runs one layer several times, as ALBERT does, so its units cannot "
                    "be told apart. Choose one whose layers have their own weights."
                )
            return found.setdefault(site, states)

        with ExitStack() as stack:
            for site in self.sites:
                stack.enter_context(_hooked(site, partial(note, site)))
            run()
        leading = next(iter(found.values())).shape[:-1]
        return torch.cat([found[site].float().view(*leading, -1) for site in self.sites], -1)


def _blend(states: Tensor, gate: Tensor, replacement: Tensor | None) -> Tensor:
    gate = gate.to(states.dtype)
    if replacement is None:
        return states * gate
    replacement = replacement.to(states.dtype)
    # Some models flatten their tokens on the way through an MLP.
    return torch.lerp(replacement.flatten(0, 1) if states.ndim == 2 else replacement, states, gate)


def _hooked(site: Site, change: Callable[..., Tensor]) -> Any:
    if site.place == "input":
        return site.layer.register_forward_pre_hook(lambda _, inputs: (change(inputs[0]),))
    return site.layer.register_forward_hook(lambda _, inputs, output: change(output))


@contextmanager
def _scaled(layer: Any, gate: Tensor) -> Iterator[None]:
    weight = layer._parameters["weight"]
    layer._parameters["weight"] = weight * gate.view_as(weight).to(weight.dtype)
    try:
        yield
    finally:
        layer._parameters["weight"] = weight


def _blocks(network: nn.Module) -> nn.ModuleList:
    lists = [
        part for part in network.modules() if isinstance(part, nn.ModuleList) and maskable(part)
    ]
    if not lists:
        raise MasksweepError("The model has no list of layers, so it is not a transformer.")
    return max(lists, key=lambda part: sum(weight.numel() for weight in maskable(part).values()))


def _sites(block: nn.Module, number: int, unit: str) -> Iterator[Site]:
    layers = {
        name: part
        for name, part in block.named_modules()
        if is_linear(part) and hasattr(part, "weight")
    }
    shapes = {
        name: tuple(part.weight.shape[:: 1 if is_transposed(part) else -1])
        for name, part in layers.items()
    }
    mixers = [name for name in layers if heads_of(block, name)]
    inner = [name for name in layers if "att" not in name.lower()]
    # An MLP's last layer is the one that comes back to the model's width.
    last = [n for n in inner if mixers and shapes[n][0] != shapes[n][-1] == shapes[mixers[0]][-1]]
    if len(mixers) != 1 or len(last) != 1 or len(layers) != len(maskable(block)):
        raise MasksweepError(
            f"Layer {number} of the model is not one attention and one MLP, so its units cannot be "
            "told apart. Choose a plain transformer, such as GPT-2, Llama, Pythia, BERT or ViT."
        )
    [mixer], [down] = mixers, last
    if unit == "weight":
        for name, layer in layers.items():
            yield Site(f"{number}.{name}", layer, "weight", 0, layer.weight.numel())
    elif unit == "neuron":
        yield Site(f"m{number}", layers[down], "input", shapes[down][0], shapes[down][0])
    else:
        yield Site(
            f"a{number}", layers[mixer], "input", shapes[mixer][0], heads_of(block, mixer) or 1
        )
        if unit == "head_and_mlp":
            yield Site(f"m{number}", layers[down], "output", shapes[down][1], 1)
