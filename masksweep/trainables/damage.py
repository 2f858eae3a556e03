"""The control for fragility: random removal that hurts a subroutine as much as its mask's does."""

from dataclasses import dataclass

import numpy as np

from masksweep.core.errors import look_up
from masksweep.core.identity import derive_seed
from masksweep.core.work import DamageCurveWork, RandomDamageWork
from masksweep.masks.random_masks import RandomOrder
from masksweep.masks.units import units_of
from masksweep.objectives import OBJECTIVES
from masksweep.trainables.mask import MaskSite
from masksweep.trainables.trainer import Findings, Trainer
from masksweep.trainables.workspace import Workspace

SHARES = [0, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1]
DRAWS = 3
PROBLEMS = 48  # for each draw, which has other problems: draws differ more than problems do
# The last of a fall to chance can take far more damage, which would wreck the other subroutine too.
AS_MUCH = 0.9


@dataclass
class DamageCurve(Trainer):
    work: DamageCurveWork
    workspace: Workspace

    def finish(self) -> Findings:
        work, accuracy = self.work, look_up("objective", self.work.objective, OBJECTIVES).accuracy
        network = self.workspace.network(work.weights, work.sparse_mask)
        feeds = self.workspace.frozen_feeds(work.partitions, work.start)
        units = units_of(network.encoder, network.encoder.maskable(work.start), work.unit)
        found = np.zeros((len(SHARES), len(work.partitions), DRAWS))
        for draw in range(DRAWS):
            order = RandomOrder(network.eligible, units, derive_seed(work.seed, draw))
            for place, share in enumerate(SHARES):
                weights = network.ablated(order.first(share), work.ablation)
                for side, feed in enumerate(feeds[digest] for digest in work.partitions):
                    problems = (draw * PROBLEMS + np.arange(min(PROBLEMS, len(feed)))) % len(feed)
                    found[place, side, draw] = accuracy(feed.embed_all(weights, problems))
        rows = np.ndenumerate(found.mean(-1))
        return Findings(
            tensors=[{"share": SHARES[p], "side": s, "accuracy": float(a)} for (p, s), a in rows]
        )


@dataclass
class RandomDamage(Trainer):
    work: RandomDamageWork
    workspace: Workspace

    def finish(self) -> Findings:
        work, curve = self.work, self.workspace.folder.read_record(self.work.curve)
        settings = curve.provenance["work"]
        partition = settings["partitions"][work.subroutine]
        site = MaskSite(work, self.workspace, [partition])
        ablated = site.network.ablated(site.network.read_mask(work.mask), settings["ablation"])
        wanted = max(site.accuracy(partition, ablated), site.objective.CHANCE)
        share = matching_share(
            [r["accuracy"] for r in curve.tensors if r["side"] == work.subroutine], wanted
        )
        return site.conclude(RandomOrder(site.network.eligible, site.units, work.seed).first(share))


def matching_share(accuracies: list[float], wanted: float) -> float:
    """Where the curve first comes close to `wanted`, or else to its own lowest point."""
    falling = np.minimum.accumulate(np.nan_to_num(accuracies))
    level = falling[0] - AS_MUCH * (falling[0] - max(wanted, falling[-1]))
    after = int(np.argmax(falling <= level))
    if not after:
        return 0.0
    return float(np.interp(level, falling[[after, after - 1]], [SHARES[after], SHARES[after - 1]]))
