"""A study's time and memory on this machine, from a miniature of it that is run for real."""

import tempfile
import time
from dataclasses import dataclass
from typing import Any

from masksweep.core.errors import MasksweepError
from masksweep.core.settings import Range
from masksweep.store.run_folder import RunFolder
from masksweep.study.resolved import Experiment, Study
from masksweep.sweep import driver
from masksweep.sweep.engine.timing import Timing
from masksweep.sweep.engine.watcher import Watcher
from masksweep.sweep.method.inputs import Inputs
from masksweep.sweep.method.plan import Forecast
from masksweep.sweep.method.request import Request
from masksweep.sweep.ray import cluster, nodes
from masksweep.sweep.ray.placement import Placement

_SMALL_MODEL_GB = 2


@dataclass(frozen=True)
class Estimate:
    seconds: float
    worker_seconds: float
    workers: int
    worker_bytes: float
    gpu_bytes: float  # for each trial


def estimate(study: Study, to_do: list[Request]) -> Estimate:
    # Built-in tasks of one kind cost the same, so one of them stands for the rest.
    kinds = {
        (e.model, e.own_task and e.task, e.data.image_size): e for e in reversed(study.experiments)
    }
    experiments = list(map(_miniature, kinds.values()))
    sample = study.model_copy(update={"experiments": experiments, "controls": []})
    started = time.monotonic()
    with (
        cluster.connected(None, (), lambda line: None),
        tempfile.TemporaryDirectory(prefix="masksweep-") as scratch,
    ):
        placement = Placement(study, nodes.shapes(may_scale=False))
        folder = RunFolder(scratch)
        progress = driver.run_study(sample, folder, None, Watcher(), report=False)[0].progress
        for label, error in progress.failures.items() if progress else ():
            raise MasksweepError(f"A timed trial failed. {label}: {error}")
        done = Forecast.of(sample, Inputs(folder), folder.read_records()).done
    start_up, timing, memory = time.monotonic() - started, Timing(), []
    for request in (request for step in done.values() for request in step):
        assert request.record is not None
        start_up -= request.record.seconds / placement.slots(request.experiment)
        memory.append(request.record.provenance)
        for seconds in request.record.history.get("train_seconds", [])[1:]:  # the first warms up
            timing.observe(request, seconds, request.train_problems)
    if not timing:
        raise MasksweepError("This study trains nothing, so there are no steps to time.")
    costs = [(timing.seconds(request), placement.slots(request.experiment)) for request in to_do]
    return Estimate(
        seconds=max(start_up, 0) + sum(seconds / slots for seconds, slots in costs),
        worker_seconds=sum(seconds for seconds, _ in costs),
        workers=max(map(placement.slots, study.experiments)),
        worker_bytes=max(each["memory_bytes"] for each in memory),
        gpu_bytes=max(each["gpu_bytes"] for each in memory),
    )


def _miniature(experiment: Experiment) -> Experiment:
    """A few steps of each kind of training."""
    base, masks = experiment.base, experiment.masks
    is_small = experiment.model_entry.trial_gb <= _SMALL_MODEL_GB
    # Long enough that workers overlap, because they slow each other down.
    steps, epochs, seeds = (20, 5, 2) if is_small else (2, 2, 1)
    batch_size = _least(base.batch_size)
    changes: dict[str, dict[str, Any]] = {
        "data": {"train": steps * batch_size, "mask_train": steps * masks.batch_size}
        | dict.fromkeys(["val", "test", "partition_val", "partition_test"], 8),
        "pretrain": {"epochs": epochs},
        "base": {
            "seeds": base.seeds[:seeds],
            "lr": [_least(base.lr)],
            "batch_size": [batch_size],
            "epochs": min(base.epochs, epochs),
            "patience": epochs,
            "gate": 0,
            "sparsify": False,
        },
        "masks": {
            axis: [_least(getattr(masks, axis))] for axis in ("lr", "init", "penalty", "keep")
        }
        | {"epochs": epochs, "gate": 1, "early_pruning": False, "repeats": 1},
    }
    return experiment.model_copy(
        update={key: getattr(experiment, key).model_copy(update=changes[key]) for key in changes}
    )


def _least(axis: list[Any] | Range) -> Any:
    return axis.low if isinstance(axis, Range) else min(axis)
