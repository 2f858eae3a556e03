"""Turning a model's entry into a blueprint and starting weights, once, before any trial."""

import pickle
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from masksweep.core.errors import MasksweepError
from masksweep.models.catalogue import ModelEntry
from masksweep.models.encoder import Encoder, Items, Weights, build, family_of
from masksweep.models.staged import Staged

_SAMPLE = 7


def make_source(entry: ModelEntry, checkpoint: str | None, items: Items) -> tuple[Encoder, Weights]:
    """The encoder, and those of its weights that are given and not drawn from a seed.

    `items` are the base task's training texts, or some of its images.
    """
    arguments = {**entry.arguments, **entry.locations}
    blueprint, weights = family_of(entry.family).source(arguments, items)
    encoder = build({"family": entry.family, **blueprint}, seed=0, construct=True)
    encoder.load_state_dict(weights, strict=False)
    if checkpoint:
        _load_checkpoint(encoder, Path(checkpoint))
        weights = encoder.state_dict()
    if isinstance(encoder, Staged):
        sample = items[:_SAMPLE]
        if isinstance(items[0], str):  # the extremes of length, so that padding is put to the test
            by_length = sorted(items, key=len)
            sample = by_length[: _SAMPLE // 2] + by_length[-_SAMPLE // 2 :]
        encoder.survey(arguments["stages"] or (), sample)
    return encoder, weights


def _load_checkpoint(encoder: Any, file: Path) -> None:
    state: Any
    try:
        if file.suffix == ".safetensors":
            state = safetensors.torch.load_file(file)
        else:
            state = torch.load(file, map_location="cpu", weights_only=True)
        state = state.get("state_dict", state)
    except (
        pickle.UnpicklingError,
        RuntimeError,
        EOFError,
        AttributeError,
        safetensors.SafetensorError,
    ):
        raise MasksweepError(
            f"{file} is not a plain state dict, and no code in it will be run. Save it with "
            "torch.save(model.state_dict(), path) or with safetensors."
        ) from None
    # The file is of the stock model, or of one that `results.subnetwork` gave.
    target = encoder if state.keys() & encoder.state_dict().keys() else encoder.network
    dropped = tuple(f"{name}." for name in getattr(encoder, "dropped", ()))
    try:
        target.load_state_dict({k: v for k, v in state.items() if not k.startswith(dropped)})
    except RuntimeError as error:
        cause = " ".join(str(error).split())[:400]
        raise MasksweepError(f"{file} does not fit the model. {cause}") from None
