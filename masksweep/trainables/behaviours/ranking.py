"""Scoring the intact model, and ranking its units for a behaviour."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from masksweep.core.errors import look_up
from masksweep.core.work import IntactWork, RankingWork
from masksweep.masks.rankings import RANKINGS
from masksweep.models.encoder import Weights
from masksweep.store.example_files import read_examples
from masksweep.store.mask_files import write_scores
from masksweep.trainables.behaviours.feed import BehaviourFeed
from masksweep.trainables.behaviours.rig import Rig
from masksweep.trainables.feed import Numbers, shuffled_batches
from masksweep.trainables.gradients import Backpropagation
from masksweep.trainables.trainer import EpochTrainer, Findings, Trainer
from masksweep.trainables.workspace import Workspace


@dataclass
class Intact(Trainer):
    work: IntactWork
    workspace: Workspace

    def finish(self) -> Findings:
        examples = read_examples(self.workspace.folder, self.work.examples)
        feed = BehaviourFeed(
            Rig(self.workspace, self.work.weights).subject, examples, self.work.metric
        )
        feed.take_shortcuts(self.workspace.cache, "")
        clean = feed.score_all(None)
        other = feed.score_all(None, counterfactual=True) if examples[0].counterfactual else None
        rows = [
            {key: getattr(example, key) for key in ("row", "split", "group", "used")}
            | {"clean": clean[n], "counterfactual": None if other is None else other[n]}
            | {"same_length": len(example.counterfactual or example.prompt) == len(example.prompt)}
            for n, example in enumerate(examples)
        ]
        seen = np.array([example.split != "test" for example in examples])
        gap = (clean - (0 if other is None else other))[seen]
        # A counterfactual that changes nothing leaves no scale for what is retained.
        is_apart = gap.mean() > 2 * gap.std() / np.sqrt(len(gap))
        return Findings(
            {"val_acc": float((clean[seen] > 0).mean()), "is_apart": float(is_apart)}, rows
        )


class RankingTrainer(EpochTrainer):
    work: RankingWork

    def __init__(self, work: RankingWork, workspace: Workspace) -> None:
        super().__init__()
        self.work = work
        self._folder = workspace.folder
        rig = Rig(workspace, work.weights, work.unit)
        self._method = look_up("method", work.method, RANKINGS)
        self.train = rig.feed(work.behaviour, "train")
        clean, baseline = rig.ends(work.behaviour, "train")
        self._clean = rig.subject.upload(clean.astype(np.float32))
        self._scale = float((clean - baseline).mean())
        self.scores = torch.zeros(
            self._method.rows, rig.gates.count, device=workspace.device, requires_grad=True
        )
        self._gates = torch.zeros_like(self.scores[0], requires_grad=True)
        self._steps, self._all_steps = 0, work.epochs * (work.steps_per_epoch or 1)
        self.optimizer = self._method.optimizer(torch.optim, self.scores, work.lr, self._all_steps)
        self.backpropagate = Backpropagation([self._gates])

    def learned(self) -> Weights:
        return {"scores": self.scores}

    def begin_epoch(self, rng: np.random.Generator) -> list[np.ndarray]:
        batches = shuffled_batches(
            len(self.train), self.work.batch_size, rng, self.work.steps_per_epoch
        )
        self._steps = self.epoch * len(batches)
        return batches

    def train_step(self, batch: Numbers, rng: np.random.Generator) -> Tensor:
        def shortfall(rows: np.ndarray) -> Tensor:
            clean = self._clean.index_select(0, self.train.subject.upload(rows))
            return (clean - self.train.score(rows, self._gates)) / self._scale

        gates = self._method.gates(self.scores[0], (self._steps + 0.5) / self._all_steps, rng)
        self._steps += 1
        self._gates.detach().copy_(gates.detach())
        loss = self.backpropagate(batch, shortfall, self._method.loss)
        gates.backward(self._gates.grad)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss

    def validate(self) -> dict[str, float]:
        return {}

    def finish(self) -> Findings:
        write_scores(
            self._folder, self.work.id, self._method.result(self.scores.detach()).cpu().numpy()
        )
        return Findings()
