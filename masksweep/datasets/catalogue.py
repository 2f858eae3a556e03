"""The built-in tasks by name. Importing this builds none of them."""

import pkgutil
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from masksweep.core.errors import look_up

if TYPE_CHECKING:
    from masksweep.core.settings import DataSettings
    from masksweep.datasets.problems import Supplier
    from masksweep.datasets.task import Task

Input = Literal["text", "image", "symbol"]
# Callables within this package that take the data settings and an entry's `arguments`.
FACTORIES = {
    "subject_verb": "sentences:SubjectVerb",
    "anaphora": "sentences:Anaphora",
    "inside_contact": "images.inside_contact:InsideContact",
    "number_contact": "images.number_contact:NumberContact",
    "inside_number": "images.inside_number:InsideNumber",
    "planted": "planted:Planted",
    "own": "own.entries:build",
}


@dataclass(frozen=True)
class TaskEntry:
    input: Input
    subroutines: tuple[str, ...]
    factory: str  # a name in FACTORIES
    arguments: dict[str, Any] = field(default_factory=dict)
    defaults: dict[str, dict[str, Any]] = field(default_factory=dict)
    version: int = 1  # raise it when a change gives other items
    objective: str = "odd_one_out"
    # The rest is for a user's own tasks.
    content: str = ""  # a digest of what the task reads, which stands in for its name in keys
    lengths: dict[str, int] = field(default_factory=dict)  # of ready-made sets, by "dataset/split"
    reads_all_data_settings: bool = False  # so any of them may change any problem set

    def build(self, data: "DataSettings") -> "Task | Supplier":
        return pkgutil.resolve_name(f"{__package__}.{look_up('task', self.factory, FACTORIES)}")(
            data, **self.arguments
        )


def _subject_verb(number: str) -> TaskEntry:
    sizes = {"train": 9500, "partition_val": 300, "partition_test": 300}
    return TaskEntry(
        "text", ("subject", "verb"), "subject_verb", {"number": number}, {"data": sizes}
    )


def _anaphora(number: str) -> TaskEntry:
    sizes = {"train": 2500, "val": 200, "test": 200, "partition_val": 200, "partition_test": 200}
    return TaskEntry(
        "text", ("antecedent", "pronoun"), "anaphora", {"number": number}, {"data": sizes}
    )


def _images(first: str, second: str, lr: float) -> TaskEntry:
    return TaskEntry(
        "image",
        (first, second),
        f"{first}_{second}",
        defaults={"base": {"lr": [lr], "patience": 75}},
    )


TASKS: dict[str, TaskEntry] = {
    "subject_verb_singular": _subject_verb("singular"),
    "subject_verb_plural": _subject_verb("plural"),
    "anaphora_singular": _anaphora("singular"),
    "anaphora_plural": _anaphora("plural"),
    "inside_contact": _images("inside", "contact", lr=1e-4),
    "number_contact": _images("number", "contact", lr=1e-3),
    "inside_number": _images("inside", "number", lr=1e-3),
    "planted": TaskEntry("symbol", ("first", "second"), "planted"),
}
