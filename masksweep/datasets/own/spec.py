"""The keys with which a study file gives a task of its own."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from masksweep.core.settings import Section, Text, is_relative
from masksweep.datasets.behaviours import reading
from masksweep.datasets.behaviours.spec import Behaviour
from masksweep.datasets.catalogue import TaskEntry

RuleValue = bool | int | float | str

# By source: the other keys that it needs, and those that it may have.
_KEYS = {
    "file": ({"input", "subroutines"}, {"group", "split"}),
    "problems": ({"subroutines"}, set[str]()),
    "python": (set[str](), set[str]()),
    "behaviours": (set[str](), set[str]()),
}
_COLUMNS = "two columns with the value that follows the rule, as {sentiment: positive, tense: past}"
_NAMES = "two names, as [subject, verb]"


class OwnTask(Section):
    file: Text | None = None
    input: Text | None = None
    group: Text | None = None
    split: Text | Literal[False] | None = None  # false: deal the rows anew, whatever the file says
    subroutines: dict[str, RuleValue] | list[str] | None = None
    problems: Text | None = None
    python: Text | None = None
    behaviours: (
        Annotated[dict[Text, Behaviour], Field(min_length=1, max_length=reading.MAX_BEHAVIOURS)]
        | None
    ) = None

    @field_validator("subroutines", mode="before")
    @classmethod
    def _two_subroutines(cls, given: Any) -> Any:
        if given is None:
            return None
        if not isinstance(given, dict | list | tuple) or len(given) != 2:
            raise ValueError(f"should be {_COLUMNS}, or for ready-made problems {_NAMES}")
        if not all(isinstance(name, str) and name.strip() for name in given):
            raise ValueError("should have names that are text. Put each in quotes")
        if len({name.strip().casefold() for name in given}) < 2:
            raise ValueError("should name two different subroutines")
        values = given.values() if isinstance(given, dict) else ()
        if not all(isinstance(value, RuleValue) and str(value).strip() for value in values):
            raise ValueError(f"should give one value for each column: {_COLUMNS}")
        return given

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        given = set(self._own_keys())
        if not given:
            return self
        sources = given & set(_KEYS)
        if len(sources) != 1:
            raise ValueError(
                "should have exactly one of `file`, `problems`, `python` and `behaviours`"
            )
        [source] = sources
        needed, optional = _KEYS[source]
        if missing := needed - given:
            raise ValueError(f"should have `{min(missing)}` beside `{source}`")
        if unused := given - needed - optional - sources:
            raise ValueError(f"should leave out `{min(unused)}`, which `{source}` does not use")
        if self.problems and not isinstance(self.subroutines, list):
            raise ValueError(f"should give `subroutines` as {_NAMES}")
        if self.file:
            if not isinstance(self.subroutines, dict):
                raise ValueError(f"should give `subroutines` as {_COLUMNS}")
            if len({name.strip().casefold() for name in self.columns}) < len(self.columns):
                raise ValueError("should name other columns for each of its keys")
        return self

    @property
    def is_own(self) -> bool:
        return bool(self._own_keys())

    @property
    def columns(self) -> list[str]:
        """Of a table: the input, the two subroutines, and any group and split."""
        return [
            name for name in (self.input, *(self.subroutines or ()), self.group, self.split) if name
        ]

    def entry(self, root: Path) -> TaskEntry:
        """Read and check the task. `root` is the study file's folder."""
        from masksweep.datasets.own import entries

        if self.behaviours:
            return reading.describe(self.behaviours, root)
        return entries.describe(self._own_keys(), root)

    def shipped_files(self, root: Path) -> list[Path]:
        """Those that a job must bring. What is named by an absolute path, it reads in place."""
        from masksweep.datasets.own import entries

        if self.behaviours:
            return [f for each in self.behaviours.values() for f in reading.files_of(each, root)]
        if not is_relative(self.file or self.problems):
            return []
        return entries.read(self._own_keys(), root).files if self.is_own else []

    def _own_keys(self) -> dict[str, Any]:
        return self.model_dump(include=set(OwnTask.model_fields), exclude_none=True)
