"""The difference between two studies, or between two models of one study."""

import pandas as pd

from masksweep.analysis.combining import Source, opened
from masksweep.analysis.rule import t_interval
from masksweep.analysis.statistics import DELTAS, cluster_means, measured_runs
from masksweep.analysis.tables import rows_where
from masksweep.core.errors import MasksweepError, look_up

_KEY = ["task", "subroutine"]


def contrast(
    first: Source, second: Source | None = None, *, models: tuple[str, str] | None = None
) -> pd.DataFrame:
    """Second minus first, with a 95% interval, for each task, subroutine and effect that both have.

    `models` names the one on each side, where a study has several. The interval is Welch's, over
    base models, or is paired where both sides studied the very same base models. Spare ones that
    only one side needed are then left out.
    """
    sides, spare = [], set[tuple[str, int]]()
    for source, model in zip(
        (first, first if second is None else second), models or (None, None), strict=True
    ):
        results = opened(source)
        if results.runs.empty and len(results.circuits):
            raise MasksweepError(
                "A contrast needs several base models on each side, and behaviours have one. "
                "Compare the intervals in the table `dissociation`."
            )
        runs = rows_where(measured_runs(results.runs), control="trained")
        by_model = dict(iter(runs.groupby("model")))
        if model is None and (len(by_model) != 1 or second is None):
            raise MasksweepError(
                f"Give `models`, one for each side. These have final runs: {list(by_model)}."
            )
        model = model or next(iter(by_model))
        used = rows_where(results.base_models, model=model, selected=True).dropna(subset="id")
        ids = {(row.task, row.base_model): row.id for row in used.itertuples()}
        sides.append((dict(iter(look_up("model", model, by_model).groupby(_KEY))), ids))
        for each in results.study.experiments if results.study else ():
            spare |= {(each.task, seed) for seed in each.base.added_seeds if each.model == model}
    (ours, our_ids), (theirs, their_ids) = sides
    unpaired = (our_ids.keys() ^ their_ids.keys()) - spare
    rows = []
    for key in (key for key in ours if key in theirs):
        for effect, column in DELTAS.items():
            one, other = (cluster_means(side[key], column) for side in (ours, theirs))
            same = [
                s
                for s in one.index.intersection(other.index)
                if our_ids.get((key[0], s), 0) == their_ids.get((key[0], s), 1)
            ]
            if same and any(task == key[0] for task, _ in unpaired):
                raise MasksweepError(
                    f"For {key[1]} in {key[0]}, the two sides share only some of their base models "
                    f"({same}), so they are neither paired nor independent. Run both with the "
                    "same base.seeds, or with none in common."
                )
            # A base model with a winner on one side alone makes no pair.
            one, other = (one[same], other[same]) if same else (one, other)
            found = t_interval(other - one) if same else t_interval(other, minus=one)
            rows.append((*key, effect, one.mean(), other.mean(), *found, bool(same)))
    if not rows:
        raise MasksweepError("The two sides have no task and subroutine of the same name.")
    return pd.DataFrame(
        rows,
        columns=[*_KEY, "effect", "first", "second", "estimate", "ci_low", "ci_high", "paired"],
    )
