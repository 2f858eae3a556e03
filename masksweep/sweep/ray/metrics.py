"""Gauges for Prometheus, which Ray exports with the prefix ray_masksweep_."""

import time
from collections import Counter

from ray.util.metrics import Gauge

from masksweep.sweep.engine.ledger import Ledger

_STATUSES = ("passed", "below_gate", "pruned", "diverged", "failed")
_SECONDS = 5.0


class Metrics:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._study = ledger, {"study": ledger.study.name}
        self._trials = Gauge("masksweep_trials", "Trials by status.", ("study", "status"))
        self._best_score = Gauge(
            "masksweep_best_score",
            "The greatest score among the candidates that passed.",
            ("study", "task", "model", "subroutine"),
        )
        self._throughput = Gauge(
            "masksweep_problems_per_second", "Training problems, over all workers.", ("study",)
        )
        self._seconds_left = Gauge("masksweep_seconds_left", "Estimated.", ("study",))
        self._due = 0.0

    def export_if_due(self) -> None:
        if (started := time.monotonic()) >= self._due:
            self.export()
            self._due = started + max(_SECONDS, 100 * (time.monotonic() - started))

    def export(self) -> None:
        ledger, progress = self._ledger, self._ledger.progress()
        ended = {request.key: request for request in ledger.plan.requests if request.record}
        counts = Counter(dict.fromkeys(_STATUSES, 0))
        counts.update(request.verdict()[0] for request in ended.values())
        counts["running"] = len(progress.running)
        counts["waiting"] = max(progress.total - counts.total(), 0)
        for status, count in counts.items():
            self._trials.set(count, {**self._study, "status": status})

        best: dict[tuple[str, ...], float] = {}
        for row in (r.row() for r in ended.values() if r.step == "search" and r.passed):
            question = (row["task"], row["model"], row["subroutine"])
            best[question] = max(row["score"], best.get(question, -1))
        for (task, model, subroutine), score in best.items():
            tags = {"task": task, "model": model, "subroutine": subroutine}
            self._best_score.set(score, self._study | tags)

        rates = [
            attempt.request.train_problems / attempt.history["train_seconds"][-1]
            for attempt in ledger.attempts.values()
            if attempt.history
        ]
        self._throughput.set(sum(rates), self._study)
        if progress.seconds_left is not None:
            self._seconds_left.set(progress.seconds_left, self._study)
