"""One Tuner for the whole study: the plan is its searcher, and the pruning rule its scheduler."""

import logging
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.exceptions import RayTaskError
from ray.tune.execution import class_cache
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from masksweep.core.errors import FatalError, MasksweepError
from masksweep.core.machine import versions
from masksweep.store.records import Record
from masksweep.sweep.engine.failures import WorkerDied
from masksweep.sweep.engine.ledger import Attempt, Ledger
from masksweep.sweep.ray import nodes
from masksweep.sweep.ray.environment import environment
from masksweep.sweep.ray.idle_workers import IdleWorkers
from masksweep.sweep.ray.metrics import Metrics
from masksweep.sweep.ray.placement import Placement
from masksweep.sweep.ray.waiting import Waiting
from masksweep.sweep.ray.worker import Assignment, Report, Worker


class PlanSearcher(Searcher):
    """Hands out each request as soon as what it depends on is done."""

    def __init__(self, ledger: Ledger, placement: Placement, lease: str) -> None:
        super().__init__()
        self.ledger, self._placement, self._lease = ledger, placement, lease
        self._libraries = versions()
        self.latest_share = placement.per_trial(ledger.study.experiments[0])
        for request in ledger.plan.requests:
            placement.observe(request)
        # Tune swallows errors from its hooks for ended trials, so those only leave word here.
        self.ended: dict[str, Record | Exception] = {}

    def suggest(self, trial_id: str) -> Any:
        self.settle()
        if (request := self.ledger.plan.take()) is None:
            return Searcher.FINISHED if self.ledger.plan.complete else None
        self.ledger.attempts[trial_id] = Attempt(request)
        study, folder = self.ledger.study, self.ledger.folder
        self.latest_share = self._placement.per_trial(request.experiment, request.work)
        done, total = self.ledger.counts
        assignment = Assignment(
            label=f"{study.name} ({done} of {total} done): {request.label}",
            work=request.work,
            pruning_rule=request.pruning_rule,
            share=self.latest_share,
            libraries=self._libraries,
            location=folder.location,
            lease=self._lease,
            store_patience=folder.patience,
            resources=study.resources,
            code=study.code.root if study.code else None,
        )
        return {"assignment": assignment}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """`_Watch` hears of the same event, with the last result or the error."""

    def take_report(self, trial_id: str, report: Report) -> Attempt:
        attempt = self.ledger.attempts[trial_id]
        attempt.history, attempt.seconds = report.history, report.seconds
        if report.fatal_error:
            self.ended[trial_id] = FatalError(report.fatal_error)
        elif report.record:
            self.ended[trial_id] = report.record
        return attempt

    def settle(self) -> None:
        while self.ended:
            name, outcome = self.ended.popitem()
            request = self.ledger.attempts[name].request
            self.ledger.settle(name, outcome)
            self._placement.observe(request)

    def save(self, checkpoint_path: str) -> None:
        """There is nothing to save: a study resumes from its run folder."""

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its searcher, scheduler and callbacks, and we never restore them


class PruningScheduler(FIFOScheduler):
    def __init__(self, searcher: PlanSearcher) -> None:
        super().__init__()
        self._searcher, self._idle = searcher, IdleWorkers()

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        if record := self._searcher.take_report(trial.trial_id, result["report"]).pruned():
            self._searcher.ended[trial.trial_id] = record
            return self.STOP
        return self.CONTINUE

    def on_trial_complete(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> None:
        self._idle.keep(tune_controller, trial)

    def choose_trial_to_run(self, tune_controller: Any) -> None:
        """Tune then starts pending trials in order. The inherited method scans every trial."""
        self._idle.release(wanted=self._searcher.latest_share)

    __getstate__ = PlanSearcher.__getstate__


class _Watch(tune.Callback):
    def __init__(self, searcher: PlanSearcher, tick: Callable[[], None], waiting: Waiting) -> None:
        self._searcher, self._tick, self._waiting = searcher, tick, waiting
        self._metrics = Metrics(searcher.ledger)

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._searcher.ledger.attempts[trial.trial_id].started = True

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        self._searcher.take_report(trial.trial_id, result["report"])
        self._waiting.end()

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._searcher.ended[trial.trial_id] = _error_of(trial)

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        self._searcher.settle()
        self._tick()
        if any(attempt.started for attempt in self._searcher.ledger.attempts.values()):
            self._waiting.end()
        self._waiting.go_on(self._searcher.latest_share)
        self._metrics.export_if_due()

    def on_experiment_end(self, trials: Any, **info: Any) -> None:
        self._metrics.export()

    __getstate__ = PlanSearcher.__getstate__


def _error_of(trial: Any) -> Exception:
    """Tune tells no hook what went wrong, but has just saved it, on this machine."""
    if not trial.pickled_error_file:
        return WorkerDied(Path(trial.error_file).read_text())
    error = ray.cloudpickle.loads(Path(trial.pickled_error_file).read_bytes())
    return error.cause if isinstance(error, RayTaskError) else WorkerDied(str(error))


def run_trials(
    ledger: Ledger,
    tick: Callable[[], None],
    placement: Placement,
    lease: str,
    say: Callable[[str], None],
) -> None:
    """Run until the plan is complete, or `tick`, which is called throughout, raises."""
    searcher = PlanSearcher(ledger, placement, lease)
    waiting = Waiting(ledger.study.resources.wait_minutes, lambda: nodes.shapes(False), say)
    settings = {
        "RAY_AIR_NEW_OUTPUT": "0",
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
        "TUNE_DISABLE_SIGINT_HANDLER": "1",
        "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
        "TUNE_MAX_PENDING_TRIALS_PG": str(placement.queue_length),
        "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    }
    trainable = tune.with_resources(
        Worker,
        lambda config: {
            "cpu": config["assignment"].share.cpus,
            "gpu": config["assignment"].share.gpus,
        },
    )
    # Tune would copy these into each worker's runtime environment, which the dashboard serves.
    credentials = {name for name in class_cache.ENV_VARS_TO_PROPAGATE if name.startswith("AWS_")}
    class_cache.ENV_VARS_TO_PROPAGATE -= credentials
    logging.disable(logging.ERROR)  # Tune's own account of failed trials, and its advice
    try:
        with environment(settings), tempfile.TemporaryDirectory(prefix="masksweep-") as scratch:
            tune.Tuner(
                trainable,
                tune_config=tune.TuneConfig(
                    search_alg=searcher,
                    scheduler=PruningScheduler(searcher),
                    num_samples=-1,
                    reuse_actors=True,
                    trial_dirname_creator=lambda trial: trial.trial_id,
                ),
                run_config=tune.RunConfig(
                    storage_path=scratch,
                    verbose=0,
                    callbacks=[_Watch(searcher, tick, waiting)],
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                ),
            ).fit()
    finally:
        logging.disable(logging.NOTSET)
        class_cache.ENV_VARS_TO_PROPAGATE |= credentials
    if not ledger.plan.complete:
        raise MasksweepError("Ray Tune stopped early. Run the same command to finish the study.")
