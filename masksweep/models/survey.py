"""Finding out, by running a model, what its stages are and which can be started from."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from masksweep.core.errors import MasksweepError, suggestion
from masksweep.masks.matrices import is_plain, maskable, matrices_of
from masksweep.models.encoder import Items
from masksweep.models.shortcuts import find_shortcuts
from masksweep.models.staged import Staged
from masksweep.models.uses import Uses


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
    find_shortcuts(encoder, sample, is_exact)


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
        with Uses(use):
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
