"""A module's weight matrices, and giving each a plain parameter of its own."""

import copy
import re
from collections.abc import Iterable

from torch import Tensor, nn
from torch.nn.utils import parametrize, prune
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.MultiheadAttention)
_TRANSPOSED_LAYERS = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
_TABLES_AND_NORMS = (
    nn.Embedding,
    nn.EmbeddingBag,
    nn.LayerNorm,
    nn.RMSNorm,
    parametrize.ParametrizationList,
)
_NO_MATRIX = re.compile(r"bias|embed|position|(^|_)pos(_|$)|token")
_RECOMPUTING_HOOKS = (prune.BasePruningMethod, WeightNorm, SpectralNorm)


def is_transposed(layer: nn.Module) -> bool:
    """Such a layer has its outputs along the second axis. Conv1D is GPT-2's linear layer."""
    return isinstance(layer, _TRANSPOSED_LAYERS) or type(layer).__name__ == "Conv1D"


def is_linear(layer: nn.Module) -> bool:
    """Whether it is one of the stock linear or convolution layers."""
    return isinstance(layer, _LAYERS) or is_transposed(layer)


def matrices_of(layer: nn.Module) -> dict[str, Tensor]:
    """Its own, without its children's: those of experts and recurrent layers too."""
    if isinstance(layer, _TABLES_AND_NORMS):
        return {}
    own: dict[str, Tensor] = dict(layer.named_parameters(recurse=False))
    own |= {name: getattr(layer, name) for name in getattr(layer, "parametrizations", ())}
    if is_linear(layer):
        return {name: w for name, w in own.items() if w.ndim > 1 and "bias" not in name}
    return {
        name: w for name, w in own.items() if w.squeeze().ndim > 1 and not _NO_MATRIX.search(name)
    }


def maskable(root: nn.Module, within: Iterable[nn.Module] | None = None) -> dict[str, Tensor]:
    """The weight matrices, by name. Never biases, norms or embeddings."""
    names = {module: name for name, module in root.named_modules()}
    return {
        f"{names[layer]}.{name}".lstrip("."): weight
        for part in ([root] if within is None else within)
        for layer in part.modules()
        for name, weight in matrices_of(layer).items()
    }


def is_plain(root: nn.Module) -> bool:
    """Whether every matrix is a linear or convolution layer's own, unshared parameter."""
    weights = maskable(root).values()
    return len(set(map(id, weights))) == len(weights) and all(
        is_linear(layer) and not parametrize.is_parametrized(layer) and not _hooks(layer)
        for layer in root.modules()
        if matrices_of(layer)
    )


def make_plain(root: nn.Module) -> None:
    """Keep what it computes, but untie its matrices and fix those that are computed on the fly."""
    for layer in list(root.modules()):
        if parametrize.is_parametrized(layer):
            # torch's own removal changes the class, which a deep copy shares with its original.
            values = {name: getattr(layer, name) for name in layer.parametrizations}  # type: ignore[union-attr]
            layer.__class__ = parametrize.type_before_parametrizations(layer)
            del layer.parametrizations
            for name, value in values.items():
                setattr(layer, name, nn.Parameter(value.detach()))
        for key, hook in _hooks(layer).items():
            hook.remove(layer)
            del layer._forward_pre_hooks[key]
    assign(root, maskable(root))


def assign(root: nn.Module, weights: dict[str, Tensor]) -> None:
    """Each becomes a new parameter, so whatever was tied to the old one stays as it was."""
    for name, weight in weights.items():
        path, _, attribute = name.rpartition(".")
        setattr(root.get_submodule(path), attribute, nn.Parameter(weight.detach(), False))


def plain_view(root: nn.Module) -> nn.Module:
    """A plain copy that shares the values of the parameters, and takes no gradients."""
    memo: dict[int, object] = {id(p): nn.Parameter(p.detach(), False) for p in root.parameters()}
    for layer in root.modules():  # a computed weight cannot be copied with its history
        computed = (v for v in vars(layer).values() if isinstance(v, Tensor) and not v.is_leaf)
        memo |= {id(value): value.detach() for value in computed}
    view = copy.deepcopy(root, memo).eval()
    make_plain(view)
    return view.requires_grad_(False)


def _hooks(layer: nn.Module) -> dict[int, prune.BasePruningMethod | WeightNorm | SpectralNorm]:
    return {
        k: hook
        for k, hook in layer._forward_pre_hooks.items()
        if isinstance(hook, _RECOMPUTING_HOOKS)
    }
