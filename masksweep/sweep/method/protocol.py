"""The method's steps for one experiment, in order.

Each method that yields is a branch. It yields the requests that it must wait for, and resumes
once they have records. `fork` starts another branch beside it.
"""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import pairwise
from typing import Any

import pandas as pd

from masksweep.analysis.selection import select_configurations
from masksweep.core.identity import derive_seed
from masksweep.core.work import (
    BaseWork,
    DamageCurveWork,
    EvaluationWork,
    MagnitudeWork,
    MaskingWork,
    MaskWork,
    OverlapWork,
    PretrainWork,
    RandomDamageWork,
    RandomMaskWork,
    RandomNetworkWork,
    Work,
)
from masksweep.datasets.problems import PARTITIONS, Dataset, ProblemSet, Subroutine, subroutines_of
from masksweep.datasets.task import Split
from masksweep.masks.methods import METHODS
from masksweep.study.resolved import Experiment
from masksweep.sweep.method.inputs import Inputs, source_of
from masksweep.sweep.method.request import Request
from masksweep.sweep.method.search import Settings, search, sizes_beside

Branch = Generator[list[Request], None, None]
_AS_HARMFUL = 0.05  # about the noise of a validation accuracy
_GOOD_ENOUGH = 0.7  # a score so near its ceiling that no other size could do much better
_CONVERGED = 0.9  # a lower gate does not make a plateau convergence


@dataclass(frozen=True)
class Network:
    """What masks are trained on."""

    seed: int
    weights: str
    sparse_mask: str | None = None


class Protocol:
    """Trains base models, searches each for masks, and runs the winners and their controls."""

    def __init__(
        self,
        experiment: Experiment,
        controls: list[str],
        inputs: Inputs,
        fork: Callable[[Branch], None],
    ) -> None:
        self.experiment, self.controls, self.inputs, self.fork = experiment, controls, inputs, fork
        source = source_of(experiment, experiment.base.seeds[0])
        self.source = inputs.digest(source)
        self.starts = inputs.entry(source).start_stages(experiment.masks.start)
        self.subroutines = subroutines_of(experiment.subroutines)
        self._first_repeats: dict[int, tuple[Network, list[list[Request]]]] = {}
        self._digests: dict[tuple[Dataset, Split], str] = {}

    def run(self) -> Branch:
        base, pretrained = self.experiment.base, None
        if self.experiment.model_entry.simclr:
            yield [pretraining := self._pretraining()]
            if not pretraining.finished:
                return
            pretrained = pretraining.work.id
        seeds = list(base.seeds)
        if base.has_range or base.trial_count > 1:
            if not (best := (yield from self._search_base(pretrained, seeds.pop(0)))):
                return
            settings = {name: best.labels[name] for name in base.axes}
            self.fork(self._study_base_model(best))
        else:
            settings = {name: value for name, [value] in base.axes.items()}
        for seed in seeds:
            self.fork(self._study_base_model(self._base(pretrained, seed, settings)))

    def _search_base(
        self, pretrained: str | None, seed: int
    ) -> Generator[list[Request], None, Request | None]:
        """The first base model. Where short trials leave it open, the best train on in turn."""
        base = self.experiment.base
        is_short = base.search_epochs is not None and base.search_epochs < base.epochs
        make = partial(
            self._base, pretrained, seed, epochs=base.search_epochs if is_short else None
        )
        tried = yield from search(base.axes, base, self._seed("base search"), make, self._measured)
        ranked = _best_first(tried)
        if (
            not is_short
            or not ranked
            or (ranked[0].passed and ranked[0].epochs_run < ranked[0].epochs)
        ):
            return next(iter(ranked), None)
        whole = []
        for short in ranked:
            whole.append(self._base(pretrained, seed, {k: short.labels[k] for k in base.axes}))
            yield whole[-1:]
            if whole[-1].passed:
                return whole[-1]
        return next(iter(_best_first(whole)), None)

    def _study_base_model(self, base: Request) -> Branch:
        if base.record is None:
            yield [base]
        if not base.passed:
            return
        network = Network(base.labels["base_model"], base.work.id)
        if self.experiment.base.sparsify:
            make = partial(self._sparse, network)
            tried = yield from self._search(["all"], make, "sparsify", network.seed)
            if not (passed := [request for request in tried if request.passed]):
                return
            base = min(
                passed, key=lambda r: (-r.objective, r.metrics["kept_weights"], *r.labels.values())
            )
            network = Network(network.seed, network.weights, base.work.id)
        base.selected = True
        repeats: dict[Subroutine, list[Request]] = {}
        for subroutine in self.subroutines:
            self.fork(self._study_subroutine(network, subroutine, repeats))

    def _study_subroutine(
        self, network: Network, subroutine: Subroutine, repeats: dict[Subroutine, list[Request]]
    ) -> Branch:
        make = partial(self._mask, "search", network, subroutine)
        tried = yield from self._search(
            list(self.starts), make, "search", network.seed, subroutine.number
        )
        runs = []
        if winner := _winner(tried):
            winner.selected = True
            settings = {name: winner.labels[name] for name in self.experiment.masks.axes}
            runs = self._repeats("repeat", network, subroutine, settings)
            if "random_network" in self.controls:
                self.fork(self._control_with_random_network(network.seed, subroutine, settings))
            yield from self._measured(runs)
        repeats[subroutine] = [run for run in runs if run.finished]
        if "random_damage" in self.controls and repeats[subroutine]:
            self.fork(self._control_with_random_damage(network, subroutine, repeats[subroutine]))
        last = [
            self._drawn_mask(control, run, RandomMaskWork, avoids_mask=control == "complement_mask")
            for control in self.controls
            if control in ("random_mask", "complement_mask")
            for run in repeats[subroutine]
        ]
        if len(repeats) == len(self.subroutines) and any(repeats.values()):  # all are done
            last.append(self._overlap(network, [repeats[each] for each in self.subroutines]))
            last += self._overlaps_with_neighbours(network, repeats)
        yield from self._measured(last)

    def _control_with_random_network(
        self, seed: int, subroutine: Subroutine, settings: Settings
    ) -> Branch:
        work = RandomNetworkWork(weights=self.source, seed=self._seed("random_network", seed))
        yield [request := Request("random_network", self.experiment, work, {"base_model": seed})]
        if request.finished:
            untrained = Network(seed, work.id)
            yield from self._measured(
                self._repeats("random_repeat", untrained, subroutine, settings)
            )

    def _control_with_random_damage(
        self, network: Network, subroutine: Subroutine, runs: list[Request]
    ) -> Branch:
        where = _shared(runs[0].work, "weights", "objective", "sparse_mask", "start", "unit")
        work = DamageCurveWork(
            **where,
            ablation=self.experiment.masks.ablation,
            partitions=[self._data(each.target, "val") for each in self.subroutines],
            seed=self._seed("damage_curve", network.seed),
        )
        labels = {key: runs[0].labels[key] for key in ("base_model", "mask_start")}
        yield [curve := Request("damage_curve", self.experiment, work, labels)]
        if curve.finished:
            own = {"curve": work.id, "subroutine": subroutine.number}
            yield from self._measured(
                [self._drawn_mask("random_damage", r, RandomDamageWork, **own) for r in runs]
            )

    def _measured(self, requests: list[Request]) -> Branch:
        """Wait for these, and then measure the study's ablation where a record lacks it."""
        yield requests
        for request in requests:
            work = request.work
            if not (request.finished and isinstance(work, MaskingWork)):
                continue
            if work.measure_ablated.keys() - request.metrics.keys():
                evaluation = EvaluationWork(
                    **_shared(work, "weights", "objective", "sparse_mask", "start"),
                    mask=work.id,
                    ablation=self.experiment.masks.ablation,
                    measure=work.measure_ablated,
                )
                request.evaluation = Request(
                    "evaluation", self.experiment, evaluation, request.labels
                )
        yield [request.evaluation for request in requests if request.evaluation]
        if self.experiment.studies_one_network:
            yield [
                self._problem_scores(r)
                for r in requests
                if r.finished and r.labels.get("control", "random") != "random"
            ]

    def _problem_scores(self, run: Request) -> Request:
        """One network's intervals come from resampling problems, so each one's score is needed."""
        work = EvaluationWork(
            **_shared(run.work, "weights", "objective", "sparse_mask", "start"),
            mask=run.work.id,
            ablation=self.experiment.masks.ablation,
            measure={
                str(each.number): self._data(each.target, "test") for each in self.subroutines
            },
            interventions=("intact", "keep", "remove") if run.step == "repeat" else ("remove",),
        )
        return Request("problem_scores", self.experiment, work, run.labels)

    def _search(
        self, starts: list[str], make: Callable[[Settings], Request], *purpose: object
    ) -> Generator[list[Request], None, list[Request]]:
        masks = self.experiment.masks
        tried = yield from search(
            masks.axes | {"mask_start": starts},
            masks,
            self._seed("sampler", *purpose),
            make,
            self._measured,
        )
        for round in range(1, masks.refinements + 1):
            best = _winner(tried)
            # A good score may still be on a knife's edge, so the first round always runs.
            if best and (best.step == "sparsify" or (round > 1 and best.objective >= _GOOD_ENOUGH)):
                break
            anchor = best and _smallest_as_harmful(tried, best)
            yield from self._measured(more := list(map(make, sizes_beside(tried, anchor, round))))
            tried += more
        return tried

    def _pretraining(self) -> Request:
        settings, data = self.experiment.pretrain, self.experiment.data
        tasks = ["inside_contact", "inside_number", "number_contact"]  # the paper's
        work = PretrainWork(
            weights=self.source,
            train=[self.inputs.digest(ProblemSet(task, data, "base", "train")) for task in tasks],
            val=[self.inputs.digest(ProblemSet(task, data, "base", "val")) for task in tasks],
            precision=self.experiment.precision,
            **settings.model_dump(),
        )
        return Request("pretrain", self.experiment, work)

    def _base(
        self, pretrained: str | None, seed: int, settings: Settings, epochs: int | None = None
    ) -> Request:
        base = self.experiment.base
        work = BaseWork(
            weights=pretrained or self.inputs.digest(source_of(self.experiment, seed)),
            objective=self.experiment.task_entry.objective,
            precision=self.experiment.precision,
            seed=self._seed("base", seed),
            train=self._data("base", "train"),
            val=self._data("base", "val"),
            epochs=epochs or base.epochs,
            patience=base.patience,
            steps_per_epoch=base.steps_per_epoch,
            enough=max(base.gate, _CONVERGED) if base.stops_early else None,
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
        labels = {
            "base_model": network.seed,
            **settings,
            "batch_size": self.experiment.masks.batch_size,
        }
        return Request("sparsify", self.experiment, work, labels)

    def _repeats(
        self, step: str, network: Network, subroutine: Subroutine, settings: Settings
    ) -> list[Request]:
        control = "trained" if step == "repeat" else "random"
        return [
            self._mask(
                step, network, subroutine, {**settings, "control": control, "repeat": repeat}
            )
            for repeat in range(self.experiment.masks.repeats)
        ]

    def _mask(
        self, step: str, network: Network, subroutine: Subroutine, settings: Settings
    ) -> Request:
        split: Split = "val" if step == "search" else "test"
        target, other = self._data(subroutine.target, split), self._data(subroutine.other, split)
        work = self._mask_work(
            network,
            subroutine.mask_task,
            settings,
            self._seed(step, network.seed, subroutine.number, settings.get("repeat")),
            {
                "subroutine_acc": self._data(subroutine.mask_task, split),
                "sub_target_acc": target,
                "sub_other_acc": other,
            },
            {"abl_target_acc": target, "abl_other_acc": other},
        )
        labels = {"base_model": network.seed, "subroutine": subroutine.name}
        return Request(step, self.experiment, work, labels | settings)

    def _mask_work(
        self,
        network: Network,
        dataset: Dataset,
        settings: Settings,
        seed: int,
        measure: dict[str, str],
        measure_ablated: dict[str, str],
    ) -> MaskingWork:
        masks = self.experiment.masks
        where: Settings = {
            "weights": network.weights,
            "sparse_mask": network.sparse_mask,
            "start": self.starts.get(settings["mask_start"], 0),  # `sparsify` always masks all
            "objective": self.experiment.task_entry.objective,
            "unit": masks.unit,
            "measure": measure,
            "measure_ablated": measure_ablated,
        }
        if not METHODS[masks.method].is_learned:
            return MagnitudeWork(**where, method=masks.method, keep=settings["keep"])
        return MaskWork(
            **where,
            method=masks.method,
            seed=seed,
            train=self._data(dataset, "train"),
            val=self._data(dataset, "val"),
            lr=settings["lr"],
            init=settings["mask_init"],
            penalty=settings.get("penalty"),
            keep=settings.get("keep"),
            steps_per_epoch=masks.steps_per_epoch,
            batch_size=masks.batch_size,
            epochs=masks.epochs,
            final_temperature=masks.final_temperature,
            precision=self.experiment.precision,
        )

    def _drawn_mask(self, control: str, run: Request, kind: Any, **own: Any) -> Request:
        where = _shared(run.work, *(field.name for field in fields(MaskingWork)))
        where["measure"] = {}
        work = kind(
            **where,
            mask=run.work.id,
            **own,
            seed=self._seed(
                control, *(run.labels[k] for k in ("base_model", "subroutine", "repeat"))
            ),
        )
        return Request(
            control, self.experiment, work, {**run.labels, "control": control}, matched_run=run
        )

    def _overlap(self, network: Network, repeats: list[list[Request]]) -> Request:
        masks = [[run.work.id for run in runs] for runs in repeats]
        work = OverlapWork(weights=network.weights, sparse_mask=network.sparse_mask, masks=masks)
        return Request("overlap", self.experiment, work, {"base_model": network.seed})

    def _overlaps_with_neighbours(
        self, network: Network, repeats: dict[Subroutine, list[Request]]
    ) -> Iterator[Request]:
        """Base models that start from the same weights can be compared weight by weight."""
        model, base = self.experiment.model_entry, self.experiment.base
        if base.sparsify or len(model.checkpoints) > 1 or not (model.has_weights or model.simclr):
            return
        self._first_repeats[network.seed] = (
            network,
            [repeats[each][:1] for each in self.subroutines],
        )
        for pair in pairwise(base.seeds):
            if network.seed in pair and set(pair) <= self._first_repeats.keys():
                (first, ours), (_, theirs) = map(self._first_repeats.__getitem__, pair)
                request = self._overlap(first, [a + b for a, b in zip(ours, theirs, strict=True)])
                yield replace(request, labels=request.labels | {"across": pair[1]})

    def _data(self, dataset: Dataset, split: Split) -> str:
        if (dataset, split) not in self._digests:
            recipe = self.experiment.problem_set(dataset, split)
            self._digests[dataset, split] = self.inputs.digest(recipe)
        return self._digests[dataset, split]

    def _seed(self, *purpose: object) -> int:
        """Tasks and models get separate streams, so that pooled base models are independent."""
        task = self.experiment.builtin_task or self.experiment.task_entry.content
        model = self.experiment.builtin_model or self.experiment.model_entry.arguments
        return derive_seed(task, model, *purpose)


def _shared(work: Work, *names: str) -> dict[str, Any]:
    return {name: getattr(work, name) for name in names}


def _best_first(tried: list[Request]) -> list[Request]:
    finished = [request for request in tried if request.finished]
    return sorted(finished, key=lambda request: (-request.objective, *request.labels.values()))


def _smallest_as_harmful(tried: list[Request], best: Request) -> Request:
    """Past the size that hurts its own subroutine as much, a mask can only hurt the other more."""
    level = best.metrics["abl_target_acc"] + _AS_HARMFUL
    as_harmful = (r for r in tried if r.may_win and r.metrics["abl_target_acc"] <= level)
    return min(as_harmful, key=lambda request: request.labels["keep"])


def _winner(tried: list[Request]) -> Request | None:
    passed = [request for request in tried if request.may_win]
    if len(passed) < 2:
        return next(iter(passed), None)
    return passed[select_configurations(pd.DataFrame([r.row() for r in passed])).index[0]]
