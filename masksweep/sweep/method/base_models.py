"""The requests for pretraining and base models, and the search for their settings."""

from collections.abc import Generator
from functools import partial

from masksweep.core.work import BaseWork, PretrainWork
from masksweep.datasets.problems import PARTITIONS, ProblemSet
from masksweep.datasets.task import Split
from masksweep.sweep.method.context import Context
from masksweep.sweep.method.inputs import source_of
from masksweep.sweep.method.request import Request
from masksweep.sweep.method.search import Settings, search

_CONVERGED = 0.9  # a lower gate does not make a plateau convergence


def pretraining(context: Context) -> Request:
    settings, data = context.experiment.pretrain, context.experiment.data
    tasks = ["inside_contact", "inside_number", "number_contact"]  # the paper's
    work = PretrainWork(
        weights=context.source,
        train=[context.inputs.digest(ProblemSet(task, data, "base", "train")) for task in tasks],
        val=[context.inputs.digest(ProblemSet(task, data, "base", "val")) for task in tasks],
        precision=context.experiment.precision,
        **settings.model_dump(),
    )
    return Request("pretrain", context.experiment, work)


def base_model(
    context: Context,
    pretrained: str | None,
    seed: int,
    settings: Settings,
    epochs: int | None = None,
) -> Request:
    base = context.experiment.base
    work = BaseWork(
        weights=pretrained or context.inputs.digest(source_of(context.experiment, seed)),
        objective=context.experiment.task_entry.objective,
        precision=context.experiment.precision,
        seed=context.seed("base", seed),
        train=context.data("base", "train"),
        val=context.data("base", "val"),
        epochs=epochs or base.epochs,
        patience=base.patience,
        steps_per_epoch=base.steps_per_epoch,
        enough=max(base.gate, _CONVERGED) if base.stops_early else None,
        measure=base_measures(context),
        **settings,
    )
    return Request("base", context.experiment, work, {"base_model": seed, **settings})


def base_measures(context: Context) -> dict[str, str]:
    splits: tuple[Split, ...] = ("val", "test")
    return {"test_acc": context.data("base", "test")} | {
        f"{name}_{split}_acc": context.data(name, split) for name in PARTITIONS for split in splits
    }


def first_base_model(
    context: Context, pretrained: str | None, seed: int
) -> Generator[list[Request], None, Request | None]:
    """The first base model. Where short trials leave it open, the best train on in turn."""
    base = context.experiment.base
    is_short = base.search_epochs is not None and base.search_epochs < base.epochs
    make = partial(
        base_model, context, pretrained, seed, epochs=base.search_epochs if is_short else None
    )
    tried = yield from search(
        base.axes, base, context.seed("base search"), make, lambda requests: iter([requests])
    )
    ranked = _best_first(tried)
    if not is_short or not ranked or (ranked[0].passed and ranked[0].epochs_run < ranked[0].epochs):
        return next(iter(ranked), None)
    whole = []
    for short in ranked:
        whole.append(base_model(context, pretrained, seed, {k: short.labels[k] for k in base.axes}))
        yield whole[-1:]
        if whole[-1].passed:
            return whole[-1]
    return next(iter(_best_first(whole)), None)


def _best_first(tried: list[Request]) -> list[Request]:
    finished = [request for request in tried if request.finished]
    return sorted(finished, key=lambda request: (-request.objective, *request.labels.values()))
