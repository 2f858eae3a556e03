"""Pieces of work. Each holds everything that determines its result, and nothing else.

Data and starting weights appear as digests of their content, and parents as their ids.
"""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar

from masksweep.identity import fingerprint


@dataclass(frozen=True, kw_only=True)
class Work:
    trainer: ClassVar[str]  # import path of the Trainer, so that planning needs no torch
    version: ClassVar[int] = 1  # raise a stage's version when a fix changes its results

    weights: str  # the file with the architecture, and the weights to start from

    def describe(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def id(self) -> str:
        return fingerprint(type(self).__name__, self.version, self.describe())


@dataclass(frozen=True, kw_only=True)
class TrainingWork(Work):
    seed: int
    lr: float
    batch_size: int
    epochs: int
    precision: str


@dataclass(frozen=True, kw_only=True)
class PretrainWork(TrainingWork):
    trainer = "masksweep.trainables.simclr:SimclrTrainer"

    train: list[str]
    val: list[str]
    temperature: float


@dataclass(frozen=True, kw_only=True)
class BaseWork(TrainingWork):
    trainer = "masksweep.trainables.base:BaseTrainer"

    train: str
    val: str
    patience: int
    measure: dict[str, str]  # an accuracy's name, and the problems that it is measured on


@dataclass(frozen=True, kw_only=True)
class MaskingWork(Work):
    """Work that ends in a mask, and measures it."""

    sparse_mask: str | None  # fixed into the weights beforehand
    start: int
    unit: str
    measure: dict[str, str]  # with the subnetwork
    measure_ablated: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class MaskWork(TrainingWork, MaskingWork):
    trainer = "masksweep.trainables.mask:MaskTrainer"

    method: str
    train: str
    val: str
    init: float
    penalty: float
    final_temperature: float


@dataclass(frozen=True, kw_only=True)
class MagnitudeWork(MaskingWork):
    trainer = "masksweep.trainables.controls:Magnitude"

    keep: float


@dataclass(frozen=True, kw_only=True)
class RandomNetworkWork(Work):
    trainer = "masksweep.trainables.controls:RandomNetwork"

    seed: int


@dataclass(frozen=True, kw_only=True)
class RandomMaskWork(MaskingWork):
    trainer = "masksweep.trainables.controls:RandomMask"

    mask: str  # the one that it matches in size
    avoids_mask: bool
    seed: int


@dataclass(frozen=True, kw_only=True)
class OverlapWork(Work):
    trainer = "masksweep.trainables.controls:Overlap"

    sparse_mask: str | None
    masks: list[list[str]]  # each subroutine's repeats
