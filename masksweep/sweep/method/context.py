"""What every step of the method knows of its experiment.

The method is written as branches. Each is a generator that yields the requests that it must wait
for, and resumes once they have records.
"""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

from masksweep.core.identity import derive_seed
from masksweep.core.work import Work
from masksweep.datasets.problems import Dataset, subroutines_of
from masksweep.datasets.task import Split
from masksweep.study.resolved import Experiment
from masksweep.sweep.method.inputs import Inputs, source_of
from masksweep.sweep.method.request import Request

Branch = Generator[list[Request], None, None]


@dataclass(frozen=True)
class Network:
    """What masks are trained on."""

    seed: int
    weights: str
    sparse_mask: str | None = None


class Context:
    def __init__(self, experiment: Experiment, inputs: Inputs) -> None:
        self.experiment, self.inputs = experiment, inputs
        source = source_of(experiment, experiment.base.seeds[0])
        self.source = inputs.digest(source)
        self.starts = inputs.entry(source).start_stages(experiment.masks.start)
        self.subroutines = subroutines_of(experiment.subroutines)
        self._digests: dict[tuple[Dataset, Split], str] = {}

    def data(self, dataset: Dataset, split: Split) -> str:
        if (dataset, split) not in self._digests:
            recipe = self.experiment.problem_set(dataset, split)
            self._digests[dataset, split] = self.inputs.digest(recipe)
        return self._digests[dataset, split]

    def seed(self, *purpose: object) -> int:
        """Tasks and models get separate streams, so that pooled base models are independent."""
        task = self.experiment.builtin_task or self.experiment.task_entry.content
        model = self.experiment.builtin_model or self.experiment.model_entry.arguments
        return derive_seed(task, model, *purpose)


def shared(work: Work, *names: str) -> dict[str, Any]:
    """Those of its fields, for other work that follows from it."""
    return {name: getattr(work, name) for name in names}
