"""How many CPUs and GPUs each trial gets."""

import math
from dataclasses import dataclass

from masksweep.core.errors import MasksweepError
from masksweep.study.resolved import Experiment, Study

# Ray does not report a GPU's memory, so trials are packed for a small card.
ASSUMED_GPU_GB = 16
MOST_WAITING = 64


@dataclass(frozen=True)
class NodeShape:
    """A node of the cluster, or a kind that its autoscaler can start."""

    cpus: float
    gpus: float
    memory_gb: float | None = None
    count: int = 1


class Placement:
    def __init__(self, study: Study, nodes: list[NodeShape]) -> None:
        """Refuses what no node could ever hold, because Ray would wait for ever."""
        self._resources = study.resources
        self._nodes = [node for node in nodes if node.cpus >= 1]
        for experiment in study.experiments:
            self._check(*self.per_trial(experiment))
        # Enough waiting trials to refill workers at once, and to make an autoscaler grow.
        self.queue_length = min(max(2, *map(self.slots, study.experiments)), MOST_WAITING)

    def slots(self, experiment: Experiment) -> int:
        """How many of its trials can run at once."""
        return sum(_slots(node, *self.per_trial(experiment)) for node in self._nodes)

    def per_trial(self, experiment: Experiment) -> tuple[int, float]:
        cpus, gpus = self._resources.cpus_per_trial, self._resources.gpus_per_trial
        needed_gb = experiment.model_entry.trial_gb
        if experiment.data.image_size < 128 and needed_gb > 2:
            needed_gb = max(2, needed_gb * (experiment.data.image_size / 128) ** 2)
        if gpus == "auto":
            sharers = min(4, 2 ** max(0, math.floor(math.log2(ASSUMED_GPU_GB / 2 / needed_gb))))
            gpus = 1 / sharers if any(0 < node.gpus < math.inf for node in self._nodes) else 0
        if cpus == "auto":
            # One core a trial wastes least, so take more only to keep trials within memory.
            shares = [
                min(node.cpus, math.ceil(needed_gb * node.cpus / node.memory_gb))
                for node in self._nodes
                if node.memory_gb and not gpus
            ]
            cpus = int(min(shares, default=1))
        return cpus, gpus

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


def _slots(node: NodeShape, cpus: int, gpus: float) -> int:
    return node.count * int(
        min(node.cpus / cpus, node.gpus / gpus if gpus else math.inf, MOST_WAITING)
    )
