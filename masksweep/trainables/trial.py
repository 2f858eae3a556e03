"""Carrying out one piece of work, an epoch at a time, with checkpoints. It needs no Ray."""

import math
import os
import pkgutil
import time
from collections.abc import Callable
from typing import Any

import psutil
import torch

from masksweep.core import work as works
from masksweep.core.settings import Resources
from masksweep.core.work import Work
from masksweep.models.compiling import compiling
from masksweep.store import tensor_files
from masksweep.store.records import History, Record
from masksweep.trainables.devices import tf32
from masksweep.trainables.trainer import EpochTrainer, Findings, Trainer
from masksweep.trainables.workspace import Workspace

_EPOCHS_WORTH_COMPILING = 30
# By name, so that a worker waits only for the imports that its own work needs.
TRAINERS: dict[type[Work], str] = {
    works.PretrainWork: "simclr:SimclrTrainer",
    works.BaseWork: "base:base_trainer",
    works.MaskWork: "mask:MaskTrainer",
    works.MagnitudeWork: "controls:Magnitude",
    works.RandomNetworkWork: "controls:RandomNetwork",
    works.RandomMaskWork: "controls:RandomMask",
    works.DamageCurveWork: "damage:DamageCurve",
    works.RandomDamageWork: "damage:RandomDamage",
    works.EvaluationWork: "controls:Evaluation",
    works.OverlapWork: "controls:Overlap",
    works.IntactWork: "behaviours.ranking:Intact",
    works.RankingWork: "behaviours.ranking:RankingTrainer",
    works.SizesWork: "behaviours.measuring:Sizes",
    works.InterventionWork: "behaviours.measuring:Interventions",
    works.FaithfulnessWork: "behaviours.measuring:Faithfulness",
    works.UnitsWork: "behaviours.measuring:Units",
}


def trainer_class(work: Work) -> Callable[[Any, Workspace], Trainer]:
    return pkgutil.resolve_name(f"{__package__}.{TRAINERS[type(work)]}")


class Trial:
    def __init__(self, work: Work, workspace: Workspace, resources: Resources) -> None:
        make_trainer = trainer_class(work)
        self._started = self._saved = time.monotonic()
        self.work, self._workspace, self._folder = work, workspace, workspace.folder
        self._checkpoint_seconds = resources.checkpoint_seconds
        self._compile = resources.compile is True or (
            resources.compile == "auto"
            and workspace.device.type == "cuda"
            and getattr(work, "epochs", 0) >= _EPOCHS_WORTH_COMPILING
        )
        if workspace.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats()
        with tf32(False):
            self.trainer = make_trainer(work, workspace)
        self.resumed_at, self._final_seconds = 0, 0.0
        if isinstance(self.trainer, EpochTrainer):
            self._resume(self.trainer)
        self._judged = not self.resumed_at

    @property
    def history(self) -> History:
        return self.trainer.history if isinstance(self.trainer, EpochTrainer) else {}

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @tf32(False)
    def step(self) -> Record | None:
        """Run an epoch. After the last, store and return the record."""
        trainer = self.trainer
        if not self._judged:
            # The scheduler may not have seen the checkpoint's epoch, and may prune there.
            self._judged = True
            return None
        if isinstance(trainer, EpochTrainer) and not trainer.finished:
            with compiling(self._compile):
                trainer.run_epoch()
            if not all(math.isfinite(values[-1]) for values in trainer.history.values()):
                reason = f"not a number in epoch {trainer.epoch}; try a lower learning rate"
                return self._conclude(Findings(), reason)
            if not trainer.finished:
                self._checkpoint_if_due(trainer)
                return None
        started = time.monotonic()
        findings = trainer.finish()
        self._final_seconds = time.monotonic() - started
        return self._conclude(findings)

    def run(self) -> Record:
        while (record := self.step()) is None:
            pass
        return record

    def _conclude(self, findings: Findings, divergence: str | None = None) -> Record:
        trainer, seals = self.trainer, self._folder.seals
        record = Record(
            "diverged" if divergence else "finished",
            divergence,
            findings.metrics,
            self.history,
            findings.tensors,
            self.seconds,
            provenance={
                "work": self.work.describe(),
                **self._workspace.description,
                "process": os.getpid(),
                "memory_bytes": psutil.Process().memory_info().rss,
                "gpu_bytes": torch.cuda.max_memory_allocated(),
                "batch_parts": trainer.backpropagate.parts
                if isinstance(trainer, EpochTrainer)
                else 1,
                "seal": seals.get(self.work.id),
                "rests_on": {id: seals[id] for id in self.work.parents if id in seals},
                "final_seconds": self._final_seconds,
                "resumed_at": self.resumed_at,
            },
        )
        self._folder.write_record(self.work.id, record)
        self._folder.remove_checkpoint(self.work.id)
        return record

    def _checkpoint_if_due(self, trainer: EpochTrainer) -> None:
        if time.monotonic() - self._saved >= self._checkpoint_seconds:
            header = {"history": trainer.history, "seconds": self.seconds}
            self._folder.write_checkpoint(self.work.id, tensor_files.pack(trainer.state(), header))
            self._saved = time.monotonic()

    def _resume(self, trainer: EpochTrainer) -> None:
        if not (content := self._folder.read_checkpoint(self.work.id)):
            return  # a damaged checkpoint costs only its own epochs
        state, header = tensor_files.unpack(content)
        trainer.restore(state, header["history"])
        self._started -= header["seconds"]
        self.resumed_at = trainer.epoch
