"""A study in this process, one trial at a time: for debugging, and for machines without Ray."""

import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from masksweep.store.node_cache import NodeCache
from masksweep.store.records import Record
from masksweep.sweep.engine.ledger import Attempt, Ledger
from masksweep.trainables.trial import Trial
from masksweep.trainables.workspace import Workspace, prepare_process


def run_trials(ledger: Ledger, tick: Callable[[], None]) -> None:
    resources = ledger.study.resources
    cpus = (
        torch.get_num_threads() if resources.cpus_per_trial == "auto" else resources.cpus_per_trial
    )
    # A new thread, because the caller's may have started torch's pool without flushing denormals.
    with (
        ThreadPoolExecutor(1, initializer=prepare_process, initargs=(cpus,)) as thread,
        tempfile.TemporaryDirectory(prefix="masksweep-") as scratch,
    ):
        cache = NodeCache(Path(scratch), resources.cache_gb)
        workspace = Workspace(
            ledger.folder, cache, "cpu" if resources.gpus_per_trial == 0 else None
        )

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
