"""Networks, to and from the run folder."""

import hashlib
from functools import cached_property

import torch

from masksweep.core.errors import MasksweepError
from masksweep.core.identity import derive_seed
from masksweep.masks.ablation import Mask, ablate, keep
from masksweep.masks.matrices import assign, make_plain
from masksweep.models.encoder import Blueprint, Encoder, Weights, build
from masksweep.models.unfilled import build_to_load
from masksweep.store import format_1, mask_files, tensor_files
from masksweep.store.run_folder import RunFolder


def write_weights(folder: RunFolder, id: str, blueprint: Blueprint, weights: Weights) -> None:
    folder.write_sealed(f"weights/{id}.safetensors", tensor_files.pack(weights, blueprint))


def read_weights(folder: RunFolder, id: str) -> tuple[Weights, Blueprint]:
    weights, blueprint = tensor_files.unpack(folder.require(f"weights/{id}.safetensors"))
    if "same_as" in blueprint:  # a network that was not trained is stored once
        return read_weights(folder, blueprint["same_as"])
    return weights, format_1.upgraded(blueprint)


def load_encoder(folder: RunFolder, id: str, seed: int = 0) -> Encoder:
    return encoder_with(*read_weights(folder, id), seed)


def encoder_with(weights: Weights, blueprint: Blueprint, seed: int) -> Encoder:
    """Whatever the weights lack, such as a head after pretraining, is initialised from the seed."""
    encoder = build_to_load(blueprint, seed, weights.keys())
    if unknown := encoder.load_state_dict(weights, strict=False).unexpected_keys:
        raise MasksweepError(
            "The stored weights do not fit the model as the installed libraries build it "
            f"({unknown[0]}). Install the versions that the run folder's versions.json names."
        )
    return encoder


class FrozenNetwork:
    """A base model or a random network, whose weights no trial changes."""

    def __init__(
        self, folder: RunFolder, weights: str, sparse_mask: str | None, device: torch.device
    ) -> None:
        self.folder, self.key = folder, (weights, sparse_mask)
        self.encoder = load_encoder(folder, weights)
        make_plain(self.encoder)
        self.encoder.requires_grad_(False).to(device)
        self.weights = self.encoder.maskable()
        # The weights that exist: all of them, but for a sparse base model.
        self.eligible = {
            name: torch.tensor(True, device=device).expand_as(weight)
            for name, weight in self.weights.items()
        }
        if sparse_mask:
            self.eligible |= self.read_mask(sparse_mask)
            self.weights = keep(self.weights, self.eligible)
            assign(self.encoder, self.weights)

    @cached_property
    def digest(self) -> str:
        """Of its values. In another run folder the same id may have trained to other weights."""
        content = hashlib.sha256(repr(self.key).encode())
        for tensor in self.encoder.state_dict().values():
            content.update(tensor.cpu().flatten().view(torch.uint8).numpy().data)
        return content.hexdigest()

    def read_mask(self, id: str) -> Mask:
        mask = mask_files.read_mask(self.folder, id)
        return {name: torch.from_numpy(kept).to(self.encoder.device) for name, kept in mask.items()}

    def write_mask(self, id: str, mask: Mask) -> None:
        mask_files.write_mask(self.folder, id, {n: kept.cpu().numpy() for n, kept in mask.items()})

    def ablated(self, mask: Mask, ablation: str) -> Weights:
        return ablate(self.weights, mask, ablation, lambda name: self._fresh[name])

    @cached_property
    def _fresh(self) -> Weights:
        fresh = build(self.encoder.blueprint, derive_seed("reinitialise", self.key))
        make_plain(fresh)
        return fresh.requires_grad_(False).to(self.encoder.device).maskable()


def restore(folder: RunFolder, id: str, ablation: str | None) -> Encoder:
    """A trial's subnetwork, or with an ablation its ablated model, as a module of its own."""
    work = folder.read_record(id).provenance["work"]
    network = FrozenNetwork(folder, work["weights"], work["sparse_mask"], torch.device("cpu"))
    mask = network.read_mask(id)
    weights = network.ablated(mask, ablation) if ablation else keep(network.weights, mask)
    assign(network.encoder, weights)
    return network.encoder


def intact(folder: RunFolder, id: str, stage: str | None) -> Encoder:
    """The network of a base model, whose `stage` is given, or the one that a trial masks."""
    work = folder.read_record(id).provenance["work"]
    weights = id if stage == "base" else work["weights"]
    sparse_mask = id if stage == "sparsify" else work.get("sparse_mask")
    return FrozenNetwork(folder, weights, sparse_mask, torch.device("cpu")).encoder
