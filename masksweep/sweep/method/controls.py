"""The requests for the controls of a winner's repeats, and for their overlap."""

from dataclasses import fields
from typing import Any

from masksweep.core.work import (
    DamageCurveWork,
    MaskingWork,
    OverlapWork,
    RandomDamageWork,
    RandomNetworkWork,
)
from masksweep.datasets.problems import Subroutine
from masksweep.sweep.method.context import Branch, Context, Network, shared
from masksweep.sweep.method.masks import repeats_of
from masksweep.sweep.method.measuring import measured
from masksweep.sweep.method.request import Request
from masksweep.sweep.method.search import Settings


def with_random_network(
    context: Context, seed: int, subroutine: Subroutine, settings: Settings
) -> Branch:
    work = RandomNetworkWork(weights=context.source, seed=context.seed("random_network", seed))
    yield [request := Request("random_network", context.experiment, work, {"base_model": seed})]
    if request.finished:
        untrained = Network(seed, work.id)
        yield from measured(
            context, repeats_of(context, "random_repeat", untrained, subroutine, settings)
        )


def with_random_damage(
    context: Context, network: Network, subroutine: Subroutine, runs: list[Request]
) -> Branch:
    where = shared(runs[0].work, "weights", "objective", "sparse_mask", "start", "unit")
    work = DamageCurveWork(
        **where,
        ablation=context.experiment.masks.ablation,
        partitions=[context.data(each.target, "val") for each in context.subroutines],
        seed=context.seed("damage_curve", network.seed),
    )
    labels = {key: runs[0].labels[key] for key in ("base_model", "mask_start")}
    yield [curve := Request("damage_curve", context.experiment, work, labels)]
    if curve.finished:
        own = {"curve": work.id, "subroutine": subroutine.number}
        yield from measured(
            context,
            [drawn_mask(context, "random_damage", r, RandomDamageWork, **own) for r in runs],
        )


def drawn_mask(context: Context, control: str, run: Request, kind: Any, **own: Any) -> Request:
    where = shared(run.work, *(field.name for field in fields(MaskingWork)))
    where["measure"] = {}
    work = kind(
        **where,
        mask=run.work.id,
        **own,
        seed=context.seed(
            control, *(run.labels[k] for k in ("base_model", "subroutine", "repeat"))
        ),
    )
    return Request(
        control, context.experiment, work, {**run.labels, "control": control}, matched_run=run
    )


def overlap(context: Context, network: Network, repeats: list[list[Request]]) -> Request:
    masks = [[run.work.id for run in runs] for runs in repeats]
    work = OverlapWork(weights=network.weights, sparse_mask=network.sparse_mask, masks=masks)
    return Request("overlap", context.experiment, work, {"base_model": network.seed})
