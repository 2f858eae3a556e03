"""A piece of work in its place in a study, and the table row that it becomes."""

from dataclasses import dataclass, field
from typing import Any, Literal

from masksweep.analysis.selection import ablation_score, delta, reaches
from masksweep.datasets.problems import Dataset
from masksweep.identity import fingerprint
from masksweep.store.records import Record, epochs_in
from masksweep.study.resolved import Experiment
from masksweep.sweep import pruning
from masksweep.trainables.work import TrainingWork, Work

Stage = Literal[
    "pretrain",
    "base",
    "sparsify",
    "search",
    "repeat",
    "random_network",
    "random_repeat",
    "random_mask",
    "complement_mask",
    "overlap",
]
_SHORT = {"base_model": "seed", "mask_init": "init", "mask_start": "start", "batch_size": "batch"}


# What a forecast takes a trial to give: a pass that wins, so that all which may follow is counted.
SUPPOSED = Record(
    "finished",
    metrics={"val_loss": -1, "val_acc": 2, "subroutine_acc": 1, "kept_weights": 0}
    | {f"{ablation}/abl_target_acc": 0 for ablation in ("zero", "reinitialise")}
    | {f"{ablation}/abl_other_acc": 1 for ablation in ("zero", "reinitialise")},
)


@dataclass(eq=False)
class Request:
    stage: Stage
    experiment: Experiment
    work: Work
    labels: dict[str, Any] = field(default_factory=dict)  # its settings, by column
    record: Record | None = None
    selected: bool = False
    twin: "Request | None" = None  # the repeat that a random mask matches

    @property
    def pruning_gate(self) -> float | None:
        masks = self.experiment.masks
        # The rule has been measured on this kind of mask alone.
        is_covered = (masks.method, masks.unit) == ("continuous_sparsification", "weight")
        applies = self.stage == "search" and masks.early_pruning and is_covered
        return masks.gate if applies and masks.gate else None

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
    def train_problems(self) -> int:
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
        return " ".join([self.stage, "/".join(filter(None, subject)), *settings])

    @property
    def finished(self) -> bool:
        return self.record is not None and self.record.outcome == "finished"

    @property
    def metrics(self) -> dict[str, float]:
        assert self.record is not None
        return self.record.metrics

    @property
    def gate(self) -> tuple[str, float]:
        """The accuracy that it is judged by, and how high that must be."""
        if self.stage in ("base", "sparsify"):
            return "val_acc", self.experiment.base.gate
        return "subroutine_acc", self.experiment.masks.gate

    @property
    def objective(self) -> float:
        """What its search wants more of."""
        if self.stage == "base":
            return -self.metrics["val_loss"]
        return self.metrics["val_acc"] if self.stage == "sparsify" else self.row()["score"]

    def verdict(self) -> tuple[str, str | None]:
        """The status and its reason, under the study's present gates."""
        assert self.record is not None
        if not self.finished:
            return self.record.outcome, self.record.reason
        if self.twin:
            status, reason = self.twin.verdict()
            if short := self.metrics.get("short_tensors"):
                reason = (
                    f"the complement is too small in {short:.0f} tensors, so this removes "
                    f"{self.metrics['kept_weights']:,.0f} weights and the subnetwork has "
                    f"{self.twin.metrics['kept_weights']:,.0f}"
                )
            return status, reason
        if self.stage in ("pretrain", "random_network", "overlap"):
            return "passed", None
        column, gate = self.gate
        if reaches(self.metrics[column], gate):
            return "passed", None
        return "below_gate", f"{column} is {self.metrics[column]:.3f}, under the gate of {gate:g}"

    @property
    def passed(self) -> bool:
        return self.verdict()[0] == "passed"

    def row(self) -> dict[str, Any]:
        """Every column that any table has for it."""
        assert self.record is not None
        experiment, (status, reason) = self.experiment, self.verdict()
        ablation = experiment.masks.ablation
        row = {
            "id": self.work.id,
            "task": experiment.task,
            "model": experiment.model,
            "stage": self.stage,
            "subroutine_a": experiment.subroutines[0],
            "subroutine_b": experiment.subroutines[1],
            **self.labels,
            "method": experiment.masks.method,
            "unit": experiment.masks.unit,
            "ablation": ablation,
            "status": status,
            "reason": reason,
            "epochs": self.epochs,
            "epochs_run": epochs_in(self.record.history),
            "seconds": self.record.seconds,
            "selected": self.selected,
            **{name.removeprefix(f"{ablation}/"): value for name, value in self.metrics.items()},
        }
        if "sub_target_acc" in row:
            row["delta_sub"] = float(delta(row["sub_target_acc"], row["sub_other_acc"]))
        if "abl_target_acc" in row:
            row["delta_abl"] = float(delta(row["abl_target_acc"], row["abl_other_acc"]))
            row["score"] = float(ablation_score(row["abl_target_acc"], row["abl_other_acc"]))
        return row
