"""The sections of a study file. Defaults are the paper's; tasks and models adjust them."""

import math
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    model_validator,
)
from pydantic_core import PydanticCustomError

from masksweep.core.errors import suggestion

MAX_AXIS_VALUES = 1000
MAX_PROBLEMS = 1_000_000
MAX_EPOCHS = 10_000
DEFAULT_TRIALS = 12


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def as_list(value: Any) -> Any:
    """One value may stand for a list of one."""
    return value if isinstance(value, list | tuple) else [value]


def distinct(values: list[Any]) -> list[Any]:
    return list(dict.fromkeys(values))


def one_of(registered: Collection[str]) -> AfterValidator:
    """Holds a setting to the names in a registry."""

    def check(name: str) -> str:
        if name not in registered:
            raise ValueError(f"should be one of {', '.join(map(repr, registered))}")
        return name

    return AfterValidator(check)


def is_relative(path: str | None) -> bool:
    return not Path(path or "").expanduser().is_absolute()


T = TypeVar("T")
Axis = Annotated[
    list[T],
    Field(min_length=1, max_length=MAX_AXIS_VALUES),
    BeforeValidator(as_list),
    AfterValidator(distinct),
]
Whole = Annotated[int, BeforeValidator(_not_boolean)]
# Adding zero turns -0.0 into 0.0, which would otherwise hash as another setting.
Real = Annotated[
    float,
    Field(allow_inf_nan=False),
    BeforeValidator(_not_boolean),
    AfterValidator(lambda value: value + 0.0),
]
Positive = Annotated[Real, Field(gt=0)]
NonNegative = Annotated[Real, Field(ge=0)]
Accuracy = Annotated[Real, Field(ge=0, le=1)]
Count = Annotated[Whole, Field(ge=1, le=MAX_PROBLEMS)]
Epochs = Annotated[Whole, Field(ge=1, le=MAX_EPOCHS)]
Seed = Annotated[Whole, Field(ge=0, lt=2**63)]
# all, last_two or last, or a stage's name or index
Start = Annotated[
    str, Field(min_length=1), BeforeValidator(lambda v: str(v) if type(v) is int else v)
]
Text = Annotated[str, Field(min_length=1, max_length=1000, pattern=r"^[^\x00]*$")]
Precision = Literal["float32", "bf16"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if given is None:  # a section whose lines are all commented out
            return {}
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                fault = f"unknown key {key!r}. {suggestion(str(key), cls.model_fields)}"
                raise PydanticCustomError("unknown_key", "{fault}", {"fault": fault})
        return given


class Range(Section, Generic[T]):
    """An axis that Optuna searches."""

    low: T
    high: T
    log: bool = False

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        low: Any = self.low
        if low >= self.high:
            raise ValueError("should have `low` under `high`")
        if self.log and low <= 0:
            raise ValueError("should have `low` above zero, because `log` is true")
        return self


R = TypeVar("R")
# The range is a parameter of its own, because typing would not fill in the T of a pydantic class.
ListOrRange = Annotated[
    Annotated[Axis[T], Tag("[list]")] | Annotated[R, Tag("[range]")],
    Discriminator(lambda value: "[range]" if isinstance(value, dict | Range) else "[list]"),
]


class SearchSettings(Section):
    trials: Annotated[Whole, Field(ge=1, le=MAX_AXIS_VALUES)] | None = None
    sampler: Literal["tpe", "random"] = "tpe"

    @property
    def axes(self) -> dict[str, Any]:
        """The settings that are searched, under the name of each one's column."""
        raise NotImplementedError

    @property
    def has_range(self) -> bool:
        return any(isinstance(axis, Range) for axis in self.axes.values())

    @property
    def trial_count(self) -> int:
        """How many trials one search has."""
        if self.has_range:
            return self.trials or DEFAULT_TRIALS
        return math.prod(map(len, self.axes.values()))


class DataSettings(Section):
    """How many problems each split has, and how images are drawn."""

    train: Count = 10_000
    mask_train: Count | None = None  # as many as `train`
    val: Count = 500
    test: Count = 1000
    partition_val: Count = 500
    partition_test: Count = 1000
    seed: Seed = 0
    image_size: Annotated[Whole, Field(ge=32, le=512)] = 128
    stimuli: Literal["balanced", "paper"] = "balanced"


class PretrainSettings(Section):
    """SimCLR, for the models that start from it."""

    lr: Positive = 5e-4
    batch_size: Annotated[Count, Field(ge=2)] = 256
    epochs: Epochs = 100
    temperature: Positive = 0.07
    seed: Seed = 0


class BaseSettings(SearchSettings):
    seeds: Axis[Seed] = [0, 1, 2]
    spare_seeds: Axis[Seed] | None = None  # they join `seeds` if those leave a verdict open
    lr: ListOrRange[Positive, Range[Positive]] = [1e-4]
    batch_size: ListOrRange[Count, Range[Count]] = [32]
    epochs: Annotated[Whole, Field(ge=0, le=MAX_EPOCHS)] = 100
    patience: Epochs = 30
    gate: Accuracy = 0.9
    sparsify: bool = False
    steps_per_epoch: Count | None = None  # without it, an epoch is one pass over the data
    stops_early: bool = False  # once it has converged above the gate
    search_epochs: Epochs | None = None  # of each trial in a search, where that is cut short

    @property
    def axes(self) -> dict[str, Any]:
        return {"lr": self.lr, "batch_size": self.batch_size}

    @property
    def unused_seeds(self) -> list[int]:
        return [seed for seed in self.spare_seeds or () if seed not in self.seeds]

    @property
    def added_seeds(self) -> list[int]:
        return [seed for seed in self.spare_seeds or () if seed in self.seeds]


class Resources(Section):
    """Where and how trials run. None of this enters an id."""

    cpus_per_trial: Annotated[Whole, Field(ge=1)] | Literal["auto"] = "auto"
    gpus_per_trial: Annotated[Real, Field(ge=0)] | Literal["auto"] = "auto"
    cache_gb: NonNegative | Literal["auto"] = "auto"
    checkpoint_seconds: NonNegative = 300.0
    compile: bool | Literal["auto"] = "auto"
    wait_minutes: Positive = 30.0
    pretend_gpus: bool = False
