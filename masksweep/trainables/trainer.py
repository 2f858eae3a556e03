"""The loop that every kind of training shares."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from masksweep.core.work import TrainingWork
from masksweep.masks.learner import adam
from masksweep.models.encoder import Weights
from masksweep.store.records import History, epochs_in
from masksweep.trainables.devices import tf32
from masksweep.trainables.feed import Numbers
from masksweep.trainables.gradients import Backpropagation
from masksweep.trainables.replay import Replay


@dataclass
class Findings:
    metrics: dict[str, float] = field(default_factory=dict)
    tensors: list[dict[str, Any]] = field(default_factory=list)


class Trainer:
    """Built from a piece of work and a workspace. Work without epochs only has `finish`."""

    def finish(self) -> Findings:
        """Store the weights or the mask, and measure them."""
        raise NotImplementedError

    def store(self) -> None:
        """Store the weights that later work starts from, if it has any."""


class EpochTrainer(Trainer):
    work: TrainingWork
    optimizer: torch.optim.Optimizer
    backpropagate: Backpropagation
    replay: Replay | None = None

    def __init__(self) -> None:
        self.history: History = {}

    @property
    def epoch(self) -> int:
        """How many epochs are complete."""
        return epochs_in(self.history)

    @property
    def finished(self) -> bool:
        return self.epoch >= self.work.epochs

    def run_epoch(self) -> None:
        started = time.perf_counter()
        # Each epoch has its own random stream, so a checkpoint needs to hold no random state.
        rng = np.random.default_rng([self.work.seed, self.epoch])
        total: Tensor | float = 0.0
        count = 0
        with tf32(True):
            for batch in self.begin_epoch(rng):
                total = total + self.step(batch, rng) * len(batch)  # it stays on the device
                count += len(batch)
        row = {"loss": float(total) / count, "train_seconds": time.perf_counter() - started}
        for column, value in (row | self.validate()).items():
            self.history.setdefault(column, []).append(value)

    def step(self, batch: np.ndarray, rng: np.random.Generator) -> Tensor:
        if self.replay is None:
            return self.train_step(batch, rng)
        return self.replay(lambda numbers: self.train_step(numbers, rng), batch)

    def begin_epoch(self, rng: np.random.Generator) -> Iterable[np.ndarray]:
        """Advance any schedule, and return the epoch's batches."""
        raise NotImplementedError

    def train_step(self, batch: Numbers, rng: np.random.Generator) -> Tensor:
        """Update on one batch, and return its loss."""
        raise NotImplementedError

    def validate(self) -> dict[str, float]:
        raise NotImplementedError

    def learned(self) -> Weights:
        """The tensors that training changes in place, apart from the optimiser's."""
        raise NotImplementedError

    def state(self) -> Weights:
        moments = {
            f"optimizer/{number}/{key}": value
            for number, entry in self.optimizer.state_dict()["state"].items()
            for key, value in entry.items()
        }
        return self.learned() | moments

    def restore(self, state: Weights, history: History) -> None:
        with torch.no_grad():
            for name, tensor in self.learned().items():
                tensor.copy_(state.pop(name))
        parameters = self.optimizer.param_groups[0]["params"]
        moments: dict[int, Weights] = {}
        for name, value in state.items():
            _, number, key = name.split("/")
            if value.ndim:  # fused Adam takes for granted that moments lie in memory as weights do
                value = torch.empty_like(parameters[int(number)]).copy_(value)
            moments.setdefault(int(number), {})[key] = value
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": moments})
        self.history = history


class WeightTrainer(EpochTrainer):
    """Trains a module's own weights with Adam, and remembers those of the best epoch."""

    def __init__(self, module: torch.nn.Module, lr: float) -> None:
        super().__init__()
        self.module = module
        self.optimizer = adam(list(module.parameters()), lr)
        self.backpropagate = Backpropagation([p for p in module.parameters() if p.requires_grad])
        self.best = {name: tensor.clone() for name, tensor in module.state_dict().items()}

    @property
    def best_epoch(self) -> int:
        """The epoch whose weights are kept, counted from 1."""
        raise NotImplementedError

    def descend(
        self, batch: Any, embed: Callable[[Any], Tensor], loss_of: Callable[[Tensor], Tensor]
    ) -> Tensor:
        loss = self.backpropagate(batch, embed, loss_of)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss

    def run_epoch(self) -> None:
        super().run_epoch()
        if self.best_epoch == self.epoch:
            for name, tensor in self.module.state_dict().items():
                self.best[name].copy_(tensor)

    def learned(self) -> Weights:
        return self.module.state_dict(prefix="now/") | {
            f"best/{n}": t for n, t in self.best.items()
        }
