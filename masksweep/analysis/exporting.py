"""The verdicts as a table for a paper, a page or a notebook."""

import html
import math
import re
from typing import Any

import pandas as pd

from masksweep.analysis.results import Results
from masksweep.analysis.rule import NOT_TESTED
from masksweep.analysis.statistics import QUESTION
from masksweep.analysis.tables import rows_where
from masksweep.analysis.verdict import verdicts
from masksweep.core.errors import look_up

_HEADINGS = [
    "Task",
    "Model",
    "Subroutine",
    "Verdict",
    "Base models",
    "Subnetwork alone",
    "Subnetwork removed",
]
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
    "[": "{[}",
}
_LATEX |= {sign: f"\\{sign}" for sign in "&%$#_{}"}


def verdict_table(results: Results, format: str = "markdown") -> str:
    """As "markdown", "latex" (with booktabs) or "html". The effects have their 95% intervals."""
    write = look_up("format", format, {"markdown": _markdown, "latex": _latex, "html": _html})
    answers = verdicts(results)
    rows = [
        [
            *(" ".join(str(name).split()) for name in (row.task, row.model, row.subroutine)),
            row.verdict + " (provisional)" * row.provisional,
            str(row.base_models),
            *(
                [_effect(row, column) for column in ("delta_sub", "delta_abl")]
                if not math.isnan(row.delta_abl)
                else [_retained(results, row, how) for how in ("keep", "remove")]
            ),
        ]
        for row in answers.itertuples()
    ]
    return write(rows, answers)


def _effect(row: Any, column: str) -> str:
    return _cell(*(getattr(row, column + part) for part in ("", "_low", "_high")))


def _retained(results: Results, row: Any, intervention: str) -> str:
    """A behaviour that is studied alone has no other to subtract."""
    if row.verdict == NOT_TESTED:
        return ""
    question = {key: getattr(row, key) for key in QUESTION}
    found = rows_where(results.dissociation, **question, intervention=intervention)
    if found.empty:
        return ""
    return _cell(*found[["retained", "ci_low", "ci_high"]].astype(float).iloc[0])


def _cell(mean: float, low: float, high: float) -> str:
    return (
        ""
        if math.isnan(mean)
        else f"{mean:z.2f}" + ("" if math.isnan(low) else f" [{low:z.2f}, {high:z.2f}]")
    )


def _markdown(rows: list[list[str]], answers: pd.DataFrame) -> str:
    escaped = [
        [*(re.sub(r"([\\|*_`<\[$])", r"\\\1", cell) for cell in row[:3]), *row[3:]] for row in rows
    ]
    return "".join(
        f"| {' | '.join(row)} |\n" for row in [_HEADINGS, ["---"] * len(_HEADINGS), *escaped]
    )


def _latex(rows: list[list[str]], answers: pd.DataFrame) -> str:
    def line(cells: list[str]) -> str:
        return " & ".join(cells) + r" \\"

    body = [
        line(
            [
                *(name.translate(str.maketrans(_LATEX)) for name in row[:3]),
                *row[3:5],
                *("$" + cell.replace(" [", r"\ [") + "$" if cell else "" for cell in row[5:]),
            ]
        )
        for row in rows
    ]
    head = [r"\begin{tabular}{llllrll}", r"\toprule", line(_HEADINGS), r"\midrule"]
    return "\n".join([*head, *body, r"\bottomrule", r"\end{tabular}", ""])


def _html(rows: list[list[str]], answers: pd.DataFrame) -> str:
    reasons = (
        f"<p><b>{html.escape(row.subroutine)}:</b> {html.escape(row.explanation)}</p>"
        for row in answers.itertuples()
    )
    return pd.DataFrame(rows, columns=_HEADINGS).to_html(index=False) + "".join(reasons)
