"""How far a study has come. The driver publishes this beside the tables."""

from typing import Literal

from pydantic import AliasChoices, BaseModel, Field


class StepProgress(BaseModel):
    done: int = 0
    total: int = 0  # supposes that what has not run yet will pass its gate


class RunningTrial(BaseModel):
    id: str
    label: str
    epoch: int
    epochs: int


class Progress(BaseModel):
    # A driver that was killed leaves "running"; `masksweep.load` reads that as "stopped".
    state: Literal["running", "finished", "stopped"]
    updated: float  # seconds since the Unix epoch
    steps: dict[str, StepProgress] = Field(
        default={}, validation_alias=AliasChoices("steps", "stages")
    )
    running: list[RunningTrial] = []
    failures: dict[str, str] = {}  # a trial's label, and its error
    trained: int = 0  # trials that the latest run of the command carried out
    seconds_left: float | None = None

    @property
    def done(self) -> int:
        return sum(step.done for step in self.steps.values())

    @property
    def total(self) -> int:
        return sum(step.total for step in self.steps.values())
