"""The method's steps for a task with behaviours: rank, choose a size, intervene, and describe."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from masksweep.analysis.selection import reaches
from masksweep.core import work as works
from masksweep.core.identity import derive_seed
from masksweep.datasets.behaviours.spec import Behaviour
from masksweep.masks.rankings import RANKINGS
from masksweep.study.behaviours import ablation_of
from masksweep.study.resolved import Experiment
from masksweep.sweep.method.behaviour_inputs import ExampleSource, StockSource
from masksweep.sweep.method.context import Branch
from masksweep.sweep.method.inputs import Inputs
from masksweep.sweep.method.request import SUPPOSED, Request

EPOCHS = 4  # a ranking's steps are cut into these, for progress and checkpoints


@dataclass
class _Search:
    behaviour: dict[str, Any]
    rankings: list[dict[str, Any]]  # of every method and seed; the chosen ones have a share
    best: int = 0  # of the chosen ones, that which retains most on validation data

    @property
    def chosen(self) -> list[dict[str, Any]]:
        return [ranking for ranking in self.rankings if "share" in ranking]


class BehaviourProtocol:
    def __init__(
        self,
        experiment: Experiment,
        controls: list[str],
        inputs: Inputs,
        fork: Callable[[Branch], None],
    ) -> None:
        assert experiment.circuits is not None
        self.experiment = experiment
        self.settings = experiment.circuits
        self.inputs = inputs
        self.fork = fork
        self.controls = sorted({"random_mask", "random_damage"}.intersection(controls))
        self.model = StockSource(experiment)
        self.where: dict[str, Any] = {
            "weights": inputs.digest(self.model),
            "objective": experiment.task_entry.objective,
        }
        self._searches: dict[str, _Search | None] = {}

    def run(self) -> Branch:
        for name in self.experiment.subroutines:
            self.fork(self._search(name))
        yield []

    def _search(self, name: str) -> Branch:
        entry, labels = self.experiment.task_entry, {"subroutine": name}
        examples = self.inputs.digest(ExampleSource(self.model, name))
        metric = Behaviour(**entry.arguments["behaviours"][name]).scored_by
        work = works.IntactWork(**self.where, examples=examples, metric=metric)
        yield [intact := Request("intact", self.experiment, work, labels)]
        found = None
        if intact.passed and intact.metrics.get("is_apart", True):
            behaviour: dict[str, Any] = {"examples": examples, "metric": metric, "intact": work.id}
            behaviour["ablation"] = ablation_of(entry, name, self.settings)
            if behaviour["ablation"] == "mean" and entry.objective == "classification":
                # The mean over one label's examples would give that label away.
                every = (ExampleSource(self.model, each) for each in self.experiment.subroutines)
                behaviour["means_of"] = sorted(map(self.inputs.digest, every))
            seeds = range(self.settings.repeats)
            ranked = [
                self._ranking(behaviour, labels | {"method": m, "repeat": n})
                for m in self.settings.method
                for n in seeds
            ]
            yield ranked
            ranked = [request for request in ranked if request.finished]
            found = _Search(
                behaviour, [{"id": r.work.id, "method": r.labels["method"]} for r in ranked]
            )
            sized = [
                self._measure(
                    "sizes",
                    works.SizesWork,
                    [behaviour],
                    [ranking],
                    [],
                    request.labels,
                    shares=self.settings.keep,
                )
                for ranking, request in zip(found.rankings, ranked, strict=True)
            ]
            yield sized
            if choice := _smallest_passing(sized, self.settings.gate):
                for number, request in enumerate(sized):
                    if request.labels["method"] == choice[0]:
                        found.rankings[number] = found.rankings[number] | {"share": choice[1]}
                        request.chosen_share = choice[1]
                found.best = int(np.argmax([_retained(r) for r in sized if r.chosen_share]))
        self._searches[name] = found
        if len(self._searches) == len(self.experiment.subroutines):
            yield self._final_work()

    def _ranking(self, behaviour: dict[str, Any], labels: dict[str, Any]) -> Request:
        steps = self.settings.steps or RANKINGS[labels["method"]].steps
        work = works.RankingWork(
            **self.where,
            behaviour=behaviour,
            method=labels["method"],
            unit=self.settings.unit,
            seed=derive_seed("ranking", behaviour["examples"], labels["repeat"]),
            lr=self.settings.lr,
            batch_size=self.settings.batch_size,
            epochs=min(EPOCHS, steps),
            steps_per_epoch=math.ceil(steps / min(EPOCHS, steps)),
            precision="float32",
        )
        return Request("ranking", self.experiment, work, labels)

    def _final_work(self) -> list[Request]:
        searches = {
            n: s for n in self.experiment.subroutines if (s := self._searches[n]) and s.rankings
        }
        requests = []
        for name, search in searches.items():
            others = {other: each for other, each in searches.items() if other != name}
            rivals = [ranking for each in others.values() for ranking in each.chosen]
            own, labels = [search.behaviour], {"subroutine": name}
            for repeat, ranking in enumerate(search.chosen):
                request = self._measure(
                    "intervention",
                    works.InterventionWork,
                    own + [each.behaviour for each in others.values()],
                    [ranking],
                    rivals,
                    labels | {"repeat": repeat},
                    controls=self.controls,
                    seed=derive_seed("controls", ranking["id"]),
                )
                request.measured_on = [name, *others]
                requests.append(request)
            firsts = {
                r["method"]: {"id": r["id"], "method": r["method"]}
                for r in reversed(search.rankings)
            }
            seed = derive_seed("random ranking", search.behaviour["examples"])
            requests.append(
                self._measure(
                    "faithfulness",
                    works.FaithfulnessWork,
                    own,
                    list(firsts.values()),
                    [],
                    labels,
                    seed=seed,
                )
            )
            best = search.chosen[search.best : search.best + 1]
            best_first = sorted(search.rankings, key=lambda ranking: ranking not in best)
            exported: dict[str, Any] = {"repeat": search.best} if best else {}
            requests.append(
                self._measure("units", works.UnitsWork, own, best_first, rivals, labels | exported)
            )
        return requests

    def _measure(
        self,
        step: str,
        kind: Any,
        behaviours: list,
        rankings: list,
        rivals: list,
        labels: dict[str, Any],
        **own: Any,
    ) -> Request:
        given = {
            "behaviours": behaviours,
            "rankings": [dict(r) for r in rankings],
            "rivals": rivals,
        }
        return Request(
            step,
            self.experiment,
            kind(**self.where, unit=self.settings.unit, **given, **own),
            labels,
        )


def _smallest_passing(sized: list[Request], gate: float) -> tuple[str, float] | None:
    """The method and the share. A size passes by its mean over the seeds, on validation data."""
    retained = defaultdict(list)
    for request in sized:
        if request.record is SUPPOSED:
            return request.labels["method"], 0.1
        for row in request.record.tensors if request.record else ():
            retained[request.labels["method"], row["keep"]].append(row["retained"])
    passing = [
        (share, -np.mean(v), m) for (m, share), v in retained.items() if reaches(np.mean(v), gate)
    ]
    return (min(passing)[2], min(passing)[0]) if passing else None


def _retained(sized: Request) -> float:
    """At the chosen size."""
    rows = sized.record.tensors if sized.record else ()
    return next((row["retained"] for row in rows if row["keep"] == sized.chosen_share), -math.inf)
