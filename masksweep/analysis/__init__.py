"""From tables to an answer: selection, effects, verdicts, figures and the report."""

import importlib
from typing import TYPE_CHECKING, Any

from masksweep.analysis.selection import ablation_score, delta, select_configurations
from masksweep.analysis.statistics import estimate_effects

if TYPE_CHECKING:
    from masksweep.analysis.behaviours import mib_scores
    from masksweep.analysis.combining import load_many, pool_tasks
    from masksweep.analysis.contrasting import contrast
    from masksweep.analysis.exporting import verdict_table
    from masksweep.analysis.flagging import flags
    from masksweep.analysis.pretraining import compare_pretraining
    from masksweep.analysis.report.page import write_report
    from masksweep.analysis.tables import results_from_tables
    from masksweep.analysis.verdict import verdicts

# Imported on first use: planning needs only selection, and these are slow to import.
_MODULE_OF = {
    "compare_pretraining": "pretraining",
    "contrast": "contrasting",
    "verdict_table": "exporting",
    "flags": "flagging",
    "mib_scores": "behaviours",
    "load_many": "combining",
    "pool_tasks": "combining",
    "results_from_tables": "tables",
    "verdicts": "verdict",
    "write_report": "report.page",
}

__all__ = [
    "ablation_score",
    "compare_pretraining",
    "contrast",
    "delta",
    "estimate_effects",
    "flags",
    "load_many",
    "mib_scores",
    "pool_tasks",
    "results_from_tables",
    "select_configurations",
    "verdict_table",
    "verdicts",
    "write_report",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
