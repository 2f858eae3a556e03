"""The method's steps for one odd-one-out experiment, in order."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise

from masksweep.core.work import RandomMaskWork
from masksweep.datasets.problems import Subroutine
from masksweep.study.resolved import Experiment
from masksweep.sweep.method.base_models import base_model, first_base_model, pretraining
from masksweep.sweep.method.context import Branch, Context, Network
from masksweep.sweep.method.controls import (
    drawn_mask,
    overlap,
    with_random_damage,
    with_random_network,
)
from masksweep.sweep.method.inputs import Inputs
from masksweep.sweep.method.masks import (
    repeats_of,
    search_masks,
    sparse_base_model,
    subroutine_mask,
    winner_of,
)
from masksweep.sweep.method.measuring import measured
from masksweep.sweep.method.request import Request


class Protocol:
    """Trains base models, searches each for masks, and runs the winners and their controls."""

    def __init__(
        self,
        experiment: Experiment,
        controls: list[str],
        inputs: Inputs,
        fork: Callable[[Branch], None],
    ) -> None:
        """`fork` starts a branch beside the one that calls it."""
        self.experiment, self.controls, self.fork = experiment, controls, fork
        self.context = Context(experiment, inputs)
        self._first_repeats: dict[int, tuple[Network, list[list[Request]]]] = {}

    def run(self) -> Branch:
        base, pretrained = self.experiment.base, None
        if self.experiment.model_entry.simclr:
            yield [request := pretraining(self.context)]
            if not request.finished:
                return
            pretrained = request.work.id
        seeds = list(base.seeds)
        if base.has_range or base.trial_count > 1:
            if not (best := (yield from first_base_model(self.context, pretrained, seeds.pop(0)))):
                return
            settings = {name: best.labels[name] for name in base.axes}
            self.fork(self._study_base_model(best))
        else:
            settings = {name: value for name, [value] in base.axes.items()}
        for seed in seeds:
            self.fork(self._study_base_model(base_model(self.context, pretrained, seed, settings)))

    def _study_base_model(self, base: Request) -> Branch:
        if base.record is None:
            yield [base]
        if not base.passed:
            return
        network = Network(base.labels["base_model"], base.work.id)
        if self.experiment.base.sparsify:
            make = partial(sparse_base_model, self.context, network)
            tried = yield from search_masks(self.context, ["all"], make, "sparsify", network.seed)
            if not (passed := [request for request in tried if request.passed]):
                return
            base = min(
                passed, key=lambda r: (-r.objective, r.metrics["kept_weights"], *r.labels.values())
            )
            network = Network(network.seed, network.weights, base.work.id)
        base.selected = True
        repeats: dict[Subroutine, list[Request]] = {}
        for subroutine in self.context.subroutines:
            self.fork(self._study_subroutine(network, subroutine, repeats))

    def _study_subroutine(
        self, network: Network, subroutine: Subroutine, repeats: dict[Subroutine, list[Request]]
    ) -> Branch:
        make = partial(subroutine_mask, self.context, "search", network, subroutine)
        tried = yield from search_masks(
            self.context, list(self.context.starts), make, "search", network.seed, subroutine.number
        )
        runs = []
        if winner := winner_of(tried):
            winner.selected = True
            settings = {name: winner.labels[name] for name in self.experiment.masks.axes}
            runs = repeats_of(self.context, "repeat", network, subroutine, settings)
            if "random_network" in self.controls:
                self.fork(with_random_network(self.context, network.seed, subroutine, settings))
            yield from measured(self.context, runs)
        repeats[subroutine] = [run for run in runs if run.finished]
        if "random_damage" in self.controls and repeats[subroutine]:
            self.fork(with_random_damage(self.context, network, subroutine, repeats[subroutine]))
        last = [
            drawn_mask(
                self.context, control, run, RandomMaskWork, avoids_mask=control == "complement_mask"
            )
            for control in self.controls
            if control in ("random_mask", "complement_mask")
            for run in repeats[subroutine]
        ]
        if len(repeats) == len(self.context.subroutines) and any(repeats.values()):  # all are done
            last.append(
                overlap(self.context, network, [repeats[each] for each in self.context.subroutines])
            )
            last += self._overlaps_with_neighbours(network, repeats)
        yield from measured(self.context, last)

    def _overlaps_with_neighbours(
        self, network: Network, repeats: dict[Subroutine, list[Request]]
    ) -> Iterator[Request]:
        """Base models that start from the same weights can be compared weight by weight."""
        model, base = self.experiment.model_entry, self.experiment.base
        if base.sparsify or len(model.checkpoints) > 1 or not (model.has_weights or model.simclr):
            return
        self._first_repeats[network.seed] = (
            network,
            [repeats[each][:1] for each in self.context.subroutines],
        )
        for pair in pairwise(base.seeds):
            if network.seed in pair and set(pair) <= self._first_repeats.keys():
                (first, ours), (_, theirs) = map(self._first_repeats.__getitem__, pair)
                request = overlap(
                    self.context, first, [a + b for a, b in zip(ours, theirs, strict=True)]
                )
                yield replace(request, labels=request.labels | {"across": pair[1]})
