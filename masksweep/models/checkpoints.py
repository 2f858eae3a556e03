"""Reading a state dict as training code saves it. No code in the file is ever run."""

import argparse
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from masksweep.core.errors import MasksweepError
from masksweep.models.encoder import Encoder, Weights

# Where a file holds a model twice, as with a moving average, these name the one that was trained.
_USUAL_PLACES = ("state_dict.", "model_state_dict.", "model.")
_OLD_BUFFERS = ("position_ids", "token_type_ids", "attn.bias", "masked_bias", "inv_freq")


def load_checkpoint(encoder: Encoder, file: Path) -> None:
    """The weights may lie in dictionaries and under prefixes, beside heads that are not used."""
    stored = dict(_tensors(_read(file)))
    # The file is of the stock model, or of the whole encoder, as `results.subnetwork` gives it.
    has_only_network = all(name.startswith("network.") for name in encoder.state_dict())
    target = encoder.get_submodule("network") if has_only_network else encoder
    wanted = target.state_dict(keep_vars=True)
    prefix = _prefix(stored, wanted, file)
    found = {k.removeprefix(prefix): v for k, v in stored.items() if k.startswith(prefix)}
    by_tensor = {id(tensor): found[name] for name, tensor in wanted.items() if name in found}
    # safetensors keeps one name of tied weights.
    state = {n: found.get(n, by_tensor[id(t)]) for n, t in wanted.items() if id(t) in by_tensor}
    parts = {name.partition(".")[0] for name in wanted}
    unused = tuple(f"{name}." for name in getattr(encoder, "dropped", ()))
    # A further weight inside the model's own parts means another architecture, or an adapter.
    state |= {
        name: value
        for name, value in found.items()
        if name.partition(".")[0] in parts
        and not name.startswith(unused)
        and (name in wanted or not name.endswith(_OLD_BUFFERS))
    }
    try:
        target.load_state_dict(state)
    except RuntimeError as error:
        cause = " ".join(str(error).split())[:400]
        raise MasksweepError(f"{file} does not fit the model. {cause}") from None


def are_alike(first: Tensor, second: Tensor) -> bool:
    """Whether two `sketch`es are of one network, which may have been saved in half precision."""
    return torch.allclose(first, second, rtol=2**-7, atol=1e-7)


def sketch(weights: Weights) -> Tensor:
    """Some values from all over each tensor."""
    flat = (
        weights[name].flatten() for name in sorted(weights) if weights[name].is_floating_point()
    )
    return torch.cat([values[:: len(values) // 4099 + 1].float() for values in flat])


def _read(file: Path) -> Any:
    try:
        if file.suffix == ".safetensors":
            return safetensors.torch.load_file(file)
        with torch.serialization.safe_globals([argparse.Namespace]):
            return torch.load(file, map_location="cpu", weights_only=True)
    except Exception:  # a damaged archive raises many unrelated kinds
        raise MasksweepError(
            f"{file} is damaged, or is not a plain state dict, and no code in it will be run. Save "
            "it with torch.save(model.state_dict(), path) or with safetensors."
        ) from None


def _tensors(content: Any, place: str = "") -> Iterator[tuple[str, Tensor]]:
    for key, value in content.items() if isinstance(content, Mapping) else ():
        if isinstance(value, Tensor):
            yield f"{place}{key}".replace("_orig_mod.", ""), value  # torch.compile's wrapper
        else:
            yield from _tensors(value, f"{place}{key}.")


def _prefix(stored: Weights, wanted: Weights, file: Path) -> str:
    """The one under which most of the wanted names lie."""
    prefixes = {
        key[:end] for key in stored for end in range(len(key)) if not end or key[end - 1] == "."
    }
    counts = {p: sum(p + name in stored for name in wanted) for p in prefixes} or {"": 0}
    best = sorted(p for p, count in counts.items() if count == max(counts.values()))
    if counts[best[0]] < len(wanted):
        return best[0]  # loading then names what is missing
    usual = [p for p in best if not p or (p.startswith(_USUAL_PLACES) and "ema" not in p)]
    if len(best) > 1 and len(usual) != 1:
        raise MasksweepError(
            f"{file} holds the model several times, under {', '.join(map(repr, best))}. Save the "
            "one that you mean in a file of its own."
        )
    return (usual or best)[0]
