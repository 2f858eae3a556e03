"""What `run` and `status` print."""

import math
import time

import pandas as pd

from masksweep.analysis.advice import KINDS
from masksweep.analysis.flagging import flags
from masksweep.analysis.results import Results
from masksweep.analysis.selection import select_configurations
from masksweep.analysis.tables import rows_where
from masksweep.analysis.verdict import judge
from masksweep.analysis.wording import duration
from masksweep.cli.display import board, headline, plain_console, plain_table
from masksweep.masks.settings import COLUMN_OF_AXIS
from masksweep.store.run_folder import RunFolder
from masksweep.study.controls import CONTROLS

_FAILURES_SHOWN, _FINDINGS_SHOWN = 10, 4
_AXES = {column: key for key, column in COLUMN_OF_AXIS.items()}


def print_answer(results: Results, page: str | None) -> None:
    console, findings = plain_console(), flags(results)
    answers = judge(results, findings)
    for (task, model), rows in answers.groupby(["task", "model"], sort=False):
        table = plain_table("subroutine", "verdict", "models", "delta_sub", "delta_abl", "controls")
        for row in rows.itertuples():
            controls = {
                name.removeprefix("random_").removesuffix("_mask"): getattr(
                    row, f"{name}_delta_abl"
                )
                for name in CONTROLS
            }
            table.add_row(
                row.subroutine,
                row.verdict + (" (provisional)" if row.provisional else ""),
                str(row.base_models),
                _interval(row.delta_sub, row.delta_sub_low, row.delta_sub_high),
                _interval(row.delta_abl, row.delta_abl_low, row.delta_abl_high),
                "\n".join(f"{k} {v:+z.2f}" for k, v in controls.items() if not math.isnan(v)),
            )
        console.print(f"\n{task} with {model}", style="bold")
        console.print(table)
        _print_retained(rows_where(results.dissociation, task=task, model=model))
        for row in rows.itertuples():
            console.print(f"{row.subroutine}: {row.explanation}")
        if rows.delta_abl.notna().any():
            shown = "yes" if rows.double_dissociation.any() else "not shown"
            console.print(f"Double dissociation: {shown}.")
    if len(results.runs):
        console.print(
            "\nThese are means on test data, with 95% intervals. The controls are delta_abl for a "
            "random network, a random mask of the same size, and random damage of the same harm."
        )
    if len(results.circuits) and answers.delta_abl.notna().any():
        console.print(
            "\nIn what is retained, 0 is the counterfactual. delta_sub and delta_abl count from "
            "chance where that is higher, and delta_abl is for removing a subnetwork's own units."
        )
    _print_flags(findings)
    assert results.progress is not None and results.location is not None
    _print_failures(results.progress.failures)
    console.print(f"\nThis run carried out {results.progress.trained:,} trials.")
    if page:
        console.print(f"Report: {page}")
    console.print(f"Tables: {RunFolder(results.location).address('tables')}")


def _print_retained(retained: pd.DataFrame) -> None:
    if len(retained):
        wide = retained.pivot(
            index=["subroutine", "measured_on"], columns="intervention", values="retained"
        )
        table = plain_table("subnetwork for", "retains of", *wide.columns)
        for names, values in wide.iterrows():
            table.add_row(*names, *(f"{value:z.2f}" for value in values))
        plain_console().print(table)


def _print_flags(findings: pd.DataFrame) -> None:
    console = plain_console()
    for (kind, advice), rows in findings.groupby(["kind", "advice"], sort=False):
        console.print(f"\nFlag: {KINDS[kind][0]}. {advice}")
        for row in rows.head(_FINDINGS_SHOWN).itertuples():
            console.print(
                f"  {', '.join(filter(None, (row.task, row.model, row.subroutine)))}: {row.message}"
            )
        if len(rows) > _FINDINGS_SHOWN:
            console.print(f"  The report has {len(rows) - _FINDINGS_SHOWN} more.")


def print_status(results: Results) -> None:
    console, progress = plain_console(), results.progress
    assert progress is not None and results.study is not None
    age = duration(max(time.time() - progress.updated, 0))
    console.print(f"{results.study.name} is {progress.state}: {headline(progress)} ({age} ago)")
    console.print(board(progress, bars=console.is_terminal))
    if progress.state == "stopped":
        console.print("Run the same command again to finish it.")
    if len(results.candidates):
        counts = results.candidates.status.value_counts()
        console.print("\nCandidates: " + ", ".join(f"{n:,} {name}" for name, n in counts.items()))
        _print_leaders(results.candidates)
    _print_failures(progress.failures)


def _print_leaders(candidates: pd.DataFrame) -> None:
    console = plain_console()
    for (task, model), rows in select_configurations(candidates).groupby(["task", "model"]):
        axes = [axis for axis in _AXES if rows[axis].notna().any()]
        table = plain_table(
            "seed", "subroutine", *map(_AXES.__getitem__, axes), "accuracy", "score"
        )
        for row in rows.itertuples():
            settings = [getattr(row, axis) for axis in axes]
            table.add_row(
                *(str(row.base_model), row.subroutine),
                *(value if isinstance(value, str) else f"{value:.3g}" for value in settings),
                *(f"{row.subroutine_acc:.3f}", f"{row.score:+.3f}"),
            )
        console.print(f"\nLeaders on validation data, for {task} with {model}")
        console.print(table)


def _print_failures(failures: dict[str, str]) -> None:
    if failures:
        console = plain_console()
        console.print(f"\nFailed trials: {len(failures):,}. The same command tries them again.")
        for label, error in list(failures.items())[:_FAILURES_SHOWN]:
            console.print(f"  {label}: {error}")


def _interval(estimate: float, low: float, high: float) -> str:
    if math.isnan(estimate):
        return ""
    return f"{estimate:+z.2f}" + ("" if math.isnan(low) else f"\n[{low:+z.2f}, {high:+z.2f}]")
