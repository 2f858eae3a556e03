"""The verdicts on a pretrained model's behaviours, and what is said of their subnetworks."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from masksweep.analysis import resampling, rule, tables
from masksweep.analysis.results import Results
from masksweep.analysis.rule import SIZEABLE, SPARED
from masksweep.analysis.statistics import QUESTION
from masksweep.analysis.tables import rows_where
from masksweep.analysis.wording import counted, listed
from masksweep.datasets.checks import FEW

LOCALISED, NOT_LOCALISED = "localised", "not localised"
ONE_MODEL = (
    "This speaks of this one model: the intervals cover its examples and the search's seeds, and "
    "not other training runs."
)
MORE = "Raise masks.repeats or data.test, and give a file enough rows to fill that."
TOO_FEW = "too little data to say"


def questions(results: Results) -> list[tuple[str, str, str]]:
    every = results.study.experiments if results.study else []
    found = [(e.task, e.model, name) for e in every if e.circuits for name in e.subroutines]
    return list(
        dict.fromkeys(found + list(results.circuits[QUESTION].itertuples(index=False, name=None)))
    )


def answers(results: Results) -> Iterator[dict[str, Any]]:
    """A row of `verdicts` for each behaviour."""
    resampled = resampling.by_experiment(results.measurements) if questions(results) else {}
    circuits = {(c.task, c.model, c.subroutine): c for c in results.circuits.itertuples()}
    for question in questions(results):
        circuit, row = circuits.get(question), dict(zip(QUESTION, question, strict=True))
        # Each verdict rests on the other behaviours' trials too.
        failed = rows_where(results.circuits, task=question[0], model=question[1], status="failed")
        is_open = not tables.is_finished(results) or not failed.empty
        found = _judged(results, circuit, resampled.get(question[:2]), is_open)
        if is_open:
            cause = (
                f"a trial of {failed.subroutine.iloc[0]} failed ({failed.reason.iloc[0]})"
                if len(failed)
                else "the study is unfinished"
            )
            found["explanation"] += f" Provisional: {cause}."
        yield {"provisional": is_open, "base_models": 0, "double_dissociation": False} | row | found


def _judged(
    results: Results, circuit: Any, resampled: resampling.Resampled | None, is_open: bool
) -> dict[str, Any]:
    if circuit is not None and circuit.status == "below_gate":
        return {
            "verdict": rule.NOT_TESTED,
            "explanation": f"The model does not have this behaviour: {circuit.reason}.",
        }
    if circuit and resampled and (left := resampled.without_any_unit(circuit.subroutine)) > SPARED:
        return {
            "verdict": rule.NOT_TESTED,
            "explanation": (
                f"With every unit ablated the model still retains {left:.2f} of this behaviour, so "
                "ablation cannot show where it lies. Give examples in which no one answer is "
                "always right, and counterfactuals for them, or choose another masks.unit."
            ),
        }
    if (
        circuit is None
        or resampled is None
        or not resampled.retained(circuit.subroutine, "trained", "keep")
    ):
        if is_open or circuit is None:
            return {"verdict": TOO_FEW, "explanation": "No subnetwork has been measured."}
        sizes = rows_where(
            results.sizes, task=circuit.task, model=circuit.model, subroutine=circuit.subroutine
        )
        best = sizes.groupby(["method", "keep"]).retained.mean().max()
        alone = (
            len(
                rows_where(
                    results.circuits, task=circuit.task, model=circuit.model, status="passed"
                )
            )
            == 1
        )
        return {
            "verdict": NOT_LOCALISED if alone else rule.NO_EVIDENCE,
            "explanation": (
                f"No size in masks.keep reached masks.gate: the best retained {best:.2f} of "
                f"the behaviour. {ONE_MODEL}"
            ),
        }
    row: dict[str, Any] = {"base_models": 1}
    if evidence := resampled.evidence(circuit.subroutine, "remove_own"):
        names = rows_where(results.circuits, task=circuit.task, model=circuit.model).subroutine
        others = (
            resampled.evidence(name, "remove_own") for name in names if name != circuit.subroutine
        )
        other_dissociates = any(other and other.dissociates for other in others)
        verdict, text = rule.decide(evidence, other_dissociates, MORE)
        verdict = TOO_FEW if verdict == rule.TOO_FEW else verdict
        row |= rule.columns(evidence, deltas=True) | {
            "double_dissociation": evidence.dissociates and other_dissociates
        }
    else:
        verdict, text = _localised(resampled, circuit.subroutine)
    notes = [text, *_notes(results, circuit), ONE_MODEL]
    if resampled.groups < FEW["groups"][0]:
        notes.insert(1, f"A test split has only {counted(resampled.groups, 'group')} of examples.")
        verdict = TOO_FEW if resampled.groups < FEW["groups"][1] else verdict
    return row | {"verdict": verdict, "explanation": " ".join(notes)}


def _localised(resampled: resampling.Resampled, name: str) -> tuple[str, str]:
    """A subnetwork must suffice and be needed, each more than a random one of its size."""

    def shown(control: str, intervention: str) -> str:
        return f"{resampled.retained(name, control, intervention)[name][0].mean():z.2f}"

    kept, removed = (resampled.margins(name, "trained", how)[name] for how in ("keep", "remove"))
    needs = {
        "the subnetwork alone keeps over half of it": (kept, SPARED),
        "the model needs the subnetwork": (1 - removed, SIZEABLE),
    }
    text = (
        f"Alone, the subnetwork retains {shown('trained', 'keep')} of the behaviour, and the "
        f"model without it {shown('trained', 'remove')}."
    )
    if random := resampled.margins(name, "random_mask", "keep"):
        without = resampled.margins(name, "random_mask", "remove_own")
        needs["it does better alone than a random one"] = (kept - random[name], SIZEABLE)
        text += (
            f" With a random one of its size, these are {shown('random_mask', 'keep')} and "
            f"{shown('random_mask', 'remove_own')}."
        )
        if without[name][0].mean() > SPARED:
            needs["it is needed more than a random one"] = (without[name] - removed, SIZEABLE)
        else:
            text += " Any removal of this size breaks it, so only keeping can tell the two apart."
    intervals = {k: (resampled.interval(quantity), bound) for k, (quantity, bound) in needs.items()}
    if refuted := [k for k, (interval, bound) in intervals.items() if interval.high <= bound]:
        return NOT_LOCALISED, f"{text} The intervals rule out that {refuted[0]}."
    if unshown := [k for k, (interval, bound) in intervals.items() if not interval.is_above(bound)]:
        return TOO_FEW, f"{text} The intervals leave open whether {listed(unshown)}. {MORE}"
    return LOCALISED, text


def _notes(results: Results, circuit: Any) -> Iterator[str]:
    where = {key: getattr(circuit, key) for key in QUESTION}
    if pd.notna(circuit.units):
        yield f"The subnetwork has {circuit.units:,.0f} of {circuit.all_units:,.0f} units."
        if circuit.shared_units == circuit.units:
            yield (
                "It shares all of them with another behaviour, so it has none of its own to remove."
            )
        elif circuit.shared_units:
            shared = rows_where(results.units, **where, shared=True).unit
            yield (
                f"It shares {circuit.shared_units:,.0f} with another behaviour, and those "
                f"are left in place: {listed(shared, 24)}."
            )
    others = rows_where(results.circuits, task=circuit.task, model=circuit.model)
    if len(without := others.subroutine[others.method.isna()]):
        yield f"There is no subnetwork of {listed(without)}, so no unit counts as shared with that."
    uneven = rows_where(results.examples, **where, same_length=False).row
    if len(uneven):
        yield (
            f"In {counted(len(uneven), 'row')} the prompt and its counterfactual differ in token "
            f"count, and are aligned at their ends (counted from 0: {listed(uneven)})."
        )


def mib_scores(results: Results) -> pd.DataFrame:
    """CPR and CMD of each ranking, computed as in MIB. A higher CPR and a lower CMD are better."""
    rows = []
    for key, curves in results.faithfulness.groupby([*QUESTION, "method"]):
        signed, absolute = (
            rows_where(curves, order=o).sort_values("share") for o in ("signed", "absolute")
        )
        cpr = np.trapezoid(signed.faithfulness, signed.share)
        rows.append((*key, cpr, np.trapezoid((1 - absolute.faithfulness).abs(), absolute.share)))
    return pd.DataFrame(rows, columns=[*QUESTION, "method", "cpr", "cmd"])
