"""What undermines a conclusion, and what to change."""

import math
from collections.abc import Iterator

import pandas as pd

from masksweep.analysis import settings, tables
from masksweep.analysis.selection import ROUNDING
from masksweep.analysis.statistics import QUESTION, measured_runs
from masksweep.analysis.tables import EXPERIMENT, rows_where
from masksweep.analysis.wording import accuracy, base_models, counted, listed
from masksweep.core.settings import Range
from masksweep.objectives.odd_one_out import CHANCE
from masksweep.results import Results

LOPSIDED = 0.15  # a gap between a base model's two partition accuracies
ENOUGH_BASE_MODELS = 3
NEAR_EDGE = 0.1  # a share of a range, on its own scale
SHORT_COMPLEMENT = "the complement is too small"  # how such a run's reason begins
_LIMITS = {("penalty", 0), ("keep", 0), ("keep", 1)}  # nothing lies beyond these

# Each kind's heading and advice, the gravest first.
KINDS = {
    "failed": (
        "Trials failed",
        "A winner chosen beside a failed candidate is provisional. Fix the error and run the same "
        "command again, which retries only what failed.",
    ),
    "base_below_gate": (
        "A base model missed its gate",
        "It is left out of every effect. Raise base.epochs, base.patience or data.train, or give "
        "base.lr several values.",
    ),
    "one_subroutine": (
        "A base model learned mainly one subroutine",
        "An ablation cannot take away, or spare, what was never learned. Train for longer "
        "(base.epochs, base.patience) or raise base.gate.",
    ),
    "no_winner": (
        "No candidate passed the gate",
        "The effects cover only base models with a winner. Lower masks.penalty, raise masks.epochs "
        "or widen masks.lr and masks.init.",
    ),
    "empty_mask": (
        "A mask is empty",
        "Removing no weights tests nothing. Lower masks.penalty or raise masks.init.",
    ),
    "full_mask": (
        "A mask keeps every weight",
        "The subnetwork is the whole model. Raise masks.penalty, masks.lr or masks.epochs, or "
        "lower masks.init.",
    ),
    "repeat_below_gate": (
        "A repeat missed the gate on test data",
        "It stays in the effects, though its subnetwork does not compute the subroutine well. "
        "Raise masks.epochs, or data.val if the winner passed by luck.",
    ),
    "diverged": (
        "Trials diverged",
        "They are left out of selection and of the effects. Lower that step's lr.",
    ),
    "few_base_models": (
        "Fewer than three base models",
        "Intervals are absent or very wide. Add seeds to base.seeds; finished work is reused.",
    ),
    "no_control": (
        "No control has a result",
        "Nothing shows that the ablation effect comes from training. Set controls to "
        "[random_network, random_mask], and let the study finish.",
    ),
    "control_below_gate": (
        "A random-network control missed the gate",
        "Its mask does not compute the subroutine, so it is easy to beat. Rest the comparison on "
        "the random-mask control, or raise masks.epochs.",
    ),
    "small_complement": (
        "A complement mask is smaller than its subnetwork",
        "Where a subnetwork holds over half of a tensor, too few weights are left to match it, so "
        "this control is easy to beat. Raise masks.penalty or lower masks.init for sparser masks, "
        "or rest the comparison on the random-mask control.",
    ),
    "grid_edge": (
        "A winner lies at the edge of the search",
        "A better mask may lie beyond it, which matters most where the verdict is not modular. "
        "Extend the axis past that edge: a grid trains only its new candidates, and a search with "
        "a range starts anew.",
    ),
}
# Magnitude masks are not trained, so the settings of training cannot help them.
_ADVICE_FOR_MAGNITUDE = {
    "no_winner": "The effects cover only base models with a winner. Add higher values to "
    "masks.keep, or choose a masks.method that learns the mask.",
    "empty_mask": "Removing no weights tests nothing. Raise the lowest masks.keep.",
    "full_mask": "The subnetwork is the whole model. Lower the highest masks.keep.",
    "repeat_below_gate": "It stays in the effects, though its subnetwork does not compute the "
    "subroutine well. Raise data.val, as the winner may have passed by luck.",
    "control_below_gate": "Masking by magnitude cannot teach an untrained network the subroutine, "
    "so this control is easy to beat. Rest the comparison on the random-mask control.",
    "small_complement": "A mask that keeps over half of a tensor leaves too few weights to match "
    "it, so this control is easy to beat. Give masks.keep no value over 0.5, or rest the "
    "comparison on the random-mask control.",
}

Finding = tuple[tuple, str, str]  # a task, model and perhaps subroutine; the kind; the message


def flags(results: Results) -> pd.DataFrame:
    """One row for each finding. `subroutine` is empty where it concerns the base model."""
    checks = [_broken_trials, _base_models, _searches, _extreme_masks, _final_runs, _edges]
    kinds = settings.mask_kinds(results)
    by_magnitude = {key for key, (method, _) in kinds.items() if method == "magnitude"}
    rows = []
    for check in checks:
        for where, kind, message in check(results):
            special = _ADVICE_FOR_MAGNITUDE if where[:2] in by_magnitude else {}
            advice = special.get(kind, KINDS[kind][1])
            rows.append((*(*where, "")[: len(QUESTION)], kind, message, advice))
    rows.sort(key=lambda row: list(KINDS).index(row[len(QUESTION)]))
    return pd.DataFrame(rows, columns=[*QUESTION, "kind", "message", "advice"])


def _groups(table: pd.DataFrame, key: list[str] = QUESTION) -> Iterator[tuple[tuple, pd.DataFrame]]:
    return iter(table.groupby(key, observed=True, sort=False))


def _broken_trials(results: Results) -> Iterator[Finding]:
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


def _base_models(results: Results) -> Iterator[Finding]:
    outcomes = tables.base_model_outcomes(results)
    for where, rows in _groups(rows_where(outcomes, status="below_gate"), EXPERIMENT):
        scores = listed(map(accuracy, rows.val_acc))
        yield where, "base_below_gate", f"Validation accuracy {scores} on {_seeds(rows)}."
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


def _searches(results: Results) -> Iterator[Finding]:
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


def _extreme_masks(results: Results) -> Iterator[Finding]:
    for masks, noun in [
        (rows_where(results.candidates, selected=True), "winner"),
        (rows_where(results.runs, control="trained"), "repeat"),
        (rows_where(results.runs, control="random"), "random-network control"),
    ]:
        masks = masks.dropna(subset=["kept_weights", "masked_weights"])
        for kind, extreme in [("empty_mask", 0), ("full_mask", masks.masked_weights)]:
            for where, rows in _groups(masks[masks.kept_weights == extreme]):
                yield where, kind, f"{counted(len(rows), noun)}, on {_seeds(rows)}."


def _final_runs(results: Results) -> Iterator[Finding]:
    for where, runs in _groups(measured_runs(results.runs)):
        for control, kind in [("trained", "repeat_below_gate"), ("random", "control_below_gate")]:
            rows = rows_where(runs, control=control)
            missed = rows_where(rows, status="below_gate")
            if not missed.empty:
                lowest = accuracy(missed.subroutine_acc.min())
                share = f"{len(missed)} of {counted(len(rows), 'run')}"
                yield where, kind, f"{share}, on {_seeds(missed)}; the lowest has {lowest}."
        trained = rows_where(runs, control="trained")
        if 0 < trained.base_model.nunique() < ENOUGH_BASE_MODELS:
            yield where, "few_base_models", f"The effects rest on {_seeds(trained)}."
        if set(runs.control) == {"trained"}:
            yield where, "no_control", "There are only trained runs."
        complements = rows_where(runs, control="complement_mask")
        short = complements[complements.reason.astype(str).str.startswith(SHORT_COMPLEMENT)]
        if len(short):
            share = f"{len(short)} of {counted(len(complements), 'run')}"
            example = f"For example, {short.reason.iloc[0]}."
            yield where, "small_complement", f"{share}, on {_seeds(short)}. {example}"


def _edges(results: Results) -> Iterator[Finding]:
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
