"""Work that trains nothing: the controls' random draws, and the overlap of finished masks."""

from dataclasses import dataclass

from masksweep.analysis.overlap import overlaps
from masksweep.masks.ablation import random_mask
from masksweep.models.encoder import build
from masksweep.store.mask_files import read_mask
from masksweep.trainables.mask import measure_ablations
from masksweep.trainables.networks import read_weights, write_weights
from masksweep.trainables.trainer import Findings, Trainer
from masksweep.trainables.work import OverlapWork, RandomMaskWork, RandomNetworkWork
from masksweep.trainables.workspace import Workspace


@dataclass
class RandomNetwork(Trainer):
    work: RandomNetworkWork
    workspace: Workspace

    def finish(self) -> Findings:
        _, blueprint = read_weights(self.workspace.folder, self.work.weights)
        weights = build(blueprint, self.work.seed).state_dict()
        write_weights(self.workspace.folder, self.work.id, blueprint, weights)
        return Findings()


@dataclass
class RandomMask(Trainer):
    work: RandomMaskWork
    workspace: Workspace

    def finish(self) -> Findings:
        work = self.work
        network = self.workspace.network(work.weights, work.sparse_mask)
        mask = random_mask(network.read_mask(work.mask), network.eligible, work.seed)
        feeds = self.workspace.frozen_feeds(list(work.measure_ablated.values()), work.start)
        return measure_ablations(work.id, network, mask, work.measure_ablated, feeds)


@dataclass
class Overlap(Trainer):
    work: OverlapWork
    workspace: Workspace

    def finish(self) -> Findings:
        network = self.workspace.network(self.work.weights, self.work.sparse_mask)
        eligible = {name: int(mask.count_nonzero()) for name, mask in network.eligible.items()}
        repeats = [[read_mask(self.workspace.folder, id) for id in ids] for ids in self.work.masks]
        return Findings(tensors=list(overlaps(repeats, eligible)))
