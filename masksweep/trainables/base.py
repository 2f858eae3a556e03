"""Training a base model, and keeping its epoch of least validation loss."""

from functools import partial

import numpy as np
from torch import Tensor

from masksweep.core.errors import look_up
from masksweep.core.work import BaseWork
from masksweep.objectives import OBJECTIVES
from masksweep.trainables.feed import Numbers, shuffled_batches
from masksweep.trainables.networks import load_encoder, write_weights
from masksweep.trainables.replay import Replay
from masksweep.trainables.trainer import Findings, WeightTrainer
from masksweep.trainables.workspace import Workspace

# Training has converged when this many epochs have lowered the validation loss by less than this.
_SETTLING_EPOCHS, _LEAST_GAIN = 2, 0.01


class BaseTrainer(WeightTrainer):
    work: BaseWork

    def __init__(self, work: BaseWork, workspace: Workspace) -> None:
        workspace.release()
        self.work, self.workspace = work, workspace
        self.objective = look_up("objective", work.objective, OBJECTIVES)
        self.encoder = load_encoder(workspace.folder, work.weights, work.seed).to(workspace.device)
        super().__init__(self.encoder, work.lr)
        self.train = workspace.feed(self.encoder, work.train)
        self.val = workspace.feed(self.encoder, work.val)
        self.replay = Replay() if self.train.is_replayable else None

    @property
    def best_epoch(self) -> int:
        return int(np.argmin(self.history["val_loss"])) + 1 if self.history else 0

    @property
    def finished(self) -> bool:
        is_stuck = self.epoch - self.best_epoch >= self.work.patience
        return super().finished or is_stuck or self._has_converged()

    def _has_converged(self) -> bool:
        """A plateau under the gate is not convergence: a subroutine may yet be learned."""
        if self.work.enough is None or self.epoch <= _SETTLING_EPOCHS:
            return False
        losses = self.history["val_loss"]
        gain = min(losses[:-_SETTLING_EPOCHS]) - min(losses)
        return (
            self.history["val_acc"][self.best_epoch - 1] >= self.work.enough and gain < _LEAST_GAIN
        )

    def begin_epoch(self, rng: np.random.Generator) -> list[np.ndarray]:
        return shuffled_batches(
            len(self.train), self.work.batch_size, rng, self.work.steps_per_epoch
        )

    def train_step(self, batch: Numbers, rng: np.random.Generator) -> Tensor:
        embed = partial(self.train.embed, weights={}, precision=self.work.precision)
        return self.descend(batch, embed, self.objective.loss)

    def validate(self) -> dict[str, float]:
        embeddings = self.val.embed_all({})
        return {
            "val_loss": self.objective.loss(embeddings).item(),
            "val_acc": self.objective.accuracy(embeddings),
        }

    def finish(self) -> Findings:
        self.encoder.load_state_dict(self.best)
        write_weights(self.workspace.folder, self.work.id, self.encoder.blueprint, self.best)
        accuracies = {
            name: self.objective.accuracy(self.workspace.feed(self.encoder, digest).embed_all({}))
            for name, digest in self.work.measure.items()
        }
        return Findings(self.validate() | accuracies)
