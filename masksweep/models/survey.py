"""Finding out, by running a model, what its stages are and which shortcuts it allows."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from masksweep.core.errors import MasksweepError, suggestion
from masksweep.masks.matrices import is_plain, maskable, matrices_of
from masksweep.models.encoder import Items
from masksweep.models.sparing import Narrowing, replaced_forward
from masksweep.models.staged import Staged


@torch.no_grad()
def survey(encoder: Staged, names: Sequence[str], sample: Items) -> None:
    """Write into its blueprint the stages, what each covers, and which can be started from."""
    known, blueprint = dict(encoder.network.named_modules()), encoder.blueprint
    for name in set(names) - known.keys():
        raise MasksweepError(f"The model has no stage {name!r}. {suggestion(name, known)}")
    batch = encoder.encode(sample)
    blueprint["image_shape"] = list(batch.values.shape[1:])
    blueprint["survey"] = _trace(encoder, names or _default_stages(encoder.network), sample)
    if not is_plain(encoder.network):
        blueprint["version"] = 2  # the first version masked such weights wrongly, or not at all
    expected = torch.cat([encoder(sample[item : item + 1]) for item in range(len(sample))])
    if not expected.isfinite().all():
        raise MasksweepError("The model's embeddings are not finite. Check its weights.")

    def is_exact(start: int) -> bool:
        try:
            # Taken in another order, as training will, so that a wrong axis shows.
            order = np.roll(np.arange(len(batch)), 1)[:-1]
            states = encoder.run(batch, 0, start).take(order)
            error = (encoder.run(states, start).values - expected[order]).norm()
        except Exception:  # whatever a shortcut upsets, the model goes without it
            return False
        return bool(error <= 1e-4 * expected.norm())

    if not is_exact(0) and batch.lengths is not None and "tokenizer" in blueprint:
        blueprint["unpadded"] = True  # some stock models let padding through
    for number, stage in enumerate(blueprint["survey"]):
        stage["splits"] = is_exact(number)
    if not encoder.splits_at(0):
        raise MasksweepError(
            "The model's embedding of an item depends on the other items in its batch, or on "
            "chance. It must ignore padding, and give the same result each time."
        )
    if encoder.read_position:
        blueprint["one_token"] = list(_narrowable(encoder, encoder.stage_names[-1], sample[-1:]))
        if not is_exact(0):
            del blueprint["one_token"]
    if encoder.read_position == "first" and len(projections := _still_whole(encoder)) == 2:
        blueprint["folded"] = projections
        if not is_exact(0):
            del blueprint["folded"]
    if batch.lengths is not None and not blueprint.get("unpadded"):
        blueprint["each_token"] = _tokenwise(encoder, sample[-1:])
        if not all(is_exact(n) for n in {0, len(blueprint["survey"]) - 1} if encoder.splits_at(n)):
            del blueprint["each_token"]


def _still_whole(encoder: Staged) -> list[str]:
    """The last stage's linear layers that run on every token: as a rule, for keys and values."""
    last = encoder.stage_names[-1]
    narrowed = tuple(f"{name}." for name in encoder.blueprint.get("one_token", ()))
    return [
        name
        for name, part in encoder.network.get_submodule(last).named_modules(prefix=last)
        if type(part) is nn.Linear and not f"{name}.".startswith(narrowed)
    ]


def _tokenwise(encoder: Staged, item: Items) -> list[str]:
    """The outermost modules inside the stages that treat each token alone, wherever it stands."""
    stages = tuple(f"{name}." for name in encoder.stage_names)
    narrowed = [*encoder.blueprint.get("one_token", ()), *encoder.blueprint.get("folded", ())]
    parts = {
        name: part
        for name, part in encoder.network.named_modules()
        if name.startswith(stages) and next(part.parameters(), None) is not None
    }
    calls: dict[str, list[tuple[tuple, dict]]] = {name: [] for name in parts}

    def note(name: str, _: nn.Module, inputs: tuple, options: dict) -> None:
        calls[name].append((inputs, options))

    with ExitStack() as stack:
        for name, part in parts.items():
            hook = part.register_forward_pre_hook(partial(note, name), with_kwargs=True)
            stack.enter_context(hook)
        encoder(item)
    shape, found = (1, len(encoder.encode(item).values)), list[str]()
    for name, part in parts.items():
        overlaps = any(
            f"{name}.".startswith(f"{n}.") or n.startswith(f"{name}.") for n in [*found, *narrowed]
        )
        if not overlaps and len(calls[name]) == 1 and _is_tokenwise(part, *calls[name][0], shape):
            found.append(name)
    return found


def _is_tokenwise(module: nn.Module, inputs: tuple, options: dict, shape: tuple[int, int]) -> bool:
    """The tokens are reversed and the middle one made NaN, which spreads even through zeros."""
    if options or not all(isinstance(x, Tensor) and x.shape[:-1] == shape for x in inputs):
        return False

    def upset(states: Tensor) -> Tensor:
        return states.flip(1).index_fill(1, torch.tensor(shape[1] // 2), torch.nan)

    try:
        output, expected = module(*map(upset, inputs)), upset(module(*map(torch.clone, inputs)))
        return output.shape[:-1] == shape and torch.allclose(
            output, expected, 1e-4, 1e-5, equal_nan=True
        )
    except Exception:
        return False


def _narrowable(encoder: Staged, name: str, item: Items) -> Iterator[str]:
    """The outermost modules in this one that need no token but the one that is read."""
    module, expected = encoder.network.get_submodule(name), encoder(item)
    narrowing, calls = Narrowing(encoder.read_position, 1, None), []

    def holds(change: Callable[..., Any]) -> bool:
        try:
            with (
                replaced_forward(module, change(module.forward)),
                module.register_forward_hook(lambda *_: calls.append(name)),
            ):
                return bool((encoder(item) - expected).norm() <= 1e-5 * expected.norm())
        except Exception:
            return False

    if holds(narrowing.poisoning) and holds(narrowing.of) and len(calls) == 2:
        yield name
    else:
        for child, _ in module.named_children():
            yield from _narrowable(encoder, f"{name}.{child}", item)


class _Uses(TorchFunctionMode):
    """Tells of each tensor that is computed with."""

    def __init__(self, tell: Callable[[Tensor], None]) -> None:
        super().__init__()
        self._tell = tell

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor | tuple) and not isinstance(result, torch.Size):
            for leaf in tree_leaves((args, kwargs)):
                self._tell(leaf)
        return result


def _trace(encoder: Staged, names: Sequence[str], sample: Items) -> list[dict[str, Any]]:
    """A layer or a bare matrix outside every stage joins the stage that ran before it."""
    network, stages = encoder.network, list[dict[str, Any]]()
    inside = {part for name in names for part in network.get_submodule(name).modules()}
    matrices = {id(w): n for n, w in maskable(network).items()}
    begun = set[str]()
    first_used = dict[str, int]()

    def note(name: str, module: nn.Module, inputs: tuple, output: Any) -> None:
        if any(name in stage["covers"] for stage in stages):
            return
        if name not in names:
            for stage in stages[-1:]:
                stage["covers"].append(name)
            return
        first = next(leaf for leaf in tree_leaves(output) if isinstance(leaf, Tensor))
        passes = bool(inputs) and getattr(inputs[0], "shape", None) == first.shape
        size = len(output) if isinstance(output, tuple | list) else 0
        stages.append(
            {"covers": [name], "shape": None if passes else first.shape[1:], "tuple": size}
        )

    def use(tensor: Tensor) -> None:
        if id(tensor) in matrices and begun:
            first_used.setdefault(matrices[id(tensor)], len(begun) - 1)

    with ExitStack() as stack:
        for name, module in network.named_modules():
            is_layer = matrices_of(module) and inside.isdisjoint(module.modules())
            if name in names or is_layer:
                stack.enter_context(
                    module.register_forward_hook(lambda *call, name=name: note(name, *call))
                )
            if name in names:
                stack.enter_context(
                    module.register_forward_pre_hook(lambda *_, name=name: begun.add(name))
                )
        with _Uses(use):
            encoder(sample[-1:])
    if (ran := [stage["covers"][0] for stage in stages]) != list(names):
        raise MasksweepError(
            f"The stages {list(names)} must each run, in that order, and none may lie inside "
            f"another. These ran: {ran}. Name them under `stages`."
        )
    covered = maskable(network, [network.get_submodule(n) for s in stages for n in s["covers"]])
    for name in sorted(first_used.keys() - covered.keys()):
        stages[first_used[name]].setdefault("loose", []).append(name)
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
        if is_list or not holds_all or not any(maskable(part) for part in child.children()):
            return [prefix + name for name in sizes]
        module, prefix = child, f"{prefix}{largest}."
