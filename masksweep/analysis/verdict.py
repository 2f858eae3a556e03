"""The answer for each task, model and subroutine, with all that it rests on, in plain words."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from masksweep.analysis import behaviours, evidence, resampling, rule, tables, wording
from masksweep.analysis.advice import levers
from masksweep.analysis.flagging import CAVEATS, flags
from masksweep.analysis.results import Results
from masksweep.analysis.rule import MODULAR, NO_EVIDENCE, NOT_TESTED, SIZEABLE, TOO_FEW
from masksweep.analysis.selection import is_trivial
from masksweep.analysis.statistics import DELTAS, QUESTION
from masksweep.analysis.tables import EXPERIMENT, rows_where
from masksweep.analysis.wording import counted, listed, signed
from masksweep.study.controls import CONTROLS

Question = tuple[str, str, str]
COLUMNS = [
    *QUESTION,
    "verdict",
    "explanation",
    "provisional",
    "base_models",
    *(f"{column}{part}" for column in DELTAS.values() for part in ("", "_low", "_high")),
    *(f"{setting}_delta_abl" for setting in CONTROLS),
    *(
        f"{column}{part}"
        for column in ("selective_harm", "other_keeps")
        for part in ("", "_low", "_high")
    ),
    "double_dissociation",
    "passing_candidates",
    "contrary_candidates",
    "winner_score",
    "flags",
]


def verdicts(results: Results) -> pd.DataFrame:
    """One row for each task, model and subroutine, with the effects that the verdict rests on."""
    results = tables.with_current_effects(results)
    return judge(results, flags(results))


def judge(results: Results, findings: pd.DataFrame) -> pd.DataFrame:
    """`verdicts`, for results whose effects are known to be current, and their flags."""
    case = _Case(results, findings)
    rows = [*map(case.row, tables.questions(results)), *behaviours.answers(results)]
    return pd.DataFrame([{"flags": ""} | row for row in rows], columns=COLUMNS)


class _Case:
    """What the verdicts need from the tables, gathered once."""

    def __init__(self, results: Results, findings: pd.DataFrame) -> None:
        self.results, self.subroutines = results, tables.experiments(results)
        self.effects = {
            (r.task, r.model, r.subroutine, r.effect): r for r in results.effects.itertuples()
        }
        self.means = evidence.by_base_model(results)
        tried = set(results.runs[[*QUESTION, "control"]].itertuples(index=False, name=None))
        planned = results.study.controls if results.study else []
        self.evidence = {
            question: evidence.weigh(
                means, [k for k, v in CONTROLS.items() if k in planned or (*question, v) in tried]
            )
            for question, means in self.means.items()
        }
        # A single network's intervals come from its problems, where those were recorded.
        resampled, self.of_one_network = resampling.by_experiment(results.measurements), set()
        for question in (question for question in self.means if question[:2] in resampled):
            is_one = len(evidence.of_control(self.means[question], "trained")) == 1
            if found := is_one and resampled[question[:2]].evidence(question[2], "remove"):
                self.evidence[question] = found
                self.of_one_network.add(question)
        self.findings = _grouped(findings, QUESTION)
        self.passing = _grouped(rows_where(results.candidates, status="passed"), QUESTION)
        self.base_models = tables.base_model_outcomes(results)
        self.gated_bases = _grouped(rows_where(self.base_models, status="below_gate"), EXPERIMENT)
        self.gated_searches = _grouped(tables.searches_below_gate(results), QUESTION)
        self.failures = {
            noun: (key, _grouped(rows_where(table, status="failed"), key))
            for noun, table, key in [
                ("pretraining", results.pretraining, ["model"]),
                ("base training", results.base_models, EXPERIMENT),
                ("candidate", results.candidates, QUESTION),
                ("final run", results.runs, QUESTION),
            ]
        }

    def row(self, question: Question) -> dict[str, Any]:
        task, model, _ = question
        places = [question, (task, model, ""), ("", model, "")]
        findings = [
            row for p in places if p in self.findings for row in self.findings[p].itertuples()
        ]
        row: dict[str, Any] = dict(zip(QUESTION, question, strict=True)) | self._numbers(question)
        verdict, text = self._decide(question, row["base_models"])
        if row["base_models"]:
            for undoing in (finding for finding in findings if finding.undoes):
                if undoing.kind == "weak_base_model":
                    verdict, text = NOT_TESTED, "A mask may be making the skill, not finding it."
                elif verdict == MODULAR:
                    verdict, text = NO_EVIDENCE, "The effects look modular, but cannot be trusted."
        caveats = [finding.message for finding in findings if finding.kind in CAVEATS]
        notes = [text, *dict.fromkeys(caveats), *self._notes(question, row)]
        if doubts := self._doubts(question):
            notes.append(f"Provisional: {listed(doubts)}.")
        return row | {
            "verdict": verdict,
            "explanation": " ".join(notes),
            "provisional": bool(doubts),
            "flags": ", ".join(dict.fromkeys(finding.kind for finding in findings)),
        }

    def _decide(self, question: Question, base_models: int) -> tuple[str, str]:
        if not base_models:
            return self._without_runs(question)
        more = levers(tables.planned(self.results, *question[:2]))["more_models"]
        if base_models == 1 and question in self.of_one_network:
            more = "Raise data.partition_test or masks.repeats."
            verdict, text = rule.decide(
                self.evidence[question], self._other_dissociates(question), more
            )
            return (
                behaviours.TOO_FEW if verdict == TOO_FEW else verdict,
                f"{text} {behaviours.ONE_MODEL}",
            )
        if base_models == 1:
            return TOO_FEW, f"One base model gives estimates but no interval. {more}"
        return rule.decide(self.evidence[question], self._other_dissociates(question), more)

    def _other_dissociates(self, question: Question) -> bool:
        others = [(*question[:2], n) for n in self.subroutines[question[:2]] if n != question[2]]
        return any(other in self.evidence and self.evidence[other].dissociates for other in others)

    def _numbers(self, question: Question) -> dict[str, Any]:
        row: dict[str, Any] = {"base_models": 0, "double_dissociation": False}
        for effect, column in DELTAS.items():
            if fit := self.effects.get((*question, effect)):
                row |= rule.interval_columns(column, (fit.estimate, fit.ci_low, fit.ci_high))
                row["base_models"] = int(fit.n_clusters)
        if own := self.evidence.get(question):
            row |= rule.columns(own)
            row["double_dissociation"] = own.dissociates and self._other_dissociates(question)
            for setting, control in CONTROLS.items():
                rows = evidence.of_control(self.means[question], control)
                row[f"{setting}_delta_abl"] = rows.delta_abl.mean()
        passing = self.passing.get(question, self.results.candidates.iloc[:0])
        return row | {
            "passing_candidates": len(passing),
            "contrary_candidates": int((passing.score <= -SIZEABLE).sum()),
            "winner_score": rows_where(passing, selected=True).score.mean(),
        }

    def _notes(self, question: Question, row: dict[str, Any]) -> Iterator[str]:
        if not row["base_models"]:
            return
        for control in self.evidence[question].failed:
            yield (
                f"Masks of {rule.named([control])} were empty or missed the gate, so it counts "
                "for nothing."
            )
        if not math.isnan(row["winner_score"]):
            yield (
                f"The winners scored {signed(row['winner_score'])} on validation data, and their "
                f"repeats {signed(-row['delta_abl'])} on test data. Of "
                f"{counted(row['passing_candidates'], 'passing candidate')}, "
                f"{row['contrary_candidates']} pointed the other way."
            )
        constant = [c for e, c in DELTAS.items() if self.effects[*question, e].std_error == 0]
        if constant:
            yield (
                f"Every base model gave the same {listed(constant)}, so the value itself stands "
                "in for an interval, and there is no p-value."
            )
        if self.means[question].intact_target.isna().any():
            yield "These tables lack the intact model's accuracies, which are taken to be 1."
        gated = len(self.gated_bases.get(question[:2], ())) + len(
            self.gated_searches.get(question, ())
        )
        if gated:
            yield f"This leaves out {counted(gated, 'base model')} that a gate stopped."

    def _doubts(self, question: Question) -> list[str]:
        doubts = [] if tables.is_finished(self.results) else ["the study is unfinished"]
        for noun, (key, failed) in self.failures.items():
            if count := len(failed.get(tuple(question[QUESTION.index(k)] for k in key), ())):
                doubts.append(f"{counted(count, noun)} failed")
        return doubts

    def _without_runs(self, question: Question) -> tuple[str, str]:
        task, model, _ = question
        base_models = rows_where(self.base_models, task=task, model=model)
        passing = self.passing.get(question)
        if not self._doubts(question):
            if passing is not None and is_trivial(passing).all():
                return NO_EVIDENCE, (
                    "The only masks that passed the gate keep nothing or everything, so there is "
                    "no subnetwork to test."
                )
            if passing is None and question in self.gated_searches:
                gate = tables.mask_gate(self.results, task, model)
                best = wording.accuracy(self.gated_searches[question].best.max())
                return NO_EVIDENCE, (
                    f"The gate decided: no candidate reached {'it' if gate is None else gate} on "
                    f"the mask task (the best had {best}), so there is no subnetwork to test. A "
                    "wider search might still find one."
                )
            if len(base_models) and not (base_models.status == "passed").any():
                return NOT_TESTED, (
                    "The base gate decided: no base model learned the task (the best had "
                    f"{wording.accuracy(base_models.val_acc.max())}), so no mask was searched."
                )
        return TOO_FEW, "No base model has a final run with results."


def _grouped(table: pd.DataFrame, key: list[str]) -> dict[tuple, pd.DataFrame]:
    return dict(iter(table.groupby(key, observed=True)))
