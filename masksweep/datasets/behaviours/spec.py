"""The keys with which a study file gives a behaviour, and the rows that they lead to."""

from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import model_validator

from masksweep.core.settings import Section, Text, one_of
from masksweep.datasets.behaviours.generators import GENERATORS
from masksweep.datasets.own.pictures import Picture

# Each form's own keys, and those that it may have beside `group` and `split`.
_FORMS = [
    ({"builtin"}, set[str]()),
    ({"file", "prompt", "answer", "wrong_answer"}, {"counterfactual", "token_ids", "metric"}),
    ({"file", "good", "bad"}, set[str]()),
    ({"file", "input", "label"}, {"counterfactual"}),
]
COLUMN_KEYS = "prompt counterfactual answer wrong_answer good bad input label group split".split()


class Row(NamedTuple):
    """One example as it was written. A pair of sentences has no prompt, and is its two answers."""

    number: int  # from 0, in the order of the file
    where: str  # how a message about it begins
    prompt: str | Picture | None
    counterfactual: str | Picture | None
    right: list[Any]  # texts or token numbers, or a classifier's one label
    wrong: list[Any]
    group: str | None = None
    split: int | None = None  # its place among train, val and test


class Behaviour(Section):
    builtin: Annotated[str, one_of(GENERATORS)] | None = None
    file: Text | None = None
    prompt: Text | None = None
    counterfactual: Text | None = None
    answer: Text | None = None
    wrong_answer: Text | None = None
    good: Text | None = None
    bad: Text | None = None
    input: Text | None = None
    label: Text | None = None
    group: Text | None = None
    split: Text | Literal[False] | None = None
    token_ids: bool | None = None
    metric: Literal["logit_difference", "probability_difference"] | None = None

    @model_validator(mode="before")
    @classmethod
    def _by_name(cls, given: Any) -> Any:
        return {"builtin": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        given = self.model_dump(exclude_none=True).keys() - (
            {"group", "split"} if self.file else set()
        )
        if not any(needed <= given <= needed | optional for needed, optional in _FORMS):
            raise ValueError(
                f"should be one of {', '.join(GENERATORS)}, or have `file` with `prompt`, `answer` "
                "and `wrong_answer`, with `good` and `bad`, or with `input` and `label`"
            )
        return self

    @property
    def scored_by(self) -> str:
        if self.label:
            return "label_margin"
        return self.metric or (
            "probability_difference" if self.builtin == "greater_than" else "logit_difference"
        )
