"""The driver's account of a run: what is running, what came of it, and what readers see."""

import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from masksweep.core.errors import FatalError
from masksweep.store.progress import Progress, RunningTrial, StepProgress
from masksweep.store.records import History, Record, epochs_in
from masksweep.store.run_folder import RunFolder
from masksweep.study.resolved import Study
from masksweep.study.stored import write_study
from masksweep.sweep.engine.failures import describe_failure
from masksweep.sweep.engine.spare_seeds import with_needed_spares
from masksweep.sweep.engine.tables import build_tables
from masksweep.sweep.engine.timing import Timing
from masksweep.sweep.engine.watcher import Watcher
from masksweep.sweep.method.inputs import Inputs
from masksweep.sweep.method.plan import Forecast, Plan
from masksweep.sweep.method.request import Request
from masksweep.sweep.method.steps import STEPS

ATTEMPTS = 3
PUBLISH_SECONDS = 5.0
# In a large study the tables are rebuilt less often, so that they take at most this share of time.
PUBLISH_SHARE = 0.02


@dataclass
class Attempt:
    """A request that has been handed out."""

    request: Request
    started: bool = False
    history: History = field(default_factory=dict)
    seconds: float = 0.0

    def pruned(self) -> Record | None:
        """Its last record, if it should be pruned now."""
        request, history = self.request, self.history
        if not (reason := request.pruning_rule(history)):
            return None
        metrics = {
            "subroutine_acc": history["hard_acc"][-1],
            "kept_weights": history["kept_weights"][-1],
        }
        provenance = {"work": request.work.describe()}
        return Record("pruned", reason, metrics, history, [], self.seconds, provenance)


class Ledger:
    def __init__(
        self,
        study: Study,
        folder: RunFolder,
        inputs: Inputs,
        records: dict[str, Record],
        watcher: Watcher,
    ) -> None:
        self._watcher = watcher
        self.study, self.folder, self._inputs = study, folder, inputs
        self.plan = Plan(study, inputs, records)
        self.attempts: dict[str, Attempt] = {}
        self.trained = 0
        self._failures: Counter[str] = Counter()
        self._furthest: dict[str, int] = {}
        self._workers = 1
        self._next_publication = 0.0
        self._published_after: int | None = None
        self._forecast = Forecast.of(study, inputs, records)
        self._done_since_forecast: list[Request] = []

    def settle(self, name: str, outcome: Record | BaseException) -> None:
        """End an attempt. The worker has stored its record, unless it was pruned or it failed."""
        attempt = self.attempts.pop(name)
        request = attempt.request
        if isinstance(outcome, FatalError):
            raise outcome  # every other trial would fail in the same way, after all its training
        if isinstance(outcome, Record):
            record = outcome
        elif (stored := self.folder.find_record(request.work.id)) and self.plan.stands(stored):
            record = stored  # it died just after finishing
        else:
            error = describe_failure(outcome, request)
            if self._may_retry(attempt):
                self.plan.put_back(request)
                self._watcher.announce(request, error)
                return
            record = Record("failed", error, history=attempt.history, seconds=attempt.seconds)
        if record.outcome == "pruned":
            self.folder.write_record(request.key, record)
            self.folder.remove_checkpoint(request.work.id)
        self.trained += 1
        self._done_since_forecast.append(request)
        self.plan.answer(request, record)
        self._watcher.announce(request, None)
        if self.plan.complete:
            self._add_needed_spares()

    def _add_needed_spares(self) -> None:
        study = with_needed_spares(self.study, self._inputs, self.plan.records)
        if study != self.study:
            self._watcher.say(
                "A verdict is still open, so the study goes on with base.spare_seeds."
            )
            self.study, self.plan = study, Plan(study, self._inputs, self.plan.records)
            write_study(self.folder, study, self._inputs.commits())
            self.publish("running")

    @property
    def counts(self) -> tuple[int, int]:
        """Trials done, and in all."""
        done, to_do = (sum(map(len, part.values())) for part in vars(self._forecast).values())
        return done + len(self._done_since_forecast), done + to_do

    def _may_retry(self, attempt: Attempt) -> bool:
        key, reached = attempt.request.key, epochs_in(attempt.history)
        # A long trial on spot machines may be cut off often, and still be getting on.
        if reached > self._furthest.setdefault(key, reached):
            self._furthest[key], self._failures[key] = reached, 0
        self._failures[key] += 1
        return self._failures[key] < ATTEMPTS

    def publish_if_due(self) -> None:
        if (started := time.monotonic()) >= self._next_publication:
            self.publish("running")
            spent = time.monotonic() - started
            self._next_publication = started + max(PUBLISH_SECONDS, spent / PUBLISH_SHARE)

    def publish(self, state: Literal["running", "finished", "stopped"]) -> None:
        if self._published_after != self.trained:
            for name, table in build_tables(self.plan.requests, self.study, self._inputs).items():
                self.folder.write_table(name, table)
            self._forecast = Forecast.of(self.study, self._inputs, self.plan.records)
            self._done_since_forecast, self._published_after = [], self.trained
        self.folder.write_progress(self.progress(state))

    def progress(self, state: Literal["running", "finished", "stopped"] = "running") -> Progress:
        done, to_do = self._forecast.done, self._forecast.to_do
        recent = Counter(request.step for request in self._done_since_forecast)
        steps = {
            step: StepProgress(done=len(done.get(step, ())) + recent[step], total=total)
            for step in STEPS
            if (total := len(done.get(step, ())) + len(to_do.get(step, ())))
        }
        attempts = [attempt for attempt in self.attempts.values() if attempt.started]
        self._workers = max(self._workers, len(attempts))
        running = [
            RunningTrial(
                id=attempt.request.work.id,
                label=attempt.request.label,
                epoch=epochs_in(attempt.history),
                epochs=attempt.request.epochs,
            )
            for attempt in attempts
        ]
        return Progress(
            state=state,
            updated=time.time(),
            steps=steps,
            running=running if state == "running" else [],
            failures={
                request.label: request.record.reason or ""
                for request in self.plan.requests
                if request.record and request.record.outcome == "failed"
            },
            trained=self.trained,
            seconds_left=self._seconds_left(attempts) if state == "running" else None,
        )

    def _seconds_left(self, attempts: list[Attempt]) -> float | None:
        timing = Timing()
        done = [request for step in self._forecast.done.values() for request in step]
        for request in done + self._done_since_forecast:
            timing.observe_ended(request)
        for attempt in (attempt for attempt in attempts if attempt.history):
            # Its whole time so far would count the start of a new worker.
            trained = epochs_in(attempt.history) * attempt.request.train_problems
            timing.observe(attempt.request, sum(attempt.history["train_seconds"]), trained)
        to_do = [timing.seconds(r) for step in self._forecast.to_do.values() for r in step]
        if None in to_do:
            return None
        left = sum(filter(None, to_do)) - sum(
            timing.seconds(r) or 0 for r in self._done_since_forecast
        )
        left -= sum(min(timing.seconds(each.request) or 0, each.seconds) for each in attempts)
        return max(left, 0) / self._workers
