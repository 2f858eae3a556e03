"""A piece of work in its place in a study, and the table row that it becomes."""

import math
from dataclasses import dataclass, field
from typing import Any

from masksweep.analysis.selection import ablation_score, delta, reaches
from masksweep.core.identity import fingerprint
from masksweep.core.work import MaskWork, TrainingWork, Work
from masksweep.datasets.problems import Dataset
from masksweep.masks.methods import METHODS
from masksweep.store.records import Record, epochs_in
from masksweep.study.resolved import Experiment
from masksweep.sweep.method import pruning
from masksweep.sweep.method.steps import STEPS

_SHORT = {"base_model": "seed", "mask_init": "init", "mask_start": "start", "batch_size": "batch"}


# What a forecast takes a trial to give: a pass that wins, so that all which may follow is counted.
SUPPOSED = Record(
    "finished",
    metrics={"val_loss": -1, "val_acc": 2, "subroutine_acc": 1, "kept_weights": 1}
    | {
        "abl_target_acc": 0,
        "abl_other_acc": 0.9,
        "zero/abl_target_acc": 0,
        "zero/abl_other_acc": 0.9,
    },
)


@dataclass(eq=False)
class Request:
    """A piece of work that the method has asked for, and its record once there is one."""

    step: str  # a name in STEPS
    experiment: Experiment
    work: Work
    labels: dict[str, Any] = field(default_factory=dict)  # its settings, by column
    record: Record | None = None
    selected: bool = False
    matched_run: "Request | None" = None  # the repeat that a random mask matches
    evaluation: "Request | None" = None  # of an ablation that its own record lacks
    chosen_share: float | None = None  # of a ranking's sizes
    measured_on: list[str] = field(default_factory=list)  # the subroutines that its record numbers

    @property
    def pruning_gate(self) -> float | None:
        masks = self.experiment.masks
        is_covered = METHODS[masks.method].prunable and masks.unit == "weight"
        applies = self.step == "search" and masks.early_pruning and is_covered
        return masks.gate if applies and masks.gate else None

    @property
    def pruning_rule(self) -> pruning.Rule:
        return pruning.Rule(self.epochs, self.pruning_gate, self.crossing)

    @property
    def crossing(self) -> float:
        """The epochs that a mask's scores need to reach zero, as Adam moves them by about `lr`."""
        work = self.work
        if not isinstance(work, MaskWork) or work.keep:  # steering shifts them there at once
            return 0
        return abs(work.init) / work.lr / math.ceil(self.train_problems / work.batch_size)

    @property
    def key(self) -> str:
        """The name of its record if it is pruned, which stands only under this rule and gate."""
        if self.pruning_gate is None:
            return self.work.id
        return f"{self.work.id}-pruned-{fingerprint(pruning.VERSION, self.pruning_gate)[:8]}"

    @property
    def epochs(self) -> int:
        return self.work.epochs if isinstance(self.work, TrainingWork) else 0

    @property
    def epochs_run(self) -> int:
        return epochs_in(self.record.history) if self.record else 0

    @property
    def train_problems(self) -> int:
        """How many problems an epoch has."""
        if isinstance(self.work, TrainingWork) and self.work.steps_per_epoch:
            return self.work.steps_per_epoch * self.work.batch_size
        dataset: Dataset = "mask_a" if "subroutine" in self.labels else "base"
        return len(self.experiment.problem_set(dataset, "train"))

    @property
    def label(self) -> str:
        settings = [
            f"{_SHORT.get(name, name)}={value:.3g}"
            if isinstance(value, float)
            else f"{_SHORT.get(name, name)}={value}"
            for name, value in self.labels.items()
            if name not in ("control", "subroutine")
        ]
        subject = [self.experiment.task, self.experiment.model, self.labels.get("subroutine")]
        return " ".join([self.step, "/".join(filter(None, subject)), *settings])

    @property
    def finished(self) -> bool:
        return self.record is not None and self.record.outcome == "finished"

    @property
    def metrics(self) -> dict[str, float]:
        """What was measured, with the study's own ablation under the plain names."""
        assert self.record is not None
        prefix = f"{self.experiment.masks.ablation}/"
        own = {name.removeprefix(prefix): value for name, value in self.record.metrics.items()}
        return own | (self.evaluation.metrics if self.evaluation and self.evaluation.record else {})

    @property
    def gate(self) -> tuple[str, float]:
        """The accuracy that it is judged by, and how high that must be."""
        column, section = STEPS[self.step].gate or ("", "masks")
        return column, getattr(self.experiment, section).gate

    @property
    def objective(self) -> float:
        """What its search wants more of."""
        column, sign = STEPS[self.step].maximises
        return sign * self.row().get(column, -1)

    def verdict(self) -> tuple[str, str | None]:
        """The status and its reason, under the study's present gates."""
        assert self.record is not None
        if not self.finished:
            return self.record.outcome, self.record.reason
        if self.matched_run:
            status, reason = self.matched_run.verdict()
            if short := self.metrics.get("short_tensors"):
                reason = (
                    f"the complement is too small in {short:.0f} tensors, so this removes "
                    f"{self.metrics['kept_weights']:,.0f} weights and the subnetwork has "
                    f"{self.matched_run.metrics['kept_weights']:,.0f}"
                )
            return status, reason
        if not STEPS[self.step].gate:
            return "passed", None
        column, gate = self.gate
        if reaches(self.metrics[column], gate):
            return "passed", None
        return "below_gate", f"{column} is {self.metrics[column]:.3f}, under the gate of {gate:g}"

    @property
    def passed(self) -> bool:
        return self.verdict()[0] == "passed"

    @property
    def may_win(self) -> bool:
        """Whether it passed, was measured, and keeps neither nothing nor everything."""
        if self.step != "search" or not self.passed:
            return self.passed
        metrics = self.metrics
        is_trivial = metrics["kept_weights"] in (0, metrics.get("masked_weights"))
        return not (is_trivial or math.isnan(self.row().get("score", math.nan)))

    def row(self) -> dict[str, Any]:
        """Every column that any table has for it."""
        assert self.record is not None
        experiment, (status, reason) = self.experiment, self.verdict()
        row = {
            "id": self.work.id,
            "task": experiment.task,
            "model": experiment.model,
            "stage": self.step,
            **dict(zip(("subroutine_a", "subroutine_b"), experiment.subroutines, strict=False)),
            **self.labels,
            "method": experiment.masks.method,
            "unit": experiment.masks.unit,
            "ablation": experiment.masks.ablation,
            "status": status,
            "reason": reason,
            "epochs": self.epochs,
            "epochs_run": self.epochs_run,
            "seconds": self.record.seconds,
            "selected": self.selected,
            **self.metrics,
        }
        if "sub_target_acc" in row:
            row["delta_sub"] = float(delta(row["sub_target_acc"], row["sub_other_acc"]))
        if "abl_target_acc" in row:
            row["delta_abl"] = float(delta(row["abl_target_acc"], row["abl_other_acc"]))
            row["score"] = float(ablation_score(row["abl_target_acc"], row["abl_other_acc"]))
        return row
