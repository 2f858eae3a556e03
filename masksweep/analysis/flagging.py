"""What undermines a conclusion, and what to change."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from masksweep.analysis import settings, tables
from masksweep.analysis.advice import KINDS, levers
from masksweep.analysis.evidence import intact_accuracies
from masksweep.analysis.results import Results
from masksweep.analysis.rule import SIZEABLE
from masksweep.analysis.selection import ROUNDING, SEARCH
from masksweep.analysis.statistics import QUESTION, measured_runs
from masksweep.analysis.tables import EXPERIMENT, rows_where
from masksweep.analysis.wording import accuracy, base_models, counted, listed
from masksweep.core.settings import Range
from masksweep.objectives.odd_one_out import CHANCE

LOPSIDED = 0.15  # a gap between a base model's two partition accuracies
ENOUGH_BASE_MODELS = 3
NEAR_EDGE = 0.1  # a share of a range, on its own scale
_LIMITS = {("penalty", 0), ("keep", 0), ("keep", 1)}  # nothing lies beyond these
WEAK, UNABLE = 0.85, (1 + CHANCE) / 2  # a base model's mean accuracy on a partition
# These bear on what a verdict means, so their messages are part of its explanation.
CAVEATS = {
    "weak_base_model",
    "shortcut",
    "margin",
    "small_test",
    "unchecked_data",
    "frozen_stages_suffice",
    "not_borne_out",
}


class Finding(NamedTuple):
    where: tuple  # a task, a model and perhaps a subroutine
    kind: str
    message: str
    undoes: bool = False  # whether it rules out "modular"


def flags(results: Results) -> pd.DataFrame:
    """One row for each finding. `subroutine` is empty where it concerns the base model."""
    checks = [_broken_trials, _data, _base_models, _searches, _extreme_masks, _final_runs, _edges]
    rows: list[tuple] = []
    for where, kind, message, undoes in (Finding(*f) for check in checks for f in check(results)):
        advice = KINDS[kind][1].format(**levers(tables.planned(results, *where[:2])))
        rows.append((*(*where, "")[: len(QUESTION)], kind, message, advice, undoes))
    rows.sort(key=lambda row: list(KINDS).index(row[len(QUESTION)]))
    return pd.DataFrame(rows, columns=[*QUESTION, "kind", "message", "advice", "undoes"])


def _groups(table: pd.DataFrame, key: list[str] = QUESTION) -> Iterator[tuple[tuple, pd.DataFrame]]:
    return iter(table.groupby(key, observed=True, sort=False))


def _broken_trials(results: Results) -> Iterator[tuple]:
    for row in results.pretraining.itertuples():
        if row.status in ("failed", "diverged"):
            yield ("", row.model), row.status, f"Its pretraining {row.status}: {row.reason}"
    for table, key, noun in [
        (results.base_models, EXPERIMENT, "base training"),
        (results.candidates, QUESTION, "candidate"),
        (results.runs, QUESTION, "final run"),
    ]:
        for status in ("failed", "diverged"):
            for where, rows in _groups(rows_where(table, status=status), key):
                message = f"{counted(len(rows), noun)} of {base_models(rows.base_model)} {status}."
                reasons = [reason for reason in rows.reason.dropna() if reason]
                if status == "failed" and reasons:
                    message += f" The first error: {reasons[0][:300]}"
                yield where, status, message


def _data(results: Results) -> Iterator[tuple]:
    for row in results.checks[results.checks.flagged.isin([True])].itertuples():
        yield (row.task, row.model, row.subroutine), row.kind, row.message, bool(row.undoes)
    if results.location and results.checks.empty and len(results.runs):
        for where in tables.experiments(results):
            yield where, "unchecked_data", "Its data has not been checked for shortcuts."


def _base_models(results: Results) -> Iterator[tuple]:
    outcomes = tables.base_model_outcomes(results)
    for where, rows in _groups(rows_where(outcomes, status="below_gate"), EXPERIMENT):
        scores = listed(map(accuracy, rows.val_acc))
        yield where, "base_below_gate", f"Validation accuracy {scores} on {_seeds(rows)}."
    used = rows_where(results.runs, control="trained")[tables.BASE_MODEL].drop_duplicates()
    intact = intact_accuracies(results)
    for where, rows in _groups(intact.merge(used) if len(intact) and len(used) else intact[:0]):
        if (mean := rows.intact_target.mean()) < WEAK:
            message = f"The intact model scores only {mean:.2f} where {where[2]} is needed."
            yield where[:2], "weak_base_model", message, bool(mean < UNABLE)
    for row in outcomes.dropna(subset=["partition_a_val_acc", "partition_b_val_acc"]).itertuples():
        (weak_acc, weak), (strong_acc, strong) = sorted(
            [
                (row.partition_a_val_acc, row.subroutine_a),
                (row.partition_b_val_acc, row.subroutine_b),
            ]
        )
        if strong_acc - weak_acc >= LOPSIDED - ROUNDING:
            message = (
                f"Base model {row.base_model} has {accuracy(strong_acc)} on the partition that "
                f"needs {strong}, and {accuracy(weak_acc)} on the one that needs {weak}."
            )
            yield (row.task, row.model), "one_subroutine", message


def _searches(results: Results) -> Iterator[tuple]:
    so_far = "" if tables.is_finished(results) else " so far"
    for where, rows in _groups(tables.searches_below_gate(results)):
        best = accuracy(rows.best.max())
        message = f"The best accuracy{so_far} on {_seeds(rows)} is {best}."
        if pruned := int(rows.pruned.sum()):
            message += (
                f" Pruning stopped {counted(pruned, 'candidate')}; set masks.early_pruning to "
                "false to rule it out."
            )
        yield where, "no_winner", message


def _only_trivial_passes(results: Results) -> pd.DataFrame:
    """The full masks of searches that have no winner."""
    passed = rows_where(results.candidates, status="passed")
    has_winner = (
        passed.selected.isin([True]).groupby([passed[key] for key in SEARCH]).transform("any")
    )
    return passed[~has_winner.astype(bool) & (passed.kept_weights > 0)]


def _extreme_masks(results: Results) -> Iterator[tuple]:
    for where, rows in _groups(rows_where(results.candidates, status="passed", kept_weights=0)):
        starts = listed(dict.fromkeys(rows.mask_start))
        message = (
            f"With the start {starts}, a mask of no weights passes: the frozen stages already "
            "do the job."
        )
        yield where, "frozen_stages_suffice", message
    for masks, noun in [
        (rows_where(results.candidates, selected=True), "winner"),
        (_only_trivial_passes(results), "passing candidate"),
        (rows_where(results.runs, control="trained"), "repeat"),
    ]:
        masks = masks.dropna(subset=["kept_weights", "masked_weights"])
        for kind, extreme in [("empty_mask", 0), ("full_mask", masks.masked_weights)]:
            for where, rows in _groups(masks[masks.kept_weights == extreme]):
                yield where, kind, f"{counted(len(rows), noun)}, on {_seeds(rows)}."


def _final_runs(results: Results) -> Iterator[tuple]:
    winners = rows_where(results.candidates, selected=True).groupby(QUESTION).score.mean().to_dict()
    for where, runs in _groups(measured_runs(results.runs)):
        for control, kind in [("trained", "repeat_below_gate"), ("random", "control_below_gate")]:
            rows = rows_where(runs, control=control)
            missed = rows_where(rows, status="below_gate")
            if not missed.empty:
                lowest = accuracy(missed.subroutine_acc.min())
                share = f"{len(missed)} of {counted(len(rows), 'run')}"
                yield where, kind, f"{share}, on {_seeds(missed)}; the lowest has {lowest}."
        trained = rows_where(runs, control="trained")
        is_resampled = len(rows_where(results.measurements, task=where[0], model=where[1]))
        if 0 < trained.base_model.nunique() < ENOUGH_BASE_MODELS and not is_resampled:
            yield where, "few_base_models", f"The effects rest on {_seeds(trained)}."
        if set(runs.control) == {"trained"}:
            yield where, "no_control", "There are only trained runs."
        complements = rows_where(runs, control="complement_mask")
        sizes = {(r.base_model, r.repeat): r.kept_weights for r in trained.itertuples()}
        wanted = [sizes.get((r.base_model, r.repeat), 0) for r in complements.itertuples()]
        short = complements[complements.kept_weights < wanted]
        if len(short):
            share = f"{len(short)} of {counted(len(complements), 'run')}"
            yield where, "small_complement", f"{share}, on {_seeds(short)}."
        promised, got = winners.get(where, math.nan), -trained.delta_abl.mean()
        if promised - got > max(SIZEABLE, promised / 2):
            yield where, "not_borne_out", "The repeats did not bear out the winners' score."


def _edges(results: Results) -> Iterator[tuple]:
    for where, winners in _groups(rows_where(results.candidates, selected=True)):
        # No wider search can beat the greatest possible score.
        improvable = winners[winners.score < 1 - CHANCE - ROUNDING]
        edges = []
        for column, axis in settings.searched_axes(results, *where[:2]).items():
            if column == "mask_start":
                continue
            for words, end, count in _at_each_end(list(improvable[column]), axis):
                if count and (column, end) not in _LIMITS:
                    edges.append(f"{count} {words} {settings.SETTING_OF_AXIS[column]} ({end:.3g})")
        if edges:
            yield where, "grid_edge", f"Of {counted(len(winners), 'winner')}: {listed(edges)}."


def _at_each_end(values: list[float], axis: settings.Axis) -> Iterator[tuple[str, float, int]]:
    if not isinstance(axis, Range):
        for words, end in [("at the lowest", min(axis)), ("at the highest", max(axis))]:
            yield words, end, values.count(end)
        return
    scale = math.log if axis.log else float
    reach = NEAR_EDGE * (scale(axis.high) - scale(axis.low))
    for words, end in [("near the low end of", axis.low), ("near the high end of", axis.high)]:
        yield words, end, sum(abs(scale(value) - scale(end)) <= reach for value in values)


def _seeds(rows: pd.DataFrame) -> str:
    return base_models(rows.base_model)
