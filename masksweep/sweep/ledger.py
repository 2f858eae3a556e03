"""The driver's account of a run: what is running, what came of it, and what readers see."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, get_args

from masksweep.errors import StoreError
from masksweep.store.progress import Progress, RunningTrial, StageProgress
from masksweep.store.records import History, Record, epochs_in
from masksweep.store.run_folder import RunFolder
from masksweep.study.resolved import Study
from masksweep.sweep.failures import describe_failure
from masksweep.sweep.inputs import Inputs
from masksweep.sweep.pace import Pace, size
from masksweep.sweep.plan import Forecast, Plan
from masksweep.sweep.pruning import reason_to_prune
from masksweep.sweep.request import Request, Stage
from masksweep.sweep.tables import build_tables

ATTEMPTS = 3
PUBLISH_SECONDS = 5.0
# In a large study the tables are rebuilt less often, so that they take at most this share of time.
PUBLISH_SHARE = 0.02


@dataclass
class Flight:
    """A request that has been handed out."""

    request: Request
    started: bool = False
    history: History = field(default_factory=dict)
    seconds: float = 0.0

    def pruned(self) -> Record | None:
        """Its last record, if it should be pruned now."""
        request, history = self.request, self.history
        gate = request.pruning_gate
        if not (gate and (reason := reason_to_prune(history, request.epochs, gate))):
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
        announce: Callable[[Request, str | None], None],
    ) -> None:
        """`announce` hears of each trial that ends, with its error if it will be tried again."""
        self._announce = announce
        self.study, self.folder, self._inputs = study, folder, inputs
        self.plan = Plan(study, inputs, records)
        self.flights: dict[str, Flight] = {}
        self.trained = 0
        self._failures: Counter[str] = Counter()
        self._furthest: dict[str, int] = {}
        self._workers = 1
        self._next_publication = 0.0
        self._published_after: int | None = None
        self._forecast = Forecast.of(study, inputs, records)
        self._done_since_forecast: list[Request] = []

    def land(self, name: str, outcome: Record | BaseException) -> None:
        """End a flight. The worker has stored its record, unless it was pruned or it failed."""
        flight = self.flights.pop(name)
        request = flight.request
        if isinstance(outcome, StoreError):
            raise outcome  # every other trial would fail in the same way, after all its training
        if isinstance(outcome, Record):
            record = outcome
        elif self.folder.read(f"records/{request.work.id}.json"):  # it died just after finishing
            record = self.folder.read_record(request.work.id)
        else:
            error = describe_failure(outcome, request)
            if self._may_retry(flight):
                self.plan.put_back(request)
                self._announce(request, error)
                return
            record = Record("failed", error, history=flight.history, seconds=flight.seconds)
        if record.outcome == "pruned":
            self.folder.write_record(request.key, record)
            self.folder.remove_checkpoint(request.work.id)
        self.trained += 1
        self._done_since_forecast.append(request)
        self.plan.answer(request, record)
        self._announce(request, None)

    @property
    def counts(self) -> tuple[int, int]:
        """Trials done, and in all."""
        done, to_do = (sum(map(len, part.values())) for part in vars(self._forecast).values())
        return done + len(self._done_since_forecast), done + to_do

    def _may_retry(self, flight: Flight) -> bool:
        key, reached = flight.request.key, epochs_in(flight.history)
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
            for name, table in build_tables(self.plan.requests).items():
                self.folder.write_table(name, table)
            self._forecast = Forecast.of(self.study, self._inputs, self.plan.records)
            self._done_since_forecast, self._published_after = [], self.trained
        self.folder.write_progress(self.progress(state))

    def progress(self, state: Literal["running", "finished", "stopped"] = "running") -> Progress:
        done, to_do = self._forecast.done, self._forecast.to_do
        recent = Counter(request.stage for request in self._done_since_forecast)
        stages = {
            stage: StageProgress(done=len(done.get(stage, ())) + recent[stage], total=total)
            for stage in get_args(Stage)
            if (total := len(done.get(stage, ())) + len(to_do.get(stage, ())))
        }
        flights = [flight for flight in self.flights.values() if flight.started]
        self._workers = max(self._workers, len(flights))
        running = [
            RunningTrial(
                id=flight.request.work.id,
                label=flight.request.label,
                epoch=epochs_in(flight.history),
                epochs=flight.request.epochs,
            )
            for flight in flights
        ]
        return Progress(
            state=state,
            updated=time.time(),
            stages=stages,
            running=running if state == "running" else [],
            failures={
                request.label: request.record.reason or ""
                for request in self.plan.requests
                if request.record and request.record.outcome == "failed"
            },
            trained=self.trained,
            seconds_left=self._seconds_left(flights) if state == "running" else None,
        )

    def _seconds_left(self, flights: list[Flight]) -> float | None:
        pace = Pace()
        done = [request for stage in self._forecast.done.values() for request in stage]
        for request in done + self._done_since_forecast:
            assert request.record is not None
            pace.observe(request, request.record.seconds, size(request))
        for flight in (flight for flight in flights if flight.history):
            pace.observe(flight.request, flight.seconds, _share_done(flight) * size(flight.request))
        if not pace:
            return None
        left = sum(pace.seconds(r) for stage in self._forecast.to_do.values() for r in stage)
        left -= sum(map(pace.seconds, self._done_since_forecast))
        left -= sum(pace.seconds(flight.request) * _share_done(flight) for flight in flights)
        return max(left, 0) / self._workers


def _share_done(flight: Flight) -> float:
    return epochs_in(flight.history) / max(flight.request.epochs, 1)
