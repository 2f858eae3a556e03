"""Finding out, by running a model, which work it can be spared with no change to its result."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from masksweep.models.convolution import is_affine
from masksweep.models.encoder import Items
from masksweep.models.sparing import Narrowing, replaced_forward
from masksweep.models.staged import Staged
from masksweep.models.uses import Uses


def find_shortcuts(encoder: Staged, sample: Items, is_exact: Callable[[int], bool]) -> None:
    """Write them into its blueprint. `is_exact` tries the model from a stage on."""
    shortcuts = encoder.blueprint.setdefault("shortcuts", {})
    starts = [stage for stage in range(len(encoder.stages)) if encoder.splits_at(stage)]

    def attempt(name: str, value: Any, stages: Iterable[int] = (0, starts[-1])) -> None:
        shortcuts[name] = value
        if not (value and all(map(is_exact, stages))):
            del shortcuts[name]

    if encoder.read_position:
        attempt("one_token", list(_narrowable(encoder, encoder.stage_names[-1], sample[-1:])))
    if encoder.read_position == "first" and len(projections := _still_whole(encoder)) == 2:
        attempt("folded", projections)
    if not isinstance(sample[0], str):
        attempt("one_blank", True, starts[1:])
        attempt("normed", _normed(encoder, sample))
    elif not encoder.blueprint.get("unpadded"):
        attempt("each_token", _tokenwise(encoder, sample[-1:]))
    attempt("handed_on", _handed_on(encoder, sample))


def _narrowable(encoder: Staged, name: str, item: Items) -> Iterator[str]:
    """The outermost modules in this one that need no token but the one that is read."""
    module, expected = encoder.network.get_submodule(name), encoder(item)
    narrowing, calls = Narrowing(encoder.read_position, 1, None), list[bool]()

    def note(_: nn.Module, __: tuple, output: Tensor) -> None:
        calls.append(output.ndim > 2 or _may_be_flat(encoder, name))

    def holds(change: Callable[..., Any]) -> bool:
        try:
            with (
                replaced_forward(module, change(module.forward)),
                module.register_forward_hook(note),
            ):
                return bool((encoder(item) - expected).norm() <= 1e-5 * expected.norm())
        except Exception:
            return False

    if holds(narrowing.poisoning) and holds(narrowing.of) and calls == [True, True]:
        yield name
    else:
        for child, part in module.named_children():
            if _computes(part):
                yield from _narrowable(encoder, f"{name}.{child}", item)


def _still_whole(encoder: Staged) -> list[str]:
    """The last stage's linear layers that run on every token: as a rule, for keys and values."""
    last = encoder.stage_names[-1]
    narrowed = tuple(f"{name}." for name in encoder.shortcuts.get("one_token", ()))
    return [
        name
        for name, part in encoder.network.get_submodule(last).named_modules(prefix=last)
        if type(part) is nn.Linear and not f"{name}.".startswith(narrowed)
    ]


def _tokenwise(encoder: Staged, item: Items) -> list[str]:
    """The outermost modules inside the stages that treat each token alone, wherever it stands."""
    stages = tuple(f"{name}." for name in encoder.stage_names)
    narrowed = [*encoder.shortcuts.get("one_token", ()), *encoder.shortcuts.get("folded", ())]
    parts = {
        name: part
        for name, part in encoder.network.named_modules()
        if name.startswith(stages) and _computes(part)
    }
    calls: dict[str, list[tuple[tuple, dict]]] = {name: [] for name in parts}

    def note(name: str, _: nn.Module, inputs: tuple, options: dict) -> None:
        calls[name].append((inputs, options))

    with ExitStack() as stack:
        for name, part in parts.items():
            hook = part.register_forward_pre_hook(partial(note, name), with_kwargs=True)
            stack.enter_context(hook)
        encoder(item)
    tokens, found = len(encoder.encode(item).values), list[str]()
    for name, part in parts.items():
        overlaps = any(
            f"{name}.".startswith(f"{n}.") or n.startswith(f"{name}.") for n in [*found, *narrowed]
        )
        shapes = [(1, tokens), (tokens,)][: 1 + _may_be_flat(encoder, name)]
        if overlaps or not calls[name]:
            continue
        if all(any(_is_tokenwise(part, *call, s) for s in shapes) for call in calls[name]):
            found.append(name)
    return found


def _is_tokenwise(module: nn.Module, inputs: tuple, options: dict, shape: tuple[int, ...]) -> bool:
    """The tokens are reversed and the middle one made NaN, which spreads even through zeros."""
    if options or not all(isinstance(x, Tensor) and x.shape[:-1] == shape for x in inputs):
        return False

    def upset(states: Tensor) -> Tensor:
        return states.flip(-2).index_fill(-2, torch.tensor(shape[-1] // 2), torch.nan)

    try:
        output, expected = module(*map(upset, inputs)), upset(module(*map(torch.clone, inputs)))
        return output.shape[:-1] == shape and torch.allclose(
            output, expected, 1e-4, 1e-5, equal_nan=True
        )
    except Exception:
        return False


def _handed_on(encoder: Staged, sample: Items) -> list[str]:
    """The spared modules whose output only other spared modules read, within their stage."""
    names = [*encoder.shortcuts.get("one_token", ()), *encoder.shortcuts.get("each_token", ())]
    if not names:
        return []
    outputs: dict[int, tuple[str, Tensor]] = {}  # by their ids, which holding them keeps apart
    read = set[str]()

    def note(name: str, _: nn.Module, __: tuple, output: Tensor) -> None:
        outputs[id(output)] = name, output

    def use(tensor: Tensor) -> None:
        if id(tensor) in outputs:
            read.add(outputs[id(tensor)][0])

    find = encoder.network.get_submodule
    with ExitStack() as stack:
        for name in names:
            stack.enter_context(find(name).register_forward_hook(partial(note, name)))
        for stage in map(find, encoder.stage_names):
            stack.enter_context(stage.register_forward_pre_hook(lambda _, x: use(x and x[0])))
        with Uses(use):
            encoder.run(encoder.encode(sample))
    return [name for name in names if name not in read]


def _normed(encoder: Staged, sample: Items) -> list[list[str]]:
    """Each convolution whose output only a batch norm reads, with that norm. Both run once."""
    calls, used = list[tuple[str, Tensor, Tensor]](), list[Tensor]()

    def note(name: str, _: nn.Module, inputs: tuple, output: Tensor) -> None:
        calls.append((name, inputs[0] if inputs else output, output))

    parts = dict(encoder.network.named_modules())
    with ExitStack() as stack:
        for name, part in parts.items():
            if type(part) is nn.Conv2d or (is_affine(part) and name not in encoder.stage_names):
                stack.enter_context(part.register_forward_hook(partial(note, name)))
        with Uses(used.append):
            encoder(sample[-1:])
    runs, uses = Counter(name for name, *_ in calls), Counter(map(id, used))
    return [
        [layer, norm]
        for (layer, _, output), (norm, read, _) in pairwise(calls)
        if read is output and uses[id(output)] == runs[layer] == runs[norm] == 1
        if type(parts[layer]) is nn.Conv2d and is_affine(parts[norm])
    ]


def _computes(module: nn.Module) -> bool:
    """Whether it gives a new tensor. Dropout is off."""
    return not (isinstance(module, nn.Dropout | nn.Identity) or getattr(module, "inplace", False))


def _may_be_flat(encoder: Staged, name: str) -> bool:
    """Deeper in a stage, a matrix of tokens may be only those that were routed to an expert."""
    return name.rpartition(".")[0] in encoder.stage_names
