"""Pieces of work. Each holds everything that determines its result, and nothing else.

Data and starting weights appear as digests of their content, and parents as their ids.
"""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar

from masksweep.core.identity import fingerprint


@dataclass(frozen=True, kw_only=True)
class Work:
    version: ClassVar[int] = 1  # raise it for a kind of work when a fix changes its results

    weights: str  # the file with the architecture, and the weights to start from
    objective: str = "odd_one_out"

    def describe(self) -> dict[str, Any]:
        """Its fields. One at its default is left out, so that a new field changes no id."""
        values = ((field, getattr(self, field.name)) for field in fields(self))
        return {field.name: value for field, value in values if value != field.default}

    @property
    def parents(self) -> list[str]:
        """The ids of the weights and masks that it reads."""
        named = [getattr(self, field, None) for field in ("weights", "sparse_mask", "mask")]
        return [*filter(None, named), *(id for ids in getattr(self, "masks", ()) for id in ids)]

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
    steps_per_epoch: int | None = None  # without it, an epoch is one pass over the data


@dataclass(frozen=True, kw_only=True)
class PretrainWork(TrainingWork):
    train: list[str]
    val: list[str]
    temperature: float


@dataclass(frozen=True, kw_only=True)
class BaseWork(TrainingWork):
    train: str
    val: str
    patience: int
    enough: float | None = None  # the accuracy above which it stops once it has converged
    measure: dict[str, str]  # an accuracy's name, and the problems that it is measured on


@dataclass(frozen=True, kw_only=True)
class MaskingWork(Work):
    """Work that ends in a mask, and measures it."""

    sparse_mask: str | None  # fixed into the weights beforehand
    start: int
    unit: str
    measure: dict[str, str]  # with the subnetwork
    measure_ablated: dict[str, str]  # with its weights set to zero


@dataclass(frozen=True, kw_only=True)
class MaskWork(TrainingWork, MaskingWork):
    GLANCE: ClassVar[int] = 32  # the problems that a steered mask is validated on between epochs

    method: str
    train: str
    val: str
    init: float
    penalty: float | None
    keep: float | None = None  # the share that the penalty is steered to, where it is not fixed
    final_temperature: float


@dataclass(frozen=True, kw_only=True)
class MagnitudeWork(MaskingWork):
    method: str = "magnitude"  # or any other that is not learned
    keep: float


@dataclass(frozen=True, kw_only=True)
class RandomNetworkWork(Work):
    seed: int


@dataclass(frozen=True, kw_only=True)
class RandomMaskWork(MaskingWork):
    mask: str  # the one that it matches in size
    avoids_mask: bool
    seed: int


@dataclass(frozen=True, kw_only=True)
class DamageCurveWork(Work):
    """Each subroutine's validation accuracy as more and more units are removed at random."""

    sparse_mask: str | None
    start: int
    unit: str
    ablation: str
    partitions: list[str]
    seed: int


@dataclass(frozen=True, kw_only=True)
class RandomDamageWork(MaskingWork):
    """Removes the least share that hurts a subroutine as much as a mask's ablation does."""

    mask: str
    curve: str
    subroutine: int
    seed: int


@dataclass(frozen=True, kw_only=True)
class EvaluationWork(Work):
    """Measures a stored mask under an ablation. It trains nothing."""

    sparse_mask: str | None
    start: int
    mask: str
    ablation: str
    measure: dict[str, str]
    # These record the score of each problem, with the mask kept, removed or absent.
    interventions: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class OverlapWork(Work):
    sparse_mask: str | None
    masks: list[list[str]]  # each subroutine's repeats


@dataclass(frozen=True, kw_only=True)
class IntactWork(Work):
    """Scores every example of a behaviour with the whole model."""

    examples: str
    metric: str


@dataclass(frozen=True, kw_only=True)
class RankingWork(TrainingWork):
    """Gives each unit of a pretrained model a score for one behaviour."""

    behaviour: dict[str, Any]  # its examples, metric and ablation, and the id of its IntactWork
    method: str
    unit: str


@dataclass(frozen=True, kw_only=True)
class CircuitWork(Work):
    """Work that reads rankings. Each is given by its id, method and, once chosen, share."""

    behaviours: list[dict[str, Any]]  # the first is the one that the rankings are for
    unit: str
    rankings: list[dict[str, Any]]
    rivals: list[dict[str, Any]]  # the chosen rankings of the other behaviours

    @property
    def parents(self) -> list[str]:
        return [self.weights, *(ranking["id"] for ranking in self.rankings + self.rivals)]


@dataclass(frozen=True, kw_only=True)
class SizesWork(CircuitWork):
    """What a ranking's strongest units retain on validation data, at each size."""

    shares: list[float]


@dataclass(frozen=True, kw_only=True)
class InterventionWork(CircuitWork):
    """Keeps and removes a subnetwork and its controls, and scores each behaviour's test data."""

    controls: list[str]
    seed: int


@dataclass(frozen=True, kw_only=True)
class FaithfulnessWork(CircuitWork):
    """On test data: the model with every unit ablated, and MIB's curves."""

    version = 3

    seed: int


@dataclass(frozen=True, kw_only=True)
class UnitsWork(CircuitWork):
    """Names the units, and compares the seeds' subnetworks."""

    version = 2
