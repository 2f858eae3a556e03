"""Training a base model, and keeping its epoch of least validation loss."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from torch import Tensor

from masksweep.core.errors import look_up
from masksweep.core.work import BaseWork
from masksweep.models.encoder import Encoder
from masksweep.objectives import OBJECTIVES
from masksweep.trainables.feed import Numbers, shuffled_batches
from masksweep.trainables.networks import encoder_with, load_encoder, read_weights, write_weights
from masksweep.trainables.replay import Replay
from masksweep.trainables.trainer import Findings, Trainer, WeightTrainer
from masksweep.trainables.workspace import Workspace

# Training has converged when this many epochs have lowered the validation loss by less than this.
_SETTLING_EPOCHS, _LEAST_GAIN = 2, 0.01


def base_trainer(work: BaseWork, workspace: Workspace) -> Trainer:
    return (BaseTrainer if work.epochs else UntrainedBase)(work, workspace)


def measure(work: BaseWork, embed: Callable[[str], Tensor]) -> Findings:
    objective, validation = look_up("objective", work.objective, OBJECTIVES), embed(work.val)
    metrics = {
        "val_loss": objective.loss(validation).item(),
        "val_acc": objective.accuracy(validation),
    }
    return Findings(
        metrics | {name: objective.accuracy(embed(d)) for name, d in work.measure.items()}
    )


@dataclass
class UntrainedBase(Trainer):
    """A network that is studied as it stands. It is only measured."""

    work: BaseWork
    workspace: Workspace

    def store(self) -> None:
        self._load()

    def finish(self) -> Findings:
        encoder = self._load().to(self.workspace.device)
        return measure(self.work, lambda digest: self.workspace.feed(encoder, digest).embed_all({}))

    def _load(self) -> Encoder:
        work, folder = self.work, self.workspace.folder
        self.workspace.release()
        given, blueprint = read_weights(folder, work.weights)
        encoder = encoder_with(given, blueprint, work.seed)
        if given.keys() >= encoder.state_dict().keys():
            write_weights(folder, work.id, {"same_as": work.weights}, {})
        else:  # the rest was drawn from the seed
            write_weights(folder, work.id, blueprint, encoder.state_dict())
        return encoder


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

    def store(self) -> None:
        write_weights(self.workspace.folder, self.work.id, self.encoder.blueprint, self.best)

    def finish(self) -> Findings:
        self.encoder.load_state_dict(self.best)
        self.store()
        return measure(self.work, lambda d: self.workspace.feed(self.encoder, d).embed_all({}))
