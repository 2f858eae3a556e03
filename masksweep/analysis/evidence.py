"""From a study's final runs to the intervals that the rule reads. Base models are the sample."""

import numpy as np
import pandas as pd

from masksweep.analysis import tables
from masksweep.analysis.results import Results
from masksweep.analysis.rule import DAMAGE, SPARED, Evidence, Interval, t_interval
from masksweep.analysis.selection import is_trivial, numbers
from masksweep.analysis.statistics import MASK_CONTROLS, QUESTION, measured_runs
from masksweep.objectives.odd_one_out import CHANCE
from masksweep.study.controls import CONTROLS

INTACT = ["intact_target", "intact_other"]


def intact_accuracies(results: Results) -> pd.DataFrame:
    """Each base model's own test accuracy on each subroutine's partition, and on the other's."""
    models = tables.base_model_outcomes(results)
    sides = [
        models[tables.BASE_MODEL].assign(
            subroutine=models[f"subroutine_{own}"],
            intact_target=models[f"partition_{own}_test_acc"],
            intact_other=models[f"partition_{other}_test_acc"],
        )
        for own, other in ("ab", "ba")
    ]
    return pd.concat(sides).dropna()


def by_base_model(results: Results) -> dict[tuple, pd.DataFrame]:
    """For each question, the means of each control's runs on each base model."""
    runs, key = measured_runs(results.runs), [*QUESTION, "base_model"]
    known = {
        tuple(row[: len(key)]): row[len(key) :]
        for row in intact_accuracies(results)[key + INTACT].to_numpy()
    }
    absent = (np.nan, np.nan)
    intact = np.array(
        [known.get(tuple(row), absent) for row in runs[key].to_numpy()], float
    ).reshape(-1, 2)
    own, other = np.clip(np.nan_to_num(intact, nan=1), CHANCE, 1).T
    effect = numbers(runs.delta_abl)
    ablated_own, ablated_other = (
        np.clip(numbers(runs[f"abl_{side}_acc"]), CHANCE, 1) for side in ("target", "other")
    )
    # A table may have the deltas alone. They still bound the two accuracies.
    ablated_own = np.where(np.isnan(ablated_own), np.minimum(1 + effect, 1), ablated_own)
    ablated_other = np.where(
        np.isnan(ablated_other), np.maximum(CHANCE - effect, CHANCE), ablated_other
    )
    table = runs[[*key, "control", "delta_sub", "delta_abl"]].assign(
        selective=own - other - effect,
        harm=own - ablated_own,
        other_keeps=(ablated_other - CHANCE) / np.maximum(other - CHANCE, 0.01),
        abl_other_acc=np.clip(numbers(runs.abl_other_acc), CHANCE, 1),
        is_bounded=runs.abl_other_acc.isna(),
        intact_target=intact[:, 0],
        intact_other=intact[:, 1],
        works=~(runs.status.isin(["below_gate"]).to_numpy() | is_trivial(runs)),
    )
    means = table.groupby([*QUESTION, "control", "base_model"], observed=True).mean()
    return {q: rows.droplevel(QUESTION) for q, rows in means.groupby(QUESTION, observed=True)}


def of_control(means: pd.DataFrame, control: str) -> pd.DataFrame:
    return means[means.index.get_level_values("control") == control].droplevel("control")


def weigh(means: pd.DataFrame, controls: list[str]) -> Evidence:
    """`controls` are those that were planned or tried, under their names in a study file."""
    trained, beyond, failed = of_control(means, "trained"), {}, []
    for name in controls:
        rows = of_control(means, CONTROLS[name])
        if CONTROLS[name] in MASK_CONTROLS:
            lead = rows.delta_abl - trained.delta_abl
            if name == DAMAGE:  # a draw that happened to do less harm must not look less selective
                lead = lead.clip(upper=(trained.abl_other_acc - rows.abl_other_acc).fillna(np.inf))
            beyond[name] = t_interval(lead.dropna())
        elif len(rows) and (rows.works == 1).sum() < min(len(rows), 2):
            failed.append(name)
        else:
            beyond[name] = t_interval(rows.delta_abl[rows.works == 1], minus=trained.delta_abl)
    other_keeps = t_interval(trained.other_keeps)
    if trained.is_bounded.any() and not other_keeps.is_above(SPARED):
        other_keeps = Interval()  # a lower bound cannot show that it was wrecked
    return Evidence(
        t_interval(trained.delta_sub),
        t_interval(trained.selective),
        t_interval(trained.harm),
        other_keeps,
        beyond,
        tuple(failed),
    )
