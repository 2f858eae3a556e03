"""A study as the user writes it, and what to say when it is wrong."""

import reprlib
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, ValidationError

from masksweep.core.errors import MasksweepError
from masksweep.core.settings import (
    BaseSettings,
    DataSettings,
    Precision,
    PretrainSettings,
    Resources,
    Section,
    as_list,
    distinct,
)
from masksweep.datasets.own.spec import OwnTask
from masksweep.masks.rankings import RANKINGS
from masksweep.masks.settings import CircuitSettings, MaskSettings
from masksweep.models.own import OwnModel
from masksweep.study.controls import Control

Name = Annotated[str, Field(min_length=1, max_length=100)]


def _kind_of_masks(masks: Any) -> str:
    given = masks if isinstance(masks, dict) else getattr(masks, "__dict__", {})
    words = [word for key in ("method", "unit", "ablation") for word in as_list(given.get(key))]
    is_theirs = any(word in (*RANKINGS, "head_and_mlp", "counterfactual", "mean") for word in words)
    return "[circuits]" if is_theirs else "[masks]"


class Overrides(Section):
    data: DataSettings = DataSettings()
    pretrain: PretrainSettings = PretrainSettings()
    base: BaseSettings = BaseSettings()
    # Which of the two it must be depends on the task, and is checked once that is known.
    masks: Annotated[
        Annotated[MaskSettings, Tag("[masks]")] | Annotated[CircuitSettings, Tag("[circuits]")],
        Discriminator(_kind_of_masks),
    ] = MaskSettings()


class Choice(Overrides):
    """A task or a model, with settings that hold for it alone."""

    name: Name
    extends: Name | None = None

    @property
    def builtin(self) -> str:
        return self.extends or self.name

    @property
    def is_own(self) -> bool:
        raise NotImplementedError


class TaskChoice(OwnTask, Choice):
    pass


class ModelChoice(OwnModel, Choice):
    pass


C = TypeVar("C")
S = TypeVar("S", bound=Section)
Choices = Annotated[
    list[Annotated[C, BeforeValidator(lambda v: {"name": v} if isinstance(v, str) else v)]],
    Field(min_length=1, max_length=100),
    BeforeValidator(as_list),
]


class WrittenStudy(Overrides):
    name: Name | None = None
    tasks: Choices[TaskChoice]
    models: Choices[ModelChoice]
    precision: Precision = "float32"
    controls: Annotated[list[Control], BeforeValidator(as_list), AfterValidator(distinct)] = Field(
        default=["random_network", "random_mask", "random_damage"]
    )
    resources: Resources = Resources()


def validate(kind: type[S], document: Any, origin: str) -> S:
    try:
        return kind.model_validate(document)
    except ValidationError as failure:
        faults: dict[str, list[Mapping[str, Any]]] = {}
        for error in failure.errors():
            faults.setdefault(_key(error), []).append(error)
        lines = [
            ": ".join(filter(None, [origin, key, _explain(errors)]))
            for key, errors in faults.items()
        ]
        raise MasksweepError("\n".join(lines[:10])) from None


def _key(error: Mapping[str, Any]) -> str:
    # Pydantic adds the name of each alternative that it tried, such as "literal['auto']".
    parts = [part for part in error["loc"] if "[" not in str(part) and "function-" not in str(part)]
    return "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in parts).lstrip(".")


def _explain(errors: list[Mapping[str, Any]]) -> str:
    error = errors[0]
    value = reprlib.repr(error["input"])
    if error["type"] == "missing":
        return "required, but not given. `masksweep init quickstart` prints an example."
    if error["type"] == "unknown_key":
        return error["msg"]
    if error["type"] == "too_short":
        return "the list is empty. Give at least one value, or leave the key out."
    # Messages read "Input should be ...", "List should have ..." and so on.
    rules = [each["msg"].partition("should ")[2] or each["msg"] for each in errors]
    advice = ""
    if error["type"] == "model_type":
        rules = ["be keys with values, such as `key: value`"]
    elif error["loc"][-1] == "gate":
        advice = " A gate is a share: write 0.9 for 90%."
    elif error["loc"][0] == "controls":
        advice = " Write `controls: []` for none."
    elif isinstance(error["input"], str) and "," in error["input"]:
        advice = " Write a list in brackets, as [1, 2], and a number without commas."
    return f"got {value}, but it should {' or '.join(rules)}.{advice}"
