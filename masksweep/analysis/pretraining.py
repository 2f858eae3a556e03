"""Pretrained models against the same architectures trained from scratch."""

from collections.abc import Mapping

import pandas as pd

from masksweep.analysis import tables
from masksweep.analysis.results import Results
from masksweep.analysis.statistics import DELTAS, QUESTION, difference, measured_runs
from masksweep.core.errors import MasksweepError, suggestion
from masksweep.store.schemas import SCHEMAS

PRETRAINED_OF_SCRATCH = {
    "bert_small": "bert_small_pretrained",
    "bert_tiny": "bert_tiny_pretrained",
    "resnet50": "resnet50_simclr",
    "resnet_tiny": "resnet_tiny_simclr",
}
PAIR = ["task", "scratch", "pretrained", "subroutine"]
_ESTIMATE = [name for name in SCHEMAS["effects"].names if name not in [*QUESTION, "effect"]]


def compare_pretraining(results: Results, pairs: Mapping[str, str] | None = None) -> pd.DataFrame:
    """Pretrained minus scratch, for each task, subroutine and effect that both models have.

    `pairs` maps a scratch model's name to its pretrained one's, and defaults to the built-in pairs.
    The test is that of the random-network contrasts, so `p_value_welch` is the one to quote.
    """
    models = {model for _, model in tables.experiments(results)}
    for name in [*pairs, *pairs.values()] if pairs else []:
        if name not in models:
            raise MasksweepError(f"There is no model {name!r}. {suggestion(name, sorted(models))}")

    trained = tables.rows_where(measured_runs(results.runs), control="trained")
    runs_of = dict(iter(trained.groupby(QUESTION, observed=True)))
    rows = []
    for (task, scratch, subroutine), first in runs_of.items():
        for pretrained in _partners(results, task, scratch, pairs):
            second = runs_of.get((task, pretrained, subroutine))
            if second is None:
                continue
            rows += [
                {
                    **dict(zip(PAIR, (task, scratch, pretrained, subroutine), strict=True)),
                    "effect": effect,
                    "scratch_mean": first[DELTAS[effect]].mean(),
                    "pretrained_mean": second[DELTAS[effect]].mean(),
                    **estimate,
                }
                for effect, estimate in difference(first, second).items()
            ]
    columns = [*PAIR, "effect", "scratch_mean", "pretrained_mean", *_ESTIMATE]
    return pd.DataFrame(rows, columns=columns)


def _partners(
    results: Results, task: str, scratch: str, pairs: Mapping[str, str] | None
) -> list[str]:
    planned = results.study.experiments if results.study else []
    by_model = {each.model: each for each in planned if each.task == task}
    if pairs is None and scratch in by_model:
        # A sparse or renamed model is compared with its like.
        own = by_model[scratch]
        wanted = PRETRAINED_OF_SCRATCH.get(own.builtin_model), own.base.sparsify
        return [
            model
            for model, each in by_model.items()
            if (each.builtin_model, each.base.sparsify) == wanted
        ]
    pairs = PRETRAINED_OF_SCRATCH if pairs is None else pairs
    return [pairs[scratch]] if scratch in pairs else []
