"""One self-contained page that answers a study's question."""

from collections.abc import Iterator
from typing import Any

import jinja2
import pandas as pd

from masksweep.analysis import behaviours, figures, paper, rule, settings, tables, verdict, wording
from masksweep.analysis.advice import KINDS
from masksweep.analysis.combining import pool_tasks
from masksweep.analysis.cost import PHASES, compute_spent
from masksweep.analysis.flagging import flags
from masksweep.analysis.pretraining import compare_pretraining
from masksweep.analysis.report import provenance
from masksweep.analysis.report.gallery import Gallery
from masksweep.analysis.results import Results
from masksweep.analysis.statistics import QUESTION
from masksweep.core.errors import MasksweepError
from masksweep.store.folder import Folder
from masksweep.study.controls import CONTROLS

PAGE = "report.html"
# Each task and model's figures take seconds, so a study larger than the paper's gets only some.
PAPER_EXPERIMENTS, PAPER_CANDIDATES, DETAILED_IF_LARGER = 31, 4500, 8
_STYLE_OF_VERDICT = {
    rule.MODULAR: "modular",
    rule.SPECIALISED: "specialised",
    rule.NOT_SELECTIVE: "contrary",
    rule.REVERSED: "contrary",
    behaviours.LOCALISED: "modular",
    behaviours.NOT_LOCALISED: "none",
    behaviours.TOO_FEW: "open",
    rule.TOO_FEW: "open",
    rule.NO_EVIDENCE: "none",
    rule.NOT_TESTED: "none",
}


def write_report(results: Results, out: Folder, all_figures: bool = False) -> str:
    """Write report.html and figures/ into `out`, and return the page's address.

    Verdicts, flags and effects always cover everything. In a study larger than the paper's, only
    the first eight pairs of a task and a model get figures of their own, unless `all_figures`.
    """
    results = tables.with_current_effects(results)
    findings = flags(results)
    answers = verdict.judge(results, findings)
    pooled = _pooled(results)
    pooled_answers = verdict.verdicts(pooled) if pooled else answers.iloc[:0]
    compared, spent = compare_pretraining(results), compute_spent(results)
    experiments = list(tables.experiments(results))
    started = _started(results, experiments)
    started += dict.fromkeys(zip(results.circuits.task, results.circuits.model, strict=True))

    gallery = Gallery(out)
    pictures = {
        draw.__name__: gallery.add(draw, heading, results)
        for draw, heading, wanted in [
            (figures.effects, "All effects", len(experiments) > 1 and len(results.effects)),
            (figures.pretraining, "Pretrained against scratch", len(compared)),
            (figures.compute, "Compute", spent[PHASES].to_numpy().any()),
        ]
        if wanted
    }
    is_large = len(started) > PAPER_EXPERIMENTS or len(results.candidates) > PAPER_CANDIDATES
    drawn = started[:DETAILED_IF_LARGER] if is_large and not all_figures else started
    detailed = {key: gallery.add_experiment(results, *key) for key in drawn}

    page = _template().render(
        results=results,
        provenance=provenance.describe(results),
        has_masks=bool(experiments),
        finished=tables.is_finished(results),
        answers=list(_with_flag_counts(answers, findings)),
        pooled_answers=list(_with_flag_counts(pooled_answers, findings.iloc[:0])),
        findings=[
            (KINDS[kind][0], advice, rows)
            for (kind, advice), rows in findings.groupby(["kind", "advice"], sort=False)
        ],
        mask_kinds=settings.mask_kinds(results),
        beside_paper=list(_beside_paper(results, pd.concat([answers, pooled_answers]))),
        departures=_departures(results),
        pictures=pictures,
        detailed=detailed,
        started=len(started),
        compared=compared,
        spent=spent,
    )
    out.write(PAGE, page.encode())
    gallery.remove_stale()
    return out.address(PAGE)


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("masksweep.analysis.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        words=wording,
        paper=paper,
        rule=rule,
        controls=CONTROLS,
        style_of=_STYLE_OF_VERDICT,
        phases=PHASES,
        present=pd.notna,
        slice=slice,
    )
    return environment.get_template("report.html")


def _started(results: Results, experiments: list[tuple[str, str]]) -> list[tuple[str, str]]:
    with_rows = {
        key
        for table in (results.base_models, results.candidates, results.runs)
        for key in table[tables.EXPERIMENT].drop_duplicates().itertuples(index=False, name=None)
    }
    return [key for key in experiments if key in with_rows]


def _pooled(results: Results) -> Results | None:
    try:
        return pool_tasks(results)
    except MasksweepError:  # a user's own tasks may only be named like a singular and a plural
        return None


def _with_flag_counts(answers: pd.DataFrame, findings: pd.DataFrame) -> Iterator[dict[str, Any]]:
    counts = findings.groupby(QUESTION).size().to_dict()
    for row in answers.to_dict("records"):
        keys = {(row["task"], row["model"], name) for name in (row["subroutine"], "")}
        keys.add(("", row["model"], ""))  # a pretraining serves every task
        yield {**row, "flags": sum(counts.get(key, 0) for key in keys)}


def _beside_paper(results: Results, answers: pd.DataFrame) -> Iterator[tuple[Any, tuple]]:
    planned = results.study.experiments if results.study else []
    builtin = {(e.task, e.model): (e.builtin_task, e.builtin_model) for e in planned}
    for row in answers.itertuples():
        task, model = builtin.get((row.task, row.model), (row.task, row.model))
        if means := paper.published_means(task, model, row.subroutine):
            yield row, means


def _departures(results: Results) -> list[dict[str, Any]]:
    """How the paper's experiments differ here, with those that differ alike taken together."""
    groups: dict[str, dict[str, Any]] = {}
    for each in results.study.experiments if results.study else []:
        if paper.published_means(each.builtin_task, each.builtin_model, each.subroutines[0]):
            found = {"stimuli": paper.stimuli_note(each), "settings": paper.departures(each)}
            group = groups.setdefault(repr(found), {**found, "names": []})
            group["names"].append(f"{each.task} with {each.model}")
    return list(groups.values())
