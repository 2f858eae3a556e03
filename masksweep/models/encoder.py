"""What a model supplies: its stages. Nothing else in masksweep knows its kind of input."""

import os
import pkgutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from masksweep.core.errors import look_up
from masksweep.datasets.task import Item
from masksweep.masks.matrices import maskable
from masksweep.masks.modes import steady
from masksweep.models.batch import Batch
from masksweep.models.catalogue import FAMILIES

# JSON that rebuilds a model's architecture. Its "family" is a name in FAMILIES.
Blueprint = dict[str, Any]
Weights = dict[str, Tensor]
Items = Sequence[Item] | np.ndarray


class Encoder(nn.Module):
    """Embeds items. `forward` is the plain path through the stock model; `run` is the fast one."""

    is_replayable = False  # whether `run` is known to be safe inside a CUDA graph

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.blueprint = blueprint

    @classmethod
    def source(cls, arguments: dict[str, Any], sample: Items) -> tuple[Blueprint, Weights]:
        """A blueprint and any pretrained weights. `sample` is from the base task's training set."""
        return dict(arguments), {}

    def construct(self) -> None:
        """Set the weights of a model that is built and not trained. Random networks skip this."""

    @property
    def stages(self) -> Sequence[Sequence[nn.Module]]:
        """For each stage, the modules that a mask may cover. The head belongs to the last."""
        raise NotImplementedError

    @property
    def stage_names(self) -> list[str]:
        return [f"layer.{number}" for number in range(len(self.stages))]

    def splits_at(self, stage: int) -> bool:
        """Whether `run` can stop before this stage, and go on from there."""
        return True

    def encode(self, items: Items) -> Batch:
        """The input of the first stage, on the CPU."""
        raise NotImplementedError

    def __call__(self, items: Items) -> Tensor:
        return super().__call__([items] if isinstance(items, str) else items)

    def forward(self, items: Items) -> Tensor:
        """Embeddings of shape (items, width)."""
        raise NotImplementedError

    def run_stage(self, stage: int, batch: Batch) -> Batch:
        """The last stage gives embeddings."""
        raise NotImplementedError

    def run(self, batch: Batch, start: int = 0, stop: int | None = None) -> Batch:
        for stage in range(len(self.stages))[start:stop]:
            batch = self.run_stage(stage, batch)
        return batch

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Write a folder that stock transformers loads, for a model that came from there."""
        from masksweep.models import hub

        hub.save(getattr(self, "network", None), self.blueprint, Path(folder))

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def maskable(self, start: int = 0) -> Weights:
        """The weight matrices from a stage on, by parameter name."""
        return maskable(self, [part for stage in self.stages[start:] for part in stage])


class Suffix(nn.Module):
    """An encoder's stages from `start` on, as a module for `torch.func.functional_call`."""

    def __init__(self, encoder: Encoder, start: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.start = start

    def forward(self, batch: Batch) -> Tensor:
        return self.encoder.run(batch, self.start).values

    def embed(self, batch: Batch, weights: Weights) -> Tensor:
        """Embed with these weights in place of the encoder's own, which stay as they are."""
        renamed = {f"encoder.{name}": weight for name, weight in weights.items()}
        return torch.func.functional_call(self, renamed, batch, tie_weights=False)


def family_of(name: str) -> type[Encoder]:
    return pkgutil.resolve_name(f"{__package__}.{look_up('model family', name, FAMILIES)}")


def build(blueprint: Blueprint, seed: int, construct: bool = False) -> Encoder:
    """A freshly initialised encoder on the CPU. The caller's random state is left alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        encoder = family_of(blueprint["family"])(blueprint)
        if construct:
            encoder.construct()
    steady(encoder)
    return encoder
