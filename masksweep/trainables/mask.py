"""Training a mask over a frozen network, and measuring its subnetwork and its ablation."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from masksweep.core.errors import look_up
from masksweep.core.identity import derive_seed
from masksweep.core.work import MaskingWork, MaskWork
from masksweep.masks.ablation import Mask, keep
from masksweep.masks.learner import MaskLearner
from masksweep.masks.methods import code_of
from masksweep.masks.units import units_of
from masksweep.models.encoder import Weights
from masksweep.objectives import OBJECTIVES
from masksweep.trainables.feed import Numbers, shuffled_batches
from masksweep.trainables.gradients import Backpropagation
from masksweep.trainables.replay import Replay
from masksweep.trainables.trainer import EpochTrainer, Findings
from masksweep.trainables.workspace import Workspace


class MaskSite:
    """The frozen network that a piece of work masks, with the problems that it needs."""

    def __init__(self, work: MaskingWork, workspace: Workspace, also: Sequence[str] = ()) -> None:
        self.work, self.objective = work, look_up("objective", work.objective, OBJECTIVES)
        self.network = workspace.network(work.weights, work.sparse_mask)
        digests = [*also, *work.measure.values(), *work.measure_ablated.values()]
        self.feeds = workspace.frozen_feeds(digests, work.start)
        encoder = self.network.encoder
        self.units = units_of(encoder, encoder.maskable(work.start), work.unit)

    def accuracy(self, digest: str, weights: Weights, problems: np.ndarray | None = None) -> float:
        return self.objective.accuracy(self.feeds[digest].embed_all(weights, problems))

    def conclude(self, mask: Mask) -> Findings:
        """Store a mask, and measure its subnetwork and the paper's ablation of it."""
        work, network = self.work, self.network
        network.write_mask(work.id, mask)
        tensors: list[dict[str, Any]] = [
            {
                "tensor": name,
                "position": position,
                "kept_weights": int(mask[name].count_nonzero()),
                "masked_weights": int(eligible.count_nonzero()),
            }
            for position, (name, eligible) in enumerate(network.eligible.items())
            if name in mask
        ]
        metrics = {c: sum(row[c] for row in tensors) for c in ("kept_weights", "masked_weights")}
        weights = keep(network.weights, mask)
        metrics |= {name: self.accuracy(digest, weights) for name, digest in work.measure.items()}
        weights = network.ablated(mask, "zero")
        metrics |= {f"zero/{n}": self.accuracy(d, weights) for n, d in work.measure_ablated.items()}
        return Findings(metrics, tensors)


class MaskTrainer(EpochTrainer):
    work: MaskWork

    def __init__(self, work: MaskWork, workspace: Workspace) -> None:
        super().__init__()
        self.work, self.site = work, MaskSite(work, workspace, [work.train, work.val])
        self.train, weights = self.site.feeds[work.train], self.site.network.weights
        method = code_of(work.method)(work.final_temperature)
        self.learner = MaskLearner(
            weights,
            self.site.units,
            method,
            work.lr,
            work.init,
            work.penalty,
            work.keep,
            self.site.network.eligible if work.sparse_mask else None,
        )
        self.optimizer = self.learner.optimizer
        self._steps, self._all_steps = 0, 1
        self.backpropagate = Backpropagation(list(self.learner.masked.values()))
        self.replay = (
            Replay() if self.train.is_replayable and not (method.is_noisy or work.keep) else None
        )

    def learned(self) -> Weights:
        steering = self.learner.steering
        return {"scores": self.learner.scores} | ({"penalty": steering.penalty} if steering else {})

    def begin_epoch(self, rng: np.random.Generator) -> list[np.ndarray]:
        work = self.work
        batches = shuffled_batches(len(self.train), work.batch_size, rng, work.steps_per_epoch)
        self._steps, self._all_steps = self.epoch * len(batches), work.epochs * len(batches)
        # The paper's temperature jumps at each epoch's start. A steered mask's rises by the step.
        progress = (self.epoch + (work.keep is None)) / work.epochs
        self.learner.anneal(progress, derive_seed(work.seed, self.epoch))
        return batches

    def train_step(self, batch: Numbers, rng: np.random.Generator) -> Tensor:
        embed = partial(
            self.train.embed, weights=self.learner.masked, precision=self.work.precision
        )
        loss = self.backpropagate(batch, embed, self.site.objective.loss)
        self._steps += 1
        self.learner.update(self._steps / self._all_steps)
        return loss

    def validate(self) -> dict[str, float]:
        site, mask = self.site, self._mask()
        self.learner.refresh(training=False)
        # A steered mask's few steps would take less time than its validation.
        some = (
            np.arange(min(MaskWork.GLANCE, len(site.feeds[self.work.val])))
            if self.work.keep
            else None
        )
        hard = site.accuracy(self.work.val, keep(site.network.weights, mask), some)
        return {
            "temperature": self.learner.method.temperature,
            # NaN scores would pass for an empty mask.
            "hard_acc": math.nan if self.learner.scores.isnan().any() else hard,
            "soft_acc": site.accuracy(self.work.val, self.learner.masked, some),
            "kept_weights": int(sum(kept.count_nonzero() for kept in mask.values())),
            "masked_weights": int(sum(site.network.eligible[n].count_nonzero() for n in mask)),
        }

    def finish(self) -> Findings:
        return self.site.conclude(self._mask())

    def _mask(self) -> Mask:
        eligible = self.site.network.eligible
        return {name: kept & eligible[name] for name, kept in self.learner.hard_mask().items()}
