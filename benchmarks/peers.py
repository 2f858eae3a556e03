"""The same work, as one would write it with NeuroSurgeon or with PyTorch alone."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from masksweep.models.images import scale
from masksweep.models.staged import Staged
from masksweep.objectives import odd_one_out
from masksweep.store.records import History
from masksweep.trainables.augment import augment
from masksweep.trainables.devices import tf32
from masksweep.trainables.feed import autocast, shuffled_batches
from masksweep.trainables.networks import load_encoder
from masksweep.trainables.simclr import Images, contrast, rate_at
from tests.studies import Bench


def timed(epochs: int, run_epoch: Callable[[int], Tensor]) -> History:
    history: History = {"loss": [], "train_seconds": []}
    for epoch in range(epochs):
        started = time.perf_counter()
        result = run_epoch(epoch)  # a loss, or embeddings
        history["loss"].append((odd_one_out.loss(result) if result.ndim else result).item())
        history["train_seconds"].append(time.perf_counter() - started)
    return history


class Stock(nn.Module):
    """The stock forward pass, in torch's default memory layout. Texts are tokenised beforehand."""

    def __init__(self, bench: Bench, work: Any, padded_to: int | None = None) -> None:
        super().__init__()
        self.device, self.padded_to = bench.workspace.device, padded_to
        encoder = load_encoder(bench.folder, work.weights, work.seed)
        self.encoder = encoder.to(self.device, memory_format=torch.contiguous_format)
        if isinstance(work.train, str):
            items, self.index = bench.workspace.problems(work.train)
            self.items = encoder.encode(items).to(self.device)

    def forward(self, problems: np.ndarray) -> Tensor:
        batch = self.items.take(self.index[problems].ravel())
        padded = batch.padded()
        if isinstance(self.encoder, Staged):
            return self.encoder.call(padded.values, padded.attention_mask).unflatten(0, (-1, 4))
        if batch.lengths is None:
            return self.embed_images(batch.values).unflatten(0, (-1, 4))
        more = self.padded_to - batch.lengths.max() if self.padded_to else 0
        tokens, mask = (
            functional.pad(part, (0, more)) for part in (padded.values, padded.attention_mask)
        )
        return self.encoder.network(tokens, mask).last_hidden_state[:, 0].unflatten(0, (-1, 4))

    def embed_images(self, images: Tensor) -> Tensor:
        return self.encoder.head(self.encoder.network(scale(images).contiguous()))


def neurosurgeon(bench: Bench, work: Any, job: str, padded_to: int | None = None) -> History:
    return train_circuit(bench, work, padded_to)[1]


def train_circuit(bench: Any, work: Any, padded_to: int | None = None) -> tuple[Any, History]:
    from NeuroSurgeon.Models.circuit_model import CircuitModel
    from NeuroSurgeon.Models.model_configs import CircuitConfig

    stock = Stock(bench, work, padded_to)
    config = CircuitConfig(
        mask_method="continuous_sparsification",
        mask_hparams={
            "ablation": "none",
            "mask_unit": "weight",
            "mask_bias": False,
            "mask_init_value": work.init,
        },
        target_layers=[
            f"encoder.{name}".removesuffix(".weight") for name in stock.encoder.maskable(work.start)
        ],
        freeze_base=True,
        add_l0=True,
        l0_lambda=work.penalty,
    )
    circuit = CircuitModel(config, stock).to(stock.device)
    circuit.train()
    for module in circuit.modules():  # the method uses no dropout
        if isinstance(module, nn.Dropout):
            module.p = 0
        module.training &= "Attention" not in type(module).__name__
    optimizer = torch.optim.Adam([p for p in circuit.parameters() if p.requires_grad], work.lr)

    def run_epoch(epoch: int) -> Tensor:
        circuit.temperature = work.final_temperature ** ((epoch + 1) / work.epochs)
        losses = []
        for batch in shuffled_batches(
            len(stock.index), work.batch_size, _rng(work, epoch), work.steps_per_epoch
        ):
            with autocast(stock.device, work.precision):
                embeddings = circuit.wrapped_model(batch)
            loss = odd_one_out.loss(embeddings.float())
            _descend(optimizer, loss + work.penalty * circuit._compute_l0_loss())
            losses.append(loss.detach())
        return torch.stack(losses).mean()

    with tf32(True):
        return circuit, timed(work.epochs, run_epoch)


def plain_mask(bench: Bench, work: Any, job: str) -> History:
    stock = Stock(bench, work).requires_grad_(False)
    weights = {f"encoder.{name}": w for name, w in stock.encoder.maskable(work.start).items()}
    scores = {n: torch.full_like(w, work.init, requires_grad=True) for n, w in weights.items()}
    optimizer = torch.optim.Adam(scores.values(), work.lr)

    def run_epoch(epoch: int) -> Tensor:
        temperature, losses = work.final_temperature ** ((epoch + 1) / work.epochs), []
        for batch in shuffled_batches(len(stock.index), work.batch_size, _rng(work, epoch)):
            soft = {name: torch.sigmoid(temperature * score) for name, score in scores.items()}
            masked = {name: weights[name] * mask for name, mask in soft.items()}
            with autocast(stock.device, work.precision):
                embeddings = torch.func.functional_call(stock, masked, (batch,))
            losses.append(odd_one_out.loss(embeddings.float()))
            _descend(optimizer, losses[-1] + work.penalty * sum(m.sum() for m in soft.values()))
        return torch.stack(losses).mean()

    with tf32(True):
        return timed(work.epochs, run_epoch)


def plain(bench: Bench, work: Any, job: str) -> History:
    stock = Stock(bench, work)
    optimizer = torch.optim.Adam(stock.parameters(), work.lr)
    images = Images(bench.workspace, work.train) if job == "simclr" else None

    def loss_of(batch: np.ndarray, rng: np.random.Generator) -> Tensor:
        if images is None:
            return odd_one_out.loss(stock(batch))
        views = augment(images.take(batch).to(stock.device).repeat(2, 1, 1, 1), rng)
        return contrast(stock.embed_images(views), work.temperature)[0]

    def train(epoch: int) -> Tensor:
        rng, count = _rng(work, epoch), len(images or stock.index)
        if images:
            optimizer.param_groups[0]["lr"] = rate_at(epoch, work)
        batches = shuffled_batches(count, work.batch_size, rng)
        return torch.stack([_descend(optimizer, loss_of(batch, rng)) for batch in batches]).mean()

    @torch.no_grad()
    def evaluate(epoch: int) -> Tensor:
        batches = shuffled_batches(len(stock.index), work.batch_size, _rng(work, epoch))
        return torch.cat([stock(batch) for batch in batches])

    with tf32(job != "evaluation"):
        return timed(work.epochs, evaluate if job == "evaluation" else train)


def _rng(work: Any, epoch: int) -> np.random.Generator:
    return np.random.default_rng([work.seed, epoch])


def _descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> Tensor:
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.detach()
