"""Which work a study needs next, given the records so far. No step waits for another."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from masksweep.store.records import Record
from masksweep.study.resolved import Study
from masksweep.sweep.method.behaviours import BehaviourProtocol
from masksweep.sweep.method.context import Branch
from masksweep.sweep.method.inputs import Inputs
from masksweep.sweep.method.protocol import Protocol
from masksweep.sweep.method.request import SUPPOSED, Request


@dataclass
class _Wait:
    branch: Branch
    unanswered: int


class Plan:
    def __init__(self, study: Study, inputs: Inputs, records: Mapping[str, Record]) -> None:
        self.requests: list[Request] = []
        self.records = dict(records)
        self._waiting: dict[str, list[tuple[Request, _Wait]]] = {}
        self._ready: list[tuple[bool, int, Request]] = []
        self._kinds: set[tuple] = set()
        self._order = itertools.count()
        for experiment in study.experiments:
            protocol = BehaviourProtocol if experiment.circuits else Protocol
            self._advance(protocol(experiment, study.controls, inputs, self._advance).run())

    @property
    def complete(self) -> bool:
        return not self._waiting

    def take(self) -> Request | None:
        """A request that can run now. It is not handed out again unless it is put back."""
        return heapq.heappop(self._ready)[-1] if self._ready else None

    def put_back(self, request: Request) -> None:
        # Searches go last: the rest either unblocks other work or completes an answer.
        # The first of each kind does not wait, because its time and memory tell those of the rest.
        kind = (request.experiment.model, request.step, request.labels.get("mask_start"))
        waits = request.step == "search" and kind in self._kinds
        self._kinds.add(kind)
        heapq.heappush(self._ready, (waits, next(self._order), request))

    def answer(self, request: Request, record: Record) -> None:
        self.records[request.key if record.outcome == "pruned" else request.work.id] = record
        for same, wait in self._waiting.pop(request.key):
            same.record = record
            wait.unanswered -= 1
            if not wait.unanswered:
                self._advance(wait.branch)

    def stands(self, record: Record) -> bool:
        """False if what it was measured on was lost, and has been trained again to other values."""
        return all(
            id not in self.records or self.records[id].provenance.get("seal") in (seal, None)
            for id, seal in record.provenance.get("rests_on", {}).items()
        )

    def _advance(self, branch: Branch) -> None:
        for requests in branch:
            self.requests += requests
            for request in requests:
                request.record = self.records.get(request.work.id) or self.records.get(request.key)
                if request.record and not self.stands(request.record):
                    request.record = None
            if unanswered := [request for request in requests if request.record is None]:
                wait = _Wait(branch, len(unanswered))
                for request in unanswered:
                    if request.key not in self._waiting:  # experiments can share work
                        self.put_back(request)
                    self._waiting.setdefault(request.key, []).append((request, wait))
                return


@dataclass(frozen=True)
class Forecast:
    """A study's trials by step, supposing that those still to run all pass."""

    done: dict[str, list[Request]]
    to_do: dict[str, list[Request]]

    @classmethod
    def of(cls, study: Study, inputs: Inputs, records: Mapping[str, Record]) -> "Forecast":
        plan = Plan(study, inputs, records)
        while request := plan.take():
            plan.answer(request, SUPPOSED)
        done: dict[str, list[Request]] = defaultdict(list)
        to_do: dict[str, list[Request]] = defaultdict(list)
        for request in {request.key: request for request in plan.requests}.values():
            (to_do if request.record is SUPPOSED else done)[request.step].append(request)
        return cls(dict(done), dict(to_do))
