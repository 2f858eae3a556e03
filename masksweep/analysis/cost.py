"""Compute spent by phase, and saved by pruning."""

import pandas as pd

from masksweep.analysis import tables
from masksweep.analysis.results import Results
from masksweep.analysis.tables import EXPERIMENT, rows_where

PHASES = ["pretraining", "base_models", "mask_search", "final_runs"]


def compute_spent(results: Results) -> pd.DataFrame:
    """Seconds in each phase and `saved` by pruning, with the search's epochs run and saved.

    A model's pretraining serves all its tasks, so it has a row of its own, with an empty task.
    """
    candidates = results.candidates
    pruned = rows_where(candidates, status="pruned")
    epochs = results.epochs[results.epochs.id.isin(pruned.id.dropna())]
    # Training time alone leaves out evaluation and set-up, so the saving is not overstated.
    pace = epochs.groupby("id").train_seconds.mean().reindex(pruned.id).to_numpy()
    skipped = pruned.epochs - pruned.epochs_run
    sources = {
        "pretraining": (results.pretraining.assign(task=""), results.pretraining.seconds),
        "base_models": (results.base_models, results.base_models.seconds),
        "mask_search": (candidates, candidates.seconds),
        "final_runs": (results.runs, results.runs.seconds),
        "saved": (pruned, skipped * pace),
        "epochs_run": (candidates, candidates.epochs_run),
        "epochs_saved": (pruned, skipped),
    }
    rows = [("", model) for model in results.pretraining.model.unique()]
    rows += list(tables.experiments(results))
    spent = pd.DataFrame(rows, columns=EXPERIMENT)
    for name, (table, amounts) in sources.items():
        # Experiments can share a trial, which was paid for once.
        once = table[EXPERIMENT].assign(amount=amounts)[table.id.isna() | ~table.id.duplicated()]
        totals = once.groupby(EXPERIMENT).amount.sum().to_dict()
        spent[name] = [float(totals.get(row, 0)) for row in rows]
    return spent
