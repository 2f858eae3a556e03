"""How many CPUs and GPUs each trial gets."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from masksweep.core.errors import MasksweepError
from masksweep.core.work import TrainingWork, Work
from masksweep.study.resolved import Experiment, Study
from masksweep.sweep.method.request import Request

MOST_WAITING = 64
MOST_ON_A_CARD = 16
# A trial is given this many times its tensors' peak, and this much for CUDA itself.
_HEADROOM, _CONTEXT_BYTES = 1.5, 1e9


@dataclass(frozen=True)
class NodeShape:
    """A node of the cluster, or a kind that its autoscaler can start."""

    cpus: float
    gpus: float
    memory_gb: float | None = None
    count: int = 1
    # The rest is known only of a node that is up.
    id: str | None = None
    host: str | None = None
    usable_cpus: int | None = None  # fewer than Ray counts, in a job with a CPU affinity
    card: str | None = None
    card_bytes: float | None = None


class Share(NamedTuple):
    """What one trial gets."""

    threads: int
    gpus: float
    cpus: float  # as Ray counts them


class Placement:
    def __init__(self, study: Study, nodes: list[NodeShape]) -> None:
        """Refuses what no node could ever hold, because Ray would wait for ever."""
        self._resources, self._experiments = study.resources, study.experiments
        self._nodes = [node for node in nodes if node.cpus >= 1]
        self._card_bytes = min((n.card_bytes for n in nodes if n.card_bytes), default=math.inf)
        self._peaks: dict[tuple[str, str], dict[tuple[type, int], float]] = defaultdict(dict)
        self._has_gpus = any(0 < node.gpus < math.inf for node in self._nodes)
        may_get_gpus = any(node.gpus == math.inf for node in self._nodes)
        if self._resources.gpus_per_trial == "auto" and may_get_gpus and not self._has_gpus:
            raise MasksweepError(
                "No GPU is up, and KubeRay does not say which workers it can start. Set "
                "resources.gpus_per_trial: 1 or a fraction to wait for GPUs, or 0 to train on CPUs."
            )
        for experiment in study.experiments:
            self._check(*self.per_trial(experiment)[:2])
        # Enough waiting trials to refill workers at once, and to make an autoscaler grow.
        most = sum(n.count * min(n.cpus, MOST_WAITING) for n in self._nodes)
        self.queue_length = int(min(max(2, most), MOST_WAITING))

    def summary(self) -> str:
        """Which devices the study uses."""
        share = self.per_trial(self._experiments[0])
        if not share.gpus or self._resources.pretend_gpus:
            return f"Trials run on CPUs, {self.slots(self._experiments[0])} at a time."
        cards: Counter[str] = Counter()
        for node in (node for node in self._nodes if node.id and node.gpus):
            cards[node.card or "GPU"] += int(node.gpus)
        up = ", ".join(f"{count} x {card}" for card, count in cards.items())
        return f"Trials run on GPUs: {up or 'none is up yet'}."

    def slots(self, experiment: Experiment) -> int:
        """How many of its trials can run at once."""
        return sum(_slots(node, self.per_trial(experiment)) for node in self._nodes)

    def observe(self, request: Request) -> None:
        """Learn from a trial's record how large the cards are, and what its kind needs."""
        facts = request.record.provenance if request.record else {}
        if "card_bytes" in facts and request.epochs:
            self._card_bytes = min(self._card_bytes, facts["card_bytes"])
            peaks, kind = self._peaks[_pair(request.experiment)], _kind(request.work)
            # Batches in parts show that the whole would need more.
            peaks[kind] = max(peaks.get(kind, 0), facts["gpu_bytes"] * facts["batch_parts"])

    def per_trial(self, experiment: Experiment, work: Work | None = None) -> Share:
        threads, gpus = self._resources.cpus_per_trial, self._resources.gpus_per_trial
        needed_gb = experiment.model_entry.trial_gb
        if experiment.circuits and experiment.circuits.unit != "weight":
            needed_gb /= 2  # it holds no gradients or moments for the weights
        if experiment.data.image_size < 128 and needed_gb > 2:
            needed_gb = max(2, needed_gb * (experiment.data.image_size / 128) ** 2)
        if gpus == "auto":
            gpus = self._share_of_card(experiment, work, needed_gb) if self._has_gpus else 0
        if threads == "auto":
            # One core a trial wastes least, so take more only to keep trials within memory.
            shares = [
                min(cores, math.ceil(needed_gb * cores / node.memory_gb))
                for node in self._nodes
                if node.memory_gb
                and not gpus
                and (cores := min(node.cpus, node.usable_cpus or node.cpus))
            ]
            threads = int(min(shares, default=1))
        overcounts = [n.cpus // n.usable_cpus for n in self._nodes if n.usable_cpus]
        most = max((node.cpus for node in self._nodes), default=threads)
        return Share(threads, gpus, min(threads * max([1, *overcounts]), most))

    def _share_of_card(self, experiment: Experiment, work: Work | None, guess_gb: float) -> float:
        """A whole card until something is known of both the card and the trial."""
        peaks = self._peaks[_pair(experiment)]
        kind, start = _kind(work)
        trains = isinstance(work, TrainingWork)
        if any(not trains or (seen is kind and first <= start) for seen, first in peaks):
            needed = _HEADROOM * max(peaks.values())
        elif experiment.builtin_model:
            needed = 1e9 * guess_gb
        else:
            return 1
        if self._card_bytes == math.inf:
            return 1
        cores = min(node.cpus / node.gpus for node in self._nodes if 0 < node.gpus < math.inf)
        sharers = min(self._card_bytes / (needed + _CONTEXT_BYTES), cores, MOST_ON_A_CARD)
        # Ray keeps four decimals. Rounding up would leave the last trial without room.
        return math.floor(1e4 / max(1, int(sharers))) / 1e4

    def _check(self, cpus: int, gpus: float) -> None:
        if gpus > 1 and not float(gpus).is_integer():
            raise MasksweepError(f"resources.gpus_per_trial is {gpus:g}. Above 1 it must be whole.")
        most_gpus = max((node.gpus for node in self._nodes), default=0)
        if gpus > most_gpus:
            raise MasksweepError(
                f"resources.gpus_per_trial is {gpus:g}, but no node has more than {most_gpus:g} "
                "GPUs. Lower it, or set it to auto."
            )
        most_cpus = max((node.cpus for node in self._nodes if node.gpus >= gpus), default=0)
        if cpus > most_cpus:
            raise MasksweepError(
                f"resources.cpus_per_trial is {cpus}, but no node{' with a GPU' if gpus else ''} "
                f"has more than {most_cpus:g} CPUs. Lower it, or set it to auto."
            )


def _pair(experiment: Experiment) -> tuple[str, str]:
    return experiment.task, experiment.model


def _kind(work: Work | None) -> tuple[type, int]:
    return type(work), getattr(work, "start", 0)


def _slots(node: NodeShape, share: Share) -> int:
    by_gpus = node.gpus / share.gpus if share.gpus else math.inf
    return node.count * int(min(node.cpus / share.cpus, by_gpus, MOST_WAITING))
