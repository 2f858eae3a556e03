"""Work that trains nothing: the controls, the magnitude baseline, and masks' overlap."""

from dataclasses import dataclass

from masksweep.core.errors import look_up
from masksweep.core.work import (
    EvaluationWork,
    MagnitudeWork,
    OverlapWork,
    RandomMaskWork,
    RandomNetworkWork,
)
from masksweep.masks.ablation import keep
from masksweep.masks.methods import code_of
from masksweep.masks.overlap import overlaps
from masksweep.masks.random_masks import random_mask
from masksweep.models.encoder import build
from masksweep.objectives import OBJECTIVES
from masksweep.store.mask_files import read_mask
from masksweep.trainables.mask import MaskSite
from masksweep.trainables.networks import read_weights, write_weights
from masksweep.trainables.trainer import Findings, Trainer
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
        site = MaskSite(self.work, self.workspace)
        matched, pool = site.network.read_mask(self.work.mask), site.network.eligible
        if self.work.avoids_mask:
            pool = {name: pool[name] & ~kept for name, kept in matched.items()}
        mask = random_mask(matched, pool, site.units, self.work.seed)
        findings = site.conclude(mask)
        findings.metrics["short_tensors"] = sum(
            int(
                units.total(mask[name]).count_nonzero() < units.total(matched[name]).count_nonzero()
            )
            for name, units in site.units.items()
        )
        return findings


@dataclass
class Magnitude(Trainer):
    work: MagnitudeWork
    workspace: Workspace

    def finish(self) -> Findings:
        site = MaskSite(self.work, self.workspace)
        weights, eligible = site.network.weights, site.network.eligible
        return site.conclude(
            {
                name: code_of(self.work.method)(weights[name], units, self.work.keep)
                & eligible[name]
                for name, units in site.units.items()
            }
        )


@dataclass
class Evaluation(Trainer):
    work: EvaluationWork
    workspace: Workspace

    def finish(self) -> Findings:
        work, objective = self.work, look_up("objective", self.work.objective, OBJECTIVES)
        network = self.workspace.network(work.weights, work.sparse_mask)
        feeds = self.workspace.frozen_feeds(list(work.measure.values()), work.start)
        mask = network.read_mask(work.mask)
        edits = {
            "intact": {},
            "keep": keep(network.weights, mask),
            "remove": network.ablated(mask, work.ablation),
        }
        if not work.interventions:
            return Findings(
                {
                    n: objective.accuracy(feeds[d].embed_all(edits["remove"]))
                    for n, d in work.measure.items()
                }
            )
        rows = [
            {
                "intervention": name,
                "on": int(number),
                "values": objective.credits(feeds[digest].embed_all(edits[name])).tolist(),
            }
            for name in work.interventions
            for number, digest in work.measure.items()
        ]
        return Findings(tensors=rows)


@dataclass
class Overlap(Trainer):
    work: OverlapWork
    workspace: Workspace

    def finish(self) -> Findings:
        network = self.workspace.network(self.work.weights, self.work.sparse_mask)
        eligible = {name: int(mask.count_nonzero()) for name, mask in network.eligible.items()}
        repeats = [[read_mask(self.workspace.folder, id) for id in ids] for ids in self.work.masks]
        return Findings(tensors=list(overlaps(repeats, eligible)))
