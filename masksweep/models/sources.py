"""Turning a model's entry into a blueprint and starting weights, once, before any trial."""

from pathlib import Path

import torch

from masksweep.core.errors import MasksweepError
from masksweep.models.catalogue import ModelEntry
from masksweep.models.checkpoints import load_checkpoint
from masksweep.models.encoder import Encoder, Items, Weights, build, family_of
from masksweep.models.staged import Staged
from masksweep.models.survey import survey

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
        load_checkpoint(encoder, Path(checkpoint))
        weights = encoder.state_dict()
    if isinstance(encoder, Staged):
        sample = items[:_SAMPLE]
        if isinstance(items[0], str):  # the extremes of length, so that padding is put to the test
            by_length = sorted(items, key=len)
            sample = by_length[: _SAMPLE // 2] + by_length[-_SAMPLE // 2 :]
        survey(encoder, arguments["stages"] or (), sample)
        _check_tells_apart(encoder, sample)
    return encoder, weights


@torch.no_grad()
def _check_tells_apart(encoder: Encoder, sample: Items) -> None:
    batch, embeddings = encoder.encode(sample), encoder(sample)
    inputs = batch.padded().values
    if (inputs != inputs[0]).any() and (embeddings == embeddings[0]).all():
        raise MasksweepError(
            "The model gives different items the same embedding. Check its weights, and that its "
            "pooling reads a token which has seen the whole item."
        )
