"""The report's figures, each a function from `Results` to a matplotlib figure.

`effects`, `pretraining` and `compute` show a whole study. The others show one task and model, and
take `task` and `model` where the results hold several.
"""

from masksweep.analysis.figures.circuits import dissociation, faithfulness, unit_map
from masksweep.analysis.figures.final_runs import accuracies, deltas
from masksweep.analysis.figures.fragility import damage
from masksweep.analysis.figures.heat_map import grid
from masksweep.analysis.figures.overview import compute, effects, pretraining
from masksweep.analysis.figures.score_by_axis import scores
from masksweep.analysis.figures.search import learning_curves, sparsity
from masksweep.analysis.figures.tensors import layers, overlap

__all__ = [
    "accuracies",
    "compute",
    "damage",
    "deltas",
    "dissociation",
    "effects",
    "faithfulness",
    "grid",
    "layers",
    "learning_curves",
    "overlap",
    "pretraining",
    "scores",
    "sparsity",
    "unit_map",
]
