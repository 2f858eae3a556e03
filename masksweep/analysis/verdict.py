"""The answer for each task, model and subroutine, in plain words. docs/report.md has the rule."""

import math
from dataclasses import dataclass

import pandas as pd

from masksweep.analysis import tables, wording
from masksweep.analysis.selection import ROUNDING
from masksweep.analysis.statistics import DELTAS, QUESTION, measured_runs
from masksweep.analysis.tables import CONTROL_NAMES, EXPERIMENT, rows_where
from masksweep.analysis.wording import counted, listed, signed
from masksweep.results import Results
from masksweep.study.controls import CONTROLS

MODULAR = "modular"
SPECIALISED = "specialised, no ablation effect"
TOO_FEW = "too few models to say"
NO_EVIDENCE = "no evidence"
# A mean this far in the predicted direction is never called absent for having a wide interval.
SIZEABLE = 0.1
COLUMNS = [
    *QUESTION,
    "verdict",
    "explanation",
    "provisional",
    "base_models",
    *(f"{column}{part}" for column in DELTAS.values() for part in ("", "_low", "_high")),
    *(f"{setting}_delta_abl" for setting in CONTROLS),
]


@dataclass(frozen=True)
class _Effect:
    direction: int  # the sign that modularity predicts
    estimate: float = math.nan
    std_error: float = math.nan
    low: float = math.nan
    high: float = math.nan

    @property
    def is_constant(self) -> bool:
        return self.std_error == 0

    @property
    def is_shown(self) -> bool:
        bounds = [self.estimate] if self.is_constant else [self.low, self.high]
        return all(self.direction * bound > ROUNDING for bound in bounds)

    @property
    def is_sizeable(self) -> bool:
        return self.direction * self.estimate >= SIZEABLE - ROUNDING


def verdicts(results: Results) -> pd.DataFrame:
    """One row for each task, model and subroutine, with the effects that the verdict rests on."""
    return judge(tables.with_current_effects(results))


def judge(results: Results) -> pd.DataFrame:
    """`verdicts`, for results whose effects are known to be current."""
    evidence = _Evidence(results)
    rows = [evidence.row(question) for question in tables.questions(results)]
    return pd.DataFrame(rows, columns=COLUMNS)


def _decide(sub: _Effect, abl: _Effect, controls: dict[str, float]) -> tuple[str, str]:
    """The rule, for two or more base models. `controls` holds each one's mean `delta_abl`."""
    if not sub.is_shown:
        if sub.is_sizeable:
            return TOO_FEW, (
                "On average the subnetwork favours its own subroutine, but the base models "
                "differ too much: the interval of delta_sub includes zero. Add base seeds."
            )
        return NO_EVIDENCE, "The subnetwork is not reliably better at its own subroutine."

    specialised = "The subnetwork is better at its own subroutine than at the other"
    if not (abl.is_shown or abl.is_sizeable):
        text = f"{specialised}, but removing it does not reliably hurt that subroutine more."
        if abl.low <= -SIZEABLE:
            text += f" An effect as strong as {signed(abl.low)} is not ruled out."
        return SPECIALISED, text
    rivals = [name for name, mean in controls.items() if mean <= abl.estimate + ROUNDING]
    if rivals:
        return SPECIALISED, (
            f"{specialised}, but the ablation effect is no stronger than {_named(rivals)}, "
            "so it does not show learned structure."
        )
    if not abl.is_shown:
        return TOO_FEW, (
            f"{specialised}. On average removing it hurts that subroutine more, but the base "
            "models differ too much: the interval of delta_abl includes zero. Add base seeds."
        )
    both = f"{specialised}, and removing it hurts that subroutine more."
    missing = [name for name, mean in controls.items() if math.isnan(mean)]
    if missing:
        return TOO_FEW, f"{both} But there is no result from {_named(missing)} to compare with."
    if not controls:
        return MODULAR, f"{both} No control was run."
    return MODULAR, f"{both} The ablation effect is stronger than in {_named(list(controls))}."


def _named(controls: list[str]) -> str:
    names = listed(CONTROL_NAMES[control].replace(" ", "-") for control in controls)
    return f"the {names} control{'s' if len(controls) > 1 else ''}"


class _Evidence:
    """What the verdicts need from the tables, gathered once."""

    def __init__(self, results: Results) -> None:
        self.results = results
        self.effects = {
            (row.task, row.model, row.subroutine, row.effect): row
            for row in results.effects.itertuples()
        }
        by_control = [*QUESTION, "control"]
        runs = measured_runs(results.runs)
        self.mean_ablation = runs.groupby(by_control, observed=True).delta_abl.mean().to_dict()
        self.attempted = set(results.runs[by_control].itertuples(index=False, name=None))
        settings = results.study.controls if results.study else []
        self.planned_controls = {CONTROLS[setting] for setting in settings}
        self.base_models = tables.base_model_outcomes(results)
        self.gated_bases = _counts(rows_where(self.base_models, status="below_gate"), EXPERIMENT)
        self.gated_searches = tables.searches_below_gate(results)
        self.gated_search_counts = _counts(self.gated_searches, QUESTION)
        self.failed_pretrainings = list(rows_where(results.pretraining, status="failed").model)
        self.failed_bases, self.failed_candidates, self.failed_runs = (
            _counts(rows_where(table, status="failed"), key)
            for table, key in [
                (results.base_models, EXPERIMENT),
                (results.candidates, QUESTION),
                (results.runs, QUESTION),
            ]
        )

    def row(self, question: tuple[str, str, str]) -> list[object]:
        sub, abl = self._effect(question, "subnetwork", 1), self._effect(question, "ablation", -1)
        measured = self.effects.get((*question, "subnetwork"))
        base_models = int(measured.n_clusters) if measured else 0
        controls = {
            control: self.mean_ablation.get((*question, control), math.nan)
            for control in CONTROLS.values()
            if control in self.planned_controls or (*question, control) in self.attempted
        }
        if base_models == 0:
            verdict, text = self._without_runs(question)
        elif base_models == 1:
            verdict, text = TOO_FEW, "One base model gives estimates but no interval."
        else:
            verdict, text = _decide(sub, abl, controls)

        notes = [text]
        if constant := [n for n, e in (("delta_sub", sub), ("delta_abl", abl)) if e.is_constant]:
            notes.append(
                f"Every base model gave the same {listed(constant)}, so the value itself stands "
                "in for an interval, and there is no p-value."
            )
        gated = self.gated_bases.get(question[:2], 0) + self.gated_search_counts.get(question, 0)
        if base_models and gated:
            notes.append(f"This leaves out {counted(gated, 'base model')} that a gate stopped.")
        if doubts := self._doubts(question):
            notes.append(f"Provisional: {listed(doubts)}.")
        return [
            *question,
            verdict,
            " ".join(notes),
            bool(doubts),
            base_models,
            *(
                value
                for effect in (sub, abl)
                for value in (effect.estimate, effect.low, effect.high)
            ),
            *(controls.get(control, math.nan) for control in CONTROLS.values()),
        ]

    def _effect(self, question: tuple[str, str, str], name: str, direction: int) -> _Effect:
        row = self.effects.get((*question, name))
        if row is None:
            return _Effect(direction)
        return _Effect(direction, row.estimate, row.std_error, row.ci_low, row.ci_high)

    def _doubts(self, question: tuple[str, str, str]) -> list[str]:
        failures = {
            "pretraining": self.failed_pretrainings.count(question[1]),
            "base training": self.failed_bases.get(question[:2], 0),
            "candidate": self.failed_candidates.get(question, 0),
            "final run": self.failed_runs.get(question, 0),
        }
        doubts = [f"{counted(count, noun)} failed" for noun, count in failures.items() if count]
        return doubts if tables.is_finished(self.results) else ["the study is unfinished", *doubts]

    def _without_runs(self, question: tuple[str, str, str]) -> tuple[str, str]:
        task, model, subroutine = question
        where = {"task": task, "model": model}
        candidates = rows_where(self.results.candidates, **where, subroutine=subroutine)
        base_models = rows_where(self.base_models, **where)
        if not self._doubts(question):
            if (
                question in self.gated_search_counts
                and rows_where(candidates, status="passed").empty
            ):
                best = rows_where(self.gated_searches, **where, subroutine=subroutine).best.max()
                gate = tables.mask_gate(self.results, task, model)
                return NO_EVIDENCE, (
                    f"The gate decided: no candidate reached {'it' if gate is None else gate} on "
                    f"the mask task (the best had {wording.accuracy(best)}), so there is no "
                    "subnetwork to test. A wider search might still find one."
                )
            if (task, model) in self.gated_bases and not (base_models.status == "passed").any():
                return NO_EVIDENCE, (
                    "The base gate decided: no base model learned the task (the best had "
                    f"{wording.accuracy(base_models.val_acc.max())}), so no mask was searched."
                )
        return TOO_FEW, "No base model has a final run with results."


def _counts(table: pd.DataFrame, key: list[str]) -> dict[tuple, int]:
    return table.groupby(key, observed=True).size().to_dict()
