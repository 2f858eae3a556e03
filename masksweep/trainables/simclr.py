"""SimCLR pretraining (Chen et al., 2020). Only the backbone is carried over."""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from masksweep.core.work import PretrainWork
from masksweep.models.batch import Batch
from masksweep.trainables.augment import augment
from masksweep.trainables.feed import Numbers, autocast, shuffled_batches
from masksweep.trainables.networks import load_encoder, write_weights
from masksweep.trainables.trainer import Findings, WeightTrainer
from masksweep.trainables.workspace import Workspace

FINAL_RATE_SHARE = 1 / 50


def contrast(embeddings: Tensor, temperature: float) -> tuple[Tensor, Tensor]:
    """The loss, and whether each view's partner is among its five nearest.

    The first half of the embeddings and the second are two views of the same images.
    """
    unit = functional.normalize(embeddings.float(), dim=-1)
    similarity = (unit @ unit.T / temperature).fill_diagonal_(-math.inf)
    partners = torch.arange(len(unit), device=unit.device).roll(len(unit) // 2)
    as_near = similarity >= similarity.gather(1, partners[:, None])
    return functional.cross_entropy(similarity, partners), as_near.sum(1) <= 5


def rate_at(epoch: int, work: PretrainWork) -> float:
    cosine = (1 + math.cos(math.pi * epoch / work.epochs)) / 2
    return work.lr * (FINAL_RATE_SHARE + (1 - FINAL_RATE_SHARE) * cosine)


class Images:
    """The last two images of each problem, from several problem sets."""

    def __init__(self, workspace: Workspace, digests: list[str]) -> None:
        self._sets = [workspace.problems(digest) for digest in digests]
        self.places = np.array(
            [
                (s, item)
                for s, (_, index) in enumerate(self._sets)
                for item in np.unique(index[:, 2:])
            ]
        )

    def __len__(self) -> int:
        return len(self.places)

    def take(self, numbers: np.ndarray) -> Tensor:
        images = [self._sets[s][0][item] for s, item in self.places[numbers]]
        return torch.from_numpy(np.stack(images))


class SimclrTrainer(WeightTrainer):
    work: PretrainWork

    def __init__(self, work: PretrainWork, workspace: Workspace) -> None:
        workspace.release()
        self.work, self.folder = work, workspace.folder
        self.encoder = load_encoder(workspace.folder, work.weights, work.seed).to(workspace.device)
        super().__init__(self.encoder, work.lr)
        self.train, self.val = Images(workspace, work.train), Images(workspace, work.val)

    @property
    def best_epoch(self) -> int:
        """By top-5 accuracy, and among equals by loss."""
        losses, accuracies = (np.array(self.history[name]) for name in ("val_loss", "val_acc"))
        return int(np.lexsort((losses, -accuracies))[0]) + 1

    def begin_epoch(self, rng: np.random.Generator) -> list[np.ndarray]:
        self.optimizer.param_groups[0]["lr"] = rate_at(self.epoch, self.work)
        return shuffled_batches(len(self.train), self.work.batch_size, rng)

    def train_step(self, batch: Numbers, rng: np.random.Generator) -> Tensor:
        views = self._views(self.train.take(np.asarray(batch)), rng)
        embed = partial(self._embed, precision=self.work.precision)
        return self.descend(views, embed, lambda both: contrast(both, self.work.temperature)[0])

    @torch.no_grad()
    def validate(self) -> dict[str, float]:
        rng = np.random.default_rng(self.work.seed)  # the same views in every epoch
        batches = shuffled_batches(len(self.val), self.work.batch_size, rng)
        results = []
        for batch in batches:
            parts = self._views(self.val.take(batch), rng).chunk(self.backpropagate.parts)
            results.append(
                contrast(torch.cat(list(map(self._embed, parts))), self.work.temperature)
            )
        hits = torch.cat([found for _, found in results])
        loss = sum(loss.item() * len(found) for loss, found in results) / len(hits)
        return {"val_loss": loss, "val_acc": hits.double().mean().item()}

    def store(self) -> None:
        backbone = {name: t for name, t in self.best.items() if name.startswith("network.")}
        write_weights(self.folder, self.work.id, self.encoder.blueprint, backbone)

    def finish(self) -> Findings:
        self.store()
        return Findings({"val_acc": self.history["val_acc"][self.best_epoch - 1]})

    def _views(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        return augment(images.to(self.encoder.device, non_blocking=True).repeat(2, 1, 1, 1), rng)

    def _embed(self, views: Tensor, precision: str = "float32") -> Tensor:
        with autocast(views.device, precision):
            return self.encoder.run(Batch(views)).values
