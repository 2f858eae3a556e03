"""A study with every default filled in, as the run folder records it."""

from pathlib import Path

from masksweep.core.settings import (
    BaseSettings,
    DataSettings,
    Precision,
    PretrainSettings,
    Resources,
    Section,
)
from masksweep.datasets.catalogue import TASKS, TaskEntry
from masksweep.datasets.problems import Dataset, ProblemSet
from masksweep.datasets.task import Split
from masksweep.masks.settings import CircuitSettings, MaskSettings
from masksweep.models.catalogue import MODELS, ModelEntry
from masksweep.study.controls import Control


class Experiment(Section):
    """One task with one model."""

    task: str  # its name in the tables
    model: str
    builtin_task: str  # what it is or `extends`; empty for a user's own
    builtin_model: str
    own_task: TaskEntry | None = None
    own_model: ModelEntry | None = None
    precision: Precision = "float32"
    subroutines: tuple[str, ...]
    data: DataSettings
    pretrain: PretrainSettings
    base: BaseSettings
    masks: MaskSettings
    circuits: CircuitSettings | None = None  # in place of `masks`, where the task has behaviours

    @property
    def task_entry(self) -> TaskEntry:
        return self.own_task or TASKS[self.builtin_task]

    @property
    def model_entry(self) -> ModelEntry:
        return self.own_model or MODELS[self.builtin_model]

    @property
    def studies_one_network(self) -> bool:
        """Whether the one base model is a given network as it stands."""
        return self.model_entry.has_weights and not self.base.epochs and len(self.base.seeds) == 1

    def problem_set(self, dataset: Dataset, split: Split) -> ProblemSet:
        return ProblemSet(self.builtin_task or self.task, self.data, dataset, split, self.own_task)


class Code(Section):
    """The Python files of a user's own models, which workers import."""

    root: Path
    files: list[Path]


class Study(Section):
    name: str
    experiments: list[Experiment]
    controls: list[Control]
    resources: Resources
    code: Code | None = None
