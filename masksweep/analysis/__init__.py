"""From tables to an answer: selection, effects, verdicts, figures and the report."""

from masksweep.analysis.selection import ablation_score, delta, select_configurations
from masksweep.analysis.statistics import estimate_effects

__all__ = ["ablation_score", "delta", "estimate_effects", "select_configurations"]
