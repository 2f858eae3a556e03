"""The `masks` section of a study file. Its defaults are the paper's."""

from typing import Annotated, Any, Literal

from pydantic import Field

from masksweep.core.settings import (
    Accuracy,
    Axis,
    Count,
    Epochs,
    ListOrRange,
    NonNegative,
    Positive,
    Range,
    Real,
    SearchSettings,
    Section,
    Start,
    Whole,
    one_of,
)
from masksweep.masks.ablation import ABLATIONS
from masksweep.masks.methods import METHODS
from masksweep.masks.rankings import RANKINGS

Unit = Literal["weight", "neuron", "head"]
_CIRCUIT_SIZES = [0.005, 0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.5]


class MaskSettings(SearchSettings):
    method: Annotated[str, one_of(METHODS)] = "continuous_sparsification"
    unit: Unit = "weight"
    lr: ListOrRange[Positive, Range[Positive]] = [0.01, 0.0001]
    init: ListOrRange[Real, Range[Real]] = [0.1, 0.05, 0.0, -0.05]
    start: Axis[Start] = ["all", "last_two", "last"]
    # None where `keep` steers it.
    penalty: ListOrRange[NonNegative, Range[NonNegative]] | None = [1e-8]
    keep: ListOrRange[Accuracy, Range[Accuracy]] = [0.8, 0.6, 0.4, 0.2, 0.1]
    refinements: Annotated[Whole, Field(ge=0, le=10)] = 0  # further sizes, chosen in turn
    epochs: Epochs = 90
    steps: Count | None = None  # in all. Without it, an epoch is one pass over the data
    batch_size: Count = 64
    final_temperature: Annotated[Real, Field(ge=1)] = 200.0
    gate: Accuracy = 0.9
    early_pruning: bool = True
    repeats: Annotated[Whole, Field(ge=1, le=100)] = 3
    ablation: Annotated[str, one_of(ABLATIONS)] = "zero"

    @property
    def steps_per_epoch(self) -> int | None:
        return self.steps and -(-self.steps // self.epochs)

    @property
    def refused(self) -> set[str]:
        """The settings that a study may not give with this method."""
        if not METHODS[self.method].is_learned:
            return {"lr", "init", "penalty", "repeats", "steps"}
        return {"penalty"} if self.is_steered else {"keep", "refinements"}

    @property
    def is_steered(self) -> bool:
        """Whether a learned mask is brought to a size, and not left to a fixed penalty."""
        return self.penalty is None

    @property
    def axes(self) -> dict[str, Any]:
        # Starts vary slowest, so that candidates which share a cached prefix run together.
        keys = (
            key for key in ("start", "lr", "init", "penalty", "keep") if key not in self.refused
        )
        return {COLUMN_OF_AXIS[key]: getattr(self, key) for key in keys}


COLUMN_OF_AXIS = {
    "lr": "lr",
    "init": "mask_init",
    "start": "mask_start",
    "penalty": "penalty",
    "keep": "keep",
}


class CircuitSettings(Section):
    """The `masks` section of a task that has behaviours."""

    method: Axis[Annotated[str, one_of(RANKINGS)]] = list(RANKINGS)
    unit: Literal["head_and_mlp", "head", "neuron", "weight"] = "head_and_mlp"
    ablation: Literal["counterfactual", "mean", "zero"] | None = None  # the first that can be had
    keep: Axis[Annotated[Real, Field(gt=0, lt=1)]] = _CIRCUIT_SIZES
    gate: Accuracy = 0.8
    repeats: Annotated[Whole, Field(ge=1, le=100)] = 3
    steps: Count | None = None  # by default, the method's own
    batch_size: Count = 8
    lr: Positive = 0.1
