"""Training a mask over a frozen network, and measuring its subnetwork and its ablation."""

import math

import numpy as np
from torch import Tensor

from masksweep.masks.ablation import Mask, keep
from masksweep.masks.learner import MaskLearner
from masksweep.masks.methods import ContinuousSparsification
from masksweep.models.encoder import Weights
from masksweep.trainables import odd_one_out
from masksweep.trainables.feed import Feed
from masksweep.trainables.networks import FrozenNetwork
from masksweep.trainables.trainer import EpochTrainer, Findings
from masksweep.trainables.work import MaskWork
from masksweep.trainables.workspace import Workspace


class MaskTrainer(EpochTrainer):
    work: MaskWork

    def __init__(self, work: MaskWork, workspace: Workspace) -> None:
        super().__init__()
        self.work = work
        self.network = workspace.network(work.weights, work.sparse_mask)
        digests = [work.train, work.val, *work.measure.values(), *work.measure_ablated.values()]
        self.feeds = workspace.frozen_feeds(digests, work.start)
        self.learner = MaskLearner(
            self.network.encoder.maskable(work.start),
            ContinuousSparsification(work.final_temperature),
            work.lr,
            work.init,
            work.penalty,
        )
        self.optimizer = self.learner.optimizer

    def learned(self) -> Weights:
        return {"scores": self.learner.scores}

    def begin_epoch(self, rng: np.random.Generator) -> list[np.ndarray]:
        self.learner.anneal((self.epoch + 1) / self.work.epochs)
        return self.feeds[self.work.train].batches(self.work.batch_size, rng)

    def train_step(self, batch: np.ndarray, rng: np.random.Generator) -> Tensor:
        loss = odd_one_out.loss(self.feeds[self.work.train].embed(batch, self.learner.masked))
        self.learner.step(loss)
        return loss

    def validate(self) -> dict[str, float]:
        val, mask = self.feeds[self.work.val], self._mask()
        hard = odd_one_out.accuracy(val.embed_all(keep(self.network.weights, mask)))
        return {
            "temperature": self.learner.method.temperature,
            # NaN scores would pass for an empty mask.
            "hard_acc": math.nan if self.learner.scores.isnan().any() else hard,
            "soft_acc": odd_one_out.accuracy(val.embed_all(self.learner.masked)),
            "kept_weights": sum(int(kept.count_nonzero()) for kept in mask.values()),
        }

    def finish(self) -> Findings:
        mask = self._mask()
        subnetwork = keep(self.network.weights, mask)
        findings = measure_ablations(
            self.work.id, self.network, mask, self.work.measure_ablated, self.feeds
        )
        for name, digest in self.work.measure.items():
            findings.metrics[name] = odd_one_out.accuracy(self.feeds[digest].embed_all(subnetwork))
        return findings

    def _mask(self) -> Mask:
        eligible = self.network.eligible
        return {name: kept & eligible[name] for name, kept in self.learner.hard_mask().items()}


def measure_ablations(
    id: str, network: FrozenNetwork, mask: Mask, measure: dict[str, str], feeds: dict[str, Feed]
) -> Findings:
    """Store a mask, count it, and ablate it both ways, so that either needs no more training."""
    network.write_mask(id, mask)
    tensors = [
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
    for ablation in ("zero", "reinitialise") if measure else ():
        weights = network.ablated(mask, ablation)
        for name, digest in measure.items():
            metrics[f"{ablation}/{name}"] = odd_one_out.accuracy(feeds[digest].embed_all(weights))
    return Findings(metrics, tensors)
