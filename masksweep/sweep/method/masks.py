"""The requests for masks, and the search among them."""

from collections.abc import Callable, Generator
from functools import partial

import pandas as pd

from masksweep.analysis.selection import select_configurations
from masksweep.core.work import MagnitudeWork, MaskingWork, MaskWork
from masksweep.datasets.problems import Dataset, Subroutine
from masksweep.datasets.task import Split
from masksweep.masks.methods import METHODS
from masksweep.sweep.method.base_models import base_measures
from masksweep.sweep.method.context import Context, Network
from masksweep.sweep.method.measuring import measured
from masksweep.sweep.method.request import Request
from masksweep.sweep.method.search import Settings, search
from masksweep.sweep.method.sizes import next_size

_GOOD_ENOUGH = 0.7  # a score so near its ceiling that no other size could do much better


def search_masks(
    context: Context, starts: list[str], make: Callable[[Settings], Request], *purpose: object
) -> Generator[list[Request], None, list[Request]]:
    masks = context.experiment.masks
    tried = yield from search(
        masks.axes | {"mask_start": starts},
        masks,
        context.seed("sampler", *purpose),
        make,
        partial(measured, context),
    )
    for round in range(masks.refinements):
        best = winner_of(tried)
        # A good score may still be on a knife's edge, so the first round always runs.
        if best and (best.step == "sparsify" or (round and best.objective >= _GOOD_ENOUGH)):
            break
        if settings := next_size(tried, best, round):
            yield from measured(context, more := [make(settings)])
            tried += more
    return tried


def winner_of(tried: list[Request]) -> Request | None:
    passed = [request for request in tried if request.may_win]
    if len(passed) < 2:
        return next(iter(passed), None)
    return passed[select_configurations(pd.DataFrame([r.row() for r in passed])).index[0]]


def sparse_base_model(context: Context, network: Network, settings: Settings) -> Request:
    measure = {"val_acc": context.data("base", "val"), **base_measures(context)}
    seed = context.seed("sparsify", network.seed)
    work = _mask_work(context, network, "base", settings, seed, measure, {})
    labels = {
        "base_model": network.seed,
        **settings,
        "batch_size": context.experiment.masks.batch_size,
    }
    return Request("sparsify", context.experiment, work, labels)


def repeats_of(
    context: Context, step: str, network: Network, subroutine: Subroutine, settings: Settings
) -> list[Request]:
    control = "trained" if step == "repeat" else "random"
    return [
        subroutine_mask(
            context, step, network, subroutine, {**settings, "control": control, "repeat": repeat}
        )
        for repeat in range(context.experiment.masks.repeats)
    ]


def subroutine_mask(
    context: Context, step: str, network: Network, subroutine: Subroutine, settings: Settings
) -> Request:
    split: Split = "val" if step == "search" else "test"
    target, other = context.data(subroutine.target, split), context.data(subroutine.other, split)
    work = _mask_work(
        context,
        network,
        subroutine.mask_task,
        settings,
        context.seed(step, network.seed, subroutine.number, settings.get("repeat")),
        {
            "subroutine_acc": context.data(subroutine.mask_task, split),
            "sub_target_acc": target,
            "sub_other_acc": other,
        },
        {"abl_target_acc": target, "abl_other_acc": other},
    )
    labels = {"base_model": network.seed, "subroutine": subroutine.name}
    return Request(step, context.experiment, work, labels | settings)


def _mask_work(
    context: Context,
    network: Network,
    dataset: Dataset,
    settings: Settings,
    seed: int,
    measure: dict[str, str],
    measure_ablated: dict[str, str],
) -> MaskingWork:
    masks = context.experiment.masks
    where: Settings = {
        "weights": network.weights,
        "sparse_mask": network.sparse_mask,
        "start": context.starts.get(settings["mask_start"], 0),  # `sparsify` always masks all
        "objective": context.experiment.task_entry.objective,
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
        train=context.data(dataset, "train"),
        val=context.data(dataset, "val"),
        lr=settings["lr"],
        init=settings["mask_init"],
        penalty=settings.get("penalty"),
        keep=settings.get("keep"),
        steps_per_epoch=masks.steps_per_epoch,
        batch_size=masks.batch_size,
        epochs=masks.epochs,
        final_temperature=masks.final_temperature,
        precision=context.experiment.precision,
    )
