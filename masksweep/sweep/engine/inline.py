"""A study in this process, one trial at a time: for debugging, and for machines without Ray."""

import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from masksweep.analysis.wording import counted
from masksweep.core.machine import usable_cpus
from masksweep.core.settings import Resources
from masksweep.store.node_cache import NodeCache
from masksweep.store.records import Record
from masksweep.sweep.engine.ledger import Attempt, Ledger
from masksweep.trainables.devices import claim_gpu, describe
from masksweep.trainables.trial import Trial
from masksweep.trainables.workspace import Workspace, prepare_process


def choose_device(resources: Resources, say: Callable[[str], None]) -> torch.device:
    # Cards are counted without CUDA, so one that torch cannot use is an error and not passed over.
    asked = resources.gpus_per_trial
    wants_gpu = torch.cuda.device_count() if asked == "auto" else asked
    device = claim_gpu() if wants_gpu and not resources.pretend_gpus else torch.device("cpu")
    name = describe(device).get("card", counted(_cpus(resources), "CPU"))
    say(f"Trials run one at a time, on {name}.")
    return device


def _cpus(resources: Resources) -> int:
    asked = resources.cpus_per_trial
    return min(torch.get_num_threads(), usable_cpus()) if asked == "auto" else asked


def run_trials(ledger: Ledger, tick: Callable[[], None], device: torch.device) -> None:
    resources = ledger.study.resources
    # A new thread, because the caller's may have started torch's pool without flushing denormals.
    with (
        ThreadPoolExecutor(1, initializer=prepare_process, initargs=(_cpus(resources),)) as thread,
        tempfile.TemporaryDirectory(prefix="masksweep-") as scratch,
    ):
        cache = NodeCache(Path(scratch), resources.cache_gb)
        workspace = Workspace(ledger.folder, cache, device)

        def steps(attempt: Attempt) -> Iterator[Record | None]:
            trial = Trial(attempt.request.work, workspace, resources)
            while True:
                record = trial.step()
                attempt.history, attempt.seconds = trial.history, trial.seconds
                yield record or attempt.pruned()

        while request := ledger.plan.take():
            attempt = ledger.attempts["inline"] = Attempt(request, started=True)
            epochs, outcome = steps(attempt), None
            while outcome is None:
                tick()
                step = thread.submit(next, epochs)
                outcome = step.exception() or step.result()
            ledger.settle("inline", outcome)
