"""Make `Results` from plain frames, and look things up in them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from masksweep.analysis.results import Results
from masksweep.analysis.selection import (
    PAPER_GATE,
    SEARCH,
    ablation_score,
    delta,
    numbers,
    reaches,
    require_columns,
    select_configurations,
)
from masksweep.analysis.statistics import QUESTION, estimate_effects
from masksweep.core.errors import MasksweepError, suggestion
from masksweep.store.schemas import FLAG, REAL, SCHEMAS, TEXT
from masksweep.study.resolved import Experiment

EXPERIMENT = ["task", "model"]
BASE_MODEL = [*EXPERIMENT, "base_model"]
CONTROL_NAMES = {
    "trained": "trained",
    "random": "random network",
    "random_mask": "random mask",
    "complement_mask": "complement mask",
    "random_damage": "random damage",
}


def results_from_tables(
    candidates: pd.DataFrame | None = None,
    runs: pd.DataFrame | None = None,
    *,
    gate: float = PAPER_GATE,
    **tables: pd.DataFrame,
) -> Results:
    """Results from frames with some of the columns of docs/tables.md.

    `status` (by `gate`), `score`, `selected` and the deltas are derived where they are absent, and
    other absent columns are left empty. Effects are always estimated from `runs`.
    """
    for name in tables.keys() - SCHEMAS.keys():
        raise MasksweepError(f"There is no table {name!r}. {suggestion(name, SCHEMAS)}")
    if candidates is not None:
        tables["candidates"] = _completed_candidates(candidates.reset_index(drop=True), gate)
    if runs is not None:
        tables["runs"] = _completed_runs(runs.reset_index(drop=True), gate)
    return with_current_effects(
        Results(**{name: _padded(name, tables.get(name)) for name in SCHEMAS})
    )


def with_current_effects(results: Results) -> Results:
    """Stored effects may lag behind `runs`, in a live study or after a user has filtered it."""
    return replace(results, effects=estimate_effects(results.runs))


def questions(results: Results) -> list[tuple[str, str, str]]:
    """Every odd-one-out task, model and subroutine that is planned or has a row, in order."""
    every = results.study.experiments if results.study else []
    found = [
        (each.task, each.model, name)
        for each in every
        if not each.circuits
        for name in each.subroutines
    ]
    for task, model, *names in _distinct(results.base_models, "subroutine_a", "subroutine_b"):
        found += [(task, model, name) for name in names]
    found += _distinct(results.candidates, "subroutine") + _distinct(results.runs, "subroutine")
    return list(dict.fromkeys(found))


def experiments(results: Results) -> dict[tuple[str, str], list[str]]:
    """The subroutines of each task and model."""
    subroutines: dict[tuple[str, str], list[str]] = {}
    for task, model, subroutine in questions(results):
        subroutines.setdefault((task, model), []).append(subroutine)
    return subroutines


def narrowed(results: Results, task: str, model: str) -> Results:
    """One task and model. `epochs` stays whole, as it is large and is looked up by id."""
    tables = {
        name: rows_where(getattr(results, name), task=task, model=model)
        for name, schema in SCHEMAS.items()
        if "task" in schema.names
    }
    study = results.study
    if study is not None:
        kept = [each for each in study.experiments if (each.task, each.model) == (task, model)]
        study = study.model_copy(update={"experiments": kept})
    return replace(results, study=study, **tables)


def rows_where(table: pd.DataFrame, **values: object) -> pd.DataFrame:
    """The rows with these values. A null matches nothing."""
    matches = [table[column].isin([value]).to_numpy() for column, value in values.items()]
    return table[np.logical_and.reduce(matches)]


def is_finished(results: Results) -> bool:
    return results.progress is None or results.progress.state == "finished"


def planned(results: Results, task: str, model: str) -> Experiment | None:
    """The settings of a task and model, where they are recorded."""
    every = results.study.experiments if results.study else []
    return next((each for each in every if (each.task, each.model) == (task, model)), None)


def mask_gate(results: Results, task: str, model: str) -> float | None:
    experiment = planned(results, task, model)
    return experiment.masks.gate if experiment else None


def outcomes(candidates: pd.DataFrame) -> pd.Series:
    """Each candidate's status, or "winner"."""
    return candidates.status.astype(object).mask(candidates.selected.isin([True]), "winner")


def base_model_outcomes(results: Results) -> pd.DataFrame:
    """One row for each base model: the training that masks are searched on, or else its best."""
    table = results.base_models
    ranked = table.assign(
        used=table.selected.isin([True]),
        sparse=table.stage.isin(["sparsify"]),
        fit=-table.val_loss,
    ).sort_values(["used", "sparse", "fit", "val_acc"], ascending=False)
    return ranked.drop_duplicates(BASE_MODEL).sort_values(BASE_MODEL)[table.columns]


def searches_below_gate(results: Results) -> pd.DataFrame:
    """The searches in which no candidate has passed and none has failed, so the gate decided."""
    candidates = results.candidates
    searches = (
        candidates.assign(
            undecided=candidates.status.isin(["passed", "failed"]),
            diverged=candidates.status.isin(["diverged"]),
            best=numbers(candidates.subroutine_acc),
            pruned=candidates.status.isin(["pruned"]),
        )
        .groupby(SEARCH, observed=True)
        .agg({"undecided": "any", "diverged": "all", "best": "max", "pruned": "sum"})
    )
    return searches.loc[~(searches.undecided | searches.diverged), ["best", "pruned"]].reset_index()


def _distinct(table: pd.DataFrame, *columns: str) -> list[tuple]:
    rows = table[[*EXPERIMENT, *columns]].dropna().drop_duplicates()
    return list(rows.itertuples(index=False, name=None))


def _completed_candidates(candidates: pd.DataFrame, gate: float) -> pd.DataFrame:
    candidates = _with_status(candidates, "candidates", gate)
    winners = select_configurations(candidates)
    if "score" not in candidates:
        candidates["score"] = ablation_score(candidates.abl_target_acc, candidates.abl_other_acc)
    if "selected" not in candidates:
        candidates["selected"] = candidates.index.isin(winners.index)
    return candidates


def _completed_runs(runs: pd.DataFrame, gate: float) -> pd.DataFrame:
    require_columns(runs, "runs", [*QUESTION, "control", "base_model"])
    for control in runs.control[~runs.control.isin(list(CONTROL_NAMES))]:
        raise MasksweepError(
            f"The runs table has the control {control!r}. {suggestion(str(control), CONTROL_NAMES)}"
        )
    for kind in ("sub", "abl"):
        if f"delta_{kind}" not in runs:
            accuracies = [f"{kind}_target_acc", f"{kind}_other_acc"]
            require_columns(runs, "runs", accuracies)
            runs[f"delta_{kind}"] = delta(*(runs[column] for column in accuracies))
    return _with_status(runs, "runs", gate) if "subroutine_acc" in runs else runs


def _with_status(table: pd.DataFrame, name: str, gate: float) -> pd.DataFrame:
    if "status" in table:
        return table
    require_columns(table, name, ["subroutine_acc"])
    accuracy = numbers(table.subroutine_acc)
    status = pd.Series(np.where(reaches(accuracy, gate), "passed", "below_gate"), table.index)
    return table.assign(status=status.where(~np.isnan(accuracy)))


def _padded(name: str, table: pd.DataFrame | None) -> pd.DataFrame:
    schema = SCHEMAS[name]
    if table is None:
        return schema.empty_table().to_pandas()
    absent = {
        field.name: {TEXT: None, FLAG: False}.get(field.type, np.nan)
        for field in schema
        if field.name not in table
    }
    reals = {field.name: float for field in schema if field.type == REAL}
    extra = [column for column in table if column not in schema.names]
    return table.assign(**absent).astype(reals)[schema.names + extra]
