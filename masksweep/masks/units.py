"""Which of a matrix's weights share a score."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from masksweep.core.errors import MasksweepError, look_up
from masksweep.masks.matrices import is_linear, is_transposed

# The layer that mixes an attention's heads, and where its parent keeps their number.
_ATTENTION_OUTPUTS = (
    "output.dense",
    "out_proj",
    "o_proj",
    "out_lin",
    "c_proj",
    "o",
    "dense",
    "proj",
    "Wo",
)
_QUERY_KEY_OR_VALUE = re.compile(r"\.(query|key|value|[qkv])(_proj|_lin)?\.weight$")
_HEAD_COUNTS = ("num_attention_heads", "num_heads", "n_heads", "config.num_attention_heads")


@dataclass(frozen=True)
class Units:
    """A weight cut into `count` equal slices along `axis`. With no axis, each value is a unit."""

    axis: int | None = None
    count: int = 0

    def grouped(self, weight: Tensor) -> Tensor:
        """A view of the weight that a tensor of scores broadcasts against."""
        return weight if self.axis is None else weight.unflatten(self.axis, (self.count, -1))

    def shape(self, weight: Tensor) -> torch.Size:
        """The shape of the weight's scores."""
        if self.axis is None:
            return weight.shape
        return torch.Size(self.count if i == self.axis else 1 for i in range(weight.ndim + 1))

    def total(self, values: Tensor) -> Tensor:
        """Each unit's sum of values that are shaped like the weight."""
        return self.grouped(values).sum_to_size(self.shape(values))

    def spread(self, by_unit: Tensor, weight: Tensor) -> Tensor:
        return by_unit.expand_as(self.grouped(weight)).reshape(weight.shape)


def units_of(root: nn.Module, names: Iterable[str], unit: str) -> dict[str, Units]:
    """How each weight is cut. For heads, that leaves only each attention's output matrix: its
    slice for a head carries all that the head does, biases included."""
    units = {}
    for name in names:
        path, weight = name.rpartition(".")[0], root.get_parameter(name)
        layer = root.get_submodule(path)
        outputs = int(is_transposed(layer))
        if unit == "weight":
            units[name] = Units()
        elif unit == "neuron":
            if not (is_linear(layer) or isinstance(layer, nn.RNNBase | nn.RNNCellBase)):
                raise MasksweepError(
                    f"No axis of {name} is known to hold neurons. Use the unit `weight`."
                )
            units[name] = Units(outputs, weight.shape[outputs])
        elif unit != "head":
            raise MasksweepError(f"Unknown unit {unit!r}. Choose weight, neuron or head.")
        elif (heads := heads_of(root, path)) and weight.shape[1 - outputs] % heads == 0:
            units[name] = Units(1 - outputs, heads)
    if not units:
        what = "attention heads" if unit == "head" else "weight matrices"
        raise MasksweepError(f"The model has no {what} to mask there. Change the unit or start.")
    return units


def heads_of(root: nn.Module, path: str) -> int | None:
    """How many heads this layer mixes, if it is an attention's output."""
    ending = next((e for e in _ATTENTION_OUTPUTS if f".{path}".endswith(f".{e}")), None)
    if ending is None:
        return None
    attention = root.get_submodule(path.removesuffix(ending).rstrip("."))
    if not re.search("Attention|Attn", type(attention).__name__):
        return None
    for module in attention.modules():
        for attribute in _HEAD_COUNTS:
            found: object = module
            for part in attribute.split("."):
                found = getattr(found, part, None)
            if isinstance(found, int):
                return found
    return None


def kept_by(root: nn.Module, mask: Mapping[str, np.ndarray], unit: str) -> Iterator[dict[str, Any]]:
    """For each masked matrix and each of its heads or neurons, how many weights are kept."""
    look_up("unit", unit, {"head": None, "neuron": None})
    cuts = units_of(root, mask, unit)
    for output, heads in list(cuts.items()) if unit == "head" else ():
        # A head also has its rows of the query, key and value matrices, where those are apart.
        attention = output.rsplit(".", 2)[0].removesuffix(".output")
        width = mask[output].shape[heads.axis or 0] // heads.count
        for name in mask:
            if name.startswith(f"{attention}.") and _QUERY_KEY_OR_VALUE.search(name):
                cuts[name] = Units(0, len(mask[name]) // width)
    for name in (name for name in mask if name in cuts):
        counts = cuts[name].total(torch.from_numpy(mask[name])).flatten().tolist()
        size = mask[name].size // len(counts)
        for number, count in enumerate(counts):
            yield {
                "tensor": name,
                unit: number,
                "kept_weights": count,
                "weights": size,
                "kept_share": count / size,
            }
