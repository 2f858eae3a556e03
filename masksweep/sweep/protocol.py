"""The method's steps for one experiment, in order.

Each method that yields is a branch. It yields the requests that it must wait for, and resumes
once they have records. `fork` starts another branch beside it.
"""

import itertools
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from masksweep.analysis.selection import select_configurations
from masksweep.datasets.catalogue import TASKS
from masksweep.datasets.problems import MASK_TASKS, PARTITIONS, Dataset, ProblemSet
from masksweep.datasets.task import Split
from masksweep.identity import derive_seed
from masksweep.models.catalogue import MODELS
from masksweep.study.resolved import Experiment
from masksweep.study.settings import Control
from masksweep.sweep.inputs import Inputs, ModelSource
from masksweep.sweep.request import Request, Stage
from masksweep.trainables.work import (
    BaseWork,
    MaskWork,
    OverlapWork,
    PretrainWork,
    RandomMaskWork,
    RandomNetworkWork,
)

Branch = Generator[list[Request], None, None]
Settings = dict[str, Any]


@dataclass(frozen=True)
class Network:
    """What masks are trained on."""

    seed: int
    weights: str
    sparse_mask: str | None = None


class Protocol:
    def __init__(
        self,
        experiment: Experiment,
        controls: list[Control],
        inputs: Inputs,
        fork: Callable[[Branch], None],
    ) -> None:
        self.experiment, self.controls, self.inputs, self.fork = experiment, controls, inputs, fork
        self.model = MODELS[experiment.builtin_model]
        train = ProblemSet(experiment.builtin_task, experiment.data, "base", "train")
        self.source = inputs.digest(ModelSource(experiment.builtin_model, train))
        self._digests: dict[tuple[Dataset, Split], str] = {}

    def run(self) -> Branch:
        base, weights = self.experiment.base, self.source
        if self.model.simclr:
            yield [pretraining := self._pretraining()]
            if not pretraining.finished:
                return
            weights = pretraining.work.id
        grid = _grid(lr=base.lr, batch_size=base.batch_size)
        settings = grid[0]
        if len(grid) > 1:
            yield (search := [self._base(weights, base.seeds[0], point) for point in grid])
            finished = [request for request in search if request.finished]
            if not finished:
                return
            best = min(finished, key=lambda r: (r.metrics["val_loss"], *r.labels.values()))
            settings = {name: best.labels[name] for name in settings}
            self.fork(self._study_base_model(best))
        for seed in base.seeds[len(grid) > 1 :]:
            self.fork(self._study_base_model(self._base(weights, seed, settings)))

    def _study_base_model(self, base: Request) -> Branch:
        if base.record is None:
            yield [base]
        if not base.passed:
            return
        network = Network(base.labels["base_model"], base.work.id)
        if self.experiment.base.sparsify:
            yield (search := [self._sparse(network, p) for p in self._mask_grid(["all"])])
            passed = [request for request in search if request.passed]
            if not passed:
                return
            base = min(
                passed,
                key=lambda r: (
                    -r.metrics["val_acc"],
                    r.metrics["kept_weights"],
                    *r.labels.values(),
                ),
            )
            network = Network(network.seed, network.weights, base.work.id)
        base.selected = True
        repeats: dict[int, list[Request]] = {}
        for side in (0, 1):
            self.fork(self._study_subroutine(network, side, repeats))

    def _study_subroutine(
        self, network: Network, side: int, repeats: dict[int, list[Request]]
    ) -> Branch:
        grid = self._mask_grid(self.experiment.masks.start)
        yield (search := [self._mask("search", network, side, point) for point in grid])
        runs = []
        if winner := _winner(search):
            winner.selected = True
            settings = {name: winner.labels[name] for name in grid[0]}
            runs = self._repeats("repeat", network, side, settings)
            if "random_network" in self.controls:
                self.fork(self._control_with_random_network(network.seed, side, settings))
            yield runs
        repeats[side] = [run for run in runs if run.finished]
        last = []
        if "random_mask" in self.controls:
            last += [self._random_mask(network, run) for run in repeats[side]]
        if len(repeats) == 2 and any(repeats.values()):  # the other subroutine is done as well
            last.append(self._overlap(network, [repeats[0], repeats[1]]))
        yield last

    def _control_with_random_network(self, seed: int, side: int, settings: Settings) -> Branch:
        work = RandomNetworkWork(weights=self.source, seed=self._seed("random_network", seed))
        yield [request := Request("random_network", self.experiment, work, {"base_model": seed})]
        if request.finished:
            yield self._repeats("random_repeat", Network(seed, work.id), side, settings)

    def _mask_grid(self, starts: list[Any]) -> list[Settings]:
        # Starts vary slowest, so that candidates which share a cached prefix run together.
        masks = self.experiment.masks
        return _grid(mask_start=starts, lr=masks.lr, mask_init=masks.init, penalty=masks.penalty)

    def _pretraining(self) -> Request:
        settings, data = self.experiment.pretrain, self.experiment.data
        tasks = sorted(name for name, entry in TASKS.items() if entry.input == "image")
        work = PretrainWork(
            weights=self.source,
            train=[self.inputs.digest(ProblemSet(task, data, "base", "train")) for task in tasks],
            val=[self.inputs.digest(ProblemSet(task, data, "base", "val")) for task in tasks],
            **settings.model_dump(),
        )
        return Request("pretrain", self.experiment, work)

    def _base(self, weights: str, seed: int, settings: Settings) -> Request:
        work = BaseWork(
            weights=weights,
            seed=self._seed("base", seed),
            train=self._data("base", "train"),
            val=self._data("base", "val"),
            epochs=self.experiment.base.epochs,
            patience=self.experiment.base.patience,
            measure=self._base_measures(),
            **settings,
        )
        return Request("base", self.experiment, work, {"base_model": seed, **settings})

    def _base_measures(self) -> dict[str, str]:
        splits: tuple[Split, ...] = ("val", "test")
        return {"test_acc": self._data("base", "test")} | {
            f"{name}_{split}_acc": self._data(name, split)
            for name in PARTITIONS
            for split in splits
        }

    def _sparse(self, network: Network, settings: Settings) -> Request:
        measure = {"val_acc": self._data("base", "val"), **self._base_measures()}
        seed = self._seed("sparsify", network.seed)
        work = self._mask_work(network, "base", settings, seed, measure, {})
        labels = {"base_model": network.seed, **settings, "batch_size": work.batch_size}
        return Request("sparsify", self.experiment, work, labels)

    def _repeats(
        self, stage: Stage, network: Network, side: int, settings: Settings
    ) -> list[Request]:
        control = "trained" if stage == "repeat" else "random"
        return [
            self._mask(stage, network, side, {**settings, "control": control, "repeat": repeat})
            for repeat in range(self.experiment.masks.repeats)
        ]

    def _mask(self, stage: Stage, network: Network, side: int, settings: Settings) -> Request:
        split: Split = "val" if stage == "search" else "test"
        target, other = (self._data(PARTITIONS[s], split) for s in (side, 1 - side))
        work = self._mask_work(
            network,
            MASK_TASKS[side],
            settings,
            self._seed(stage, network.seed, side, settings.get("repeat")),
            {
                "subroutine_acc": self._data(MASK_TASKS[side], split),
                "sub_target_acc": target,
                "sub_other_acc": other,
            },
            {"abl_target_acc": target, "abl_other_acc": other},
        )
        labels = {"base_model": network.seed, "subroutine": self.experiment.subroutines[side]}
        return Request(stage, self.experiment, work, labels | settings)

    def _mask_work(
        self,
        network: Network,
        dataset: Dataset,
        settings: Settings,
        seed: int,
        measure: dict[str, str],
        measure_ablated: dict[str, str],
    ) -> MaskWork:
        masks = self.experiment.masks
        return MaskWork(
            weights=network.weights,
            sparse_mask=network.sparse_mask,
            seed=seed,
            train=self._data(dataset, "train"),
            val=self._data(dataset, "val"),
            start=self.model.start_stage(settings["mask_start"]),
            lr=settings["lr"],
            init=settings["mask_init"],
            penalty=settings["penalty"],
            batch_size=masks.batch_size,
            epochs=masks.epochs,
            final_temperature=masks.final_temperature,
            measure=measure,
            measure_ablated=measure_ablated,
        )

    def _random_mask(self, network: Network, run: Request) -> Request:
        assert isinstance(run.work, MaskWork)
        work = RandomMaskWork(
            weights=network.weights,
            sparse_mask=network.sparse_mask,
            mask=run.work.id,
            start=run.work.start,
            seed=derive_seed("random_mask", run.work.seed),
            measure_ablated=run.work.measure_ablated,
        )
        labels = {**run.labels, "control": "random_mask"}
        return Request("random_mask", self.experiment, work, labels, twin=run)

    def _overlap(self, network: Network, repeats: list[list[Request]]) -> Request:
        masks = [[run.work.id for run in runs] for runs in repeats]
        work = OverlapWork(weights=network.weights, sparse_mask=network.sparse_mask, masks=masks)
        return Request("overlap", self.experiment, work, {"base_model": network.seed})

    def _data(self, dataset: Dataset, split: Split) -> str:
        if (dataset, split) not in self._digests:
            recipe = ProblemSet(self.experiment.builtin_task, self.experiment.data, dataset, split)
            self._digests[dataset, split] = self.inputs.digest(recipe)
        return self._digests[dataset, split]

    def _seed(self, *purpose: object) -> int:
        """Tasks and models get separate streams, so that pooled base models are independent."""
        return derive_seed(self.experiment.builtin_task, self.experiment.builtin_model, *purpose)


def _grid(**axes: list[Any]) -> list[Settings]:
    return [dict(zip(axes, point, strict=True)) for point in itertools.product(*axes.values())]


def _winner(search: list[Request]) -> Request | None:
    passed = [request for request in search if request.passed]
    if len(passed) < 2:
        return next(iter(passed), None)
    return passed[select_configurations(pd.DataFrame([r.row() for r in passed])).index[0]]
