"""A study's time and memory on this machine, from a few real steps of each kind of training."""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch

from masksweep.core import machine, user_code
from masksweep.core.errors import MasksweepError
from masksweep.core.settings import Range
from masksweep.store.node_cache import NodeCache
from masksweep.store.run_folder import RunFolder
from masksweep.study.resolved import Experiment, Study
from masksweep.sweep.engine.inline import choose_device
from masksweep.sweep.engine.timing import Timing
from masksweep.sweep.method.inputs import Inputs
from masksweep.sweep.method.plan import Forecast, Plan
from masksweep.sweep.method.request import SUPPOSED, Request
from masksweep.sweep.ray.placement import NodeShape, Placement
from masksweep.trainables.devices import describe, tf32
from masksweep.trainables.trainer import EpochTrainer, Trainer
from masksweep.trainables.trial import Trial, trainer_class
from masksweep.trainables.workspace import Workspace, prepare_process

# The steps that a base model is supposed to need, where it stops once it has converged.
BASE_STEPS = {"pretrained": 120, "from scratch": 1000}
_SECONDS_EACH, _START_UP_SECONDS = 0.4, 25
_LARGE_MODEL_GB, _LARGE_MODEL_BATCH = 9, 2


@dataclass(frozen=True)
class Estimate:
    seconds: float
    worker_seconds: float
    workers: int
    worker_bytes: float
    gpu_bytes: float  # for each trial


def estimate(study: Study, to_do: list[Request]) -> Estimate:
    device = choose_device(study.resources, lambda line: None)
    cards = torch.cuda.device_count() if device.type == "cuda" else 0
    card_bytes = describe(device).get("card_bytes")
    node = NodeShape(
        machine.usable_cpus(), cards, 0.7 * machine.usable_memory() / 1e9, card_bytes=card_bytes
    )
    placement = Placement(study, [node])
    threads = placement.per_trial(study.experiments[0]).threads
    with (
        ThreadPoolExecutor(1, initializer=prepare_process, initargs=(threads,)) as thread,
        tempfile.TemporaryDirectory(prefix="masksweep-") as scratch,
        user_code.trusting(study.code.root if study.code else None),
    ):
        timing = thread.submit(_time_steps, study, Path(scratch), device).result()
    for each in study.experiments:
        base = each.base
        steps = BASE_STEPS["pretrained" if each.model_entry.has_weights else "from scratch"]
        timing.expect_base_epochs(
            each.model, steps // base.steps_per_epoch if base.steps_per_epoch else base.epochs
        )
    if not any(request.epochs for request in to_do):
        raise MasksweepError("This study has nothing left to train, so there are no steps to time.")
    # Trials that share a card share its time too.
    costs = [(timing.seconds(r) or 0, cards or placement.slots(r.experiment)) for r in to_do]
    return Estimate(
        seconds=_START_UP_SECONDS + sum(seconds / slots for seconds, slots in costs),
        worker_seconds=sum(seconds for seconds, _ in costs),
        workers=max(map(placement.slots, study.experiments)),
        worker_bytes=psutil.Process().memory_info().rss,
        gpu_bytes=torch.cuda.max_memory_reserved(),
    )


def _time_steps(study: Study, scratch: Path, device: torch.device) -> Timing:
    # Built-in tasks of one kind cost the same, so one of them stands for the rest.
    kinds = {
        (e.model, e.own_task and e.task, e.data.image_size): e for e in reversed(study.experiments)
    }
    small = [_miniature(experiment, device) for experiment in kinds.values()]
    study = study.model_copy(update={"experiments": small, "controls": []})
    (folder := RunFolder(scratch / "run")).create()
    Forecast.of(study, inputs := Inputs(folder), {})
    inputs.prepare(folder, lambda line: None)
    workspace = Workspace(folder, NodeCache(scratch / "cache", "auto"), device)
    plan, timing = Plan(study, inputs, {}), Timing()
    while request := plan.take():
        first = request.experiment.subroutines[0]
        if request.step == "intact":
            Trial(request.work, workspace, study.resources).run()
        elif (
            request.step in ("pretrain", "base", "search", "ranking")
            and request.labels.get("subroutine", first) == first
        ):
            trainer = trainer_class(request.work)(request.work, workspace)
            if request.epochs:
                timing.observe(request, *_time(trainer, device))
            if request.step != "search":
                trainer.store()
        plan.answer(request, SUPPOSED)
    return timing


@tf32(True)
def _time(trainer: Trainer, device: torch.device) -> tuple[float, int]:
    """Seconds, and the problems trained on in them."""
    assert isinstance(trainer, EpochTrainer)
    rng = np.random.default_rng(0)
    batch, problems = next(iter(trainer.begin_epoch(rng))), 0
    for _ in range(1 if device.type == "cpu" else 4):  # to warm up
        trainer.step(batch, rng).item()
    started = time.perf_counter()
    while (seconds := time.perf_counter() - started) < _SECONDS_EACH:
        trainer.step(batch, rng).item()
        problems += len(batch)
    return seconds, problems


def _miniature(experiment: Experiment, device: torch.device) -> Experiment:
    """One batch of data, and one trial of each kind."""
    base, masks = experiment.base, experiment.masks
    if circuits := experiment.circuits:
        data = experiment.data.model_copy(update={"train": 8, "val": 4, "test": 4})
        one = circuits.model_copy(update={"method": circuits.method[:1], "repeats": 1})
        entry = experiment.task_entry
        small = {"data": data, "circuits": one, "subroutines": entry.subroutines[:1]}
        return experiment.model_copy(update=small)
    is_slow = device.type == "cpu" and experiment.model_entry.trial_gb > _LARGE_MODEL_GB
    for_base, for_masks = (
        _LARGE_MODEL_BATCH if is_slow else _least(size)
        for size in (base.batch_size, [masks.batch_size])
    )
    changes: dict[str, dict[str, Any]] = {
        "data": {"train": for_base, "mask_train": for_masks}
        | dict.fromkeys(["val", "test", "partition_val", "partition_test"], 1),
        "pretrain": {"batch_size": 2 * for_base} if is_slow else {},
        "base": {
            "seeds": base.seeds[:1],
            "spare_seeds": None,
            "lr": [_least(base.lr)],
            "batch_size": [for_base],
            "sparsify": False,
        },
        "masks": {
            axis: getattr(masks, axis) and [_least(getattr(masks, axis))]
            for axis in ("lr", "init", "penalty", "keep")
        }
        | {"refinements": 0},
    }
    return experiment.model_copy(
        update={key: getattr(experiment, key).model_copy(update=changes[key]) for key in changes}
    )


def _least(axis: list[Any] | Range) -> Any:
    return axis.low if isinstance(axis, Range) else min(axis)
