"""Choose the winner of each mask search. The clamp on accuracies lives here too."""

from typing import Any

import numpy as np
import pandas as pd

from masksweep.core.errors import MasksweepError
from masksweep.objectives.odd_one_out import CHANCE

PAPER_GATE = 0.9
# Wider than the rounding of four float32 accuracies, and narrower than one problem in a million.
ROUNDING = 2e-7
SEARCH = ["task", "model", "base_model", "subroutine"]
AXES = ["lr", "mask_init", "mask_start", "penalty", "keep"]
COMPLETED = ["passed", "below_gate"]


def delta(target_acc: Any, other_acc: Any) -> Any:
    """Target minus other, both clamped to [chance, 1]. Takes floats or Series, and keeps NaN."""
    return np.clip(target_acc, CHANCE, 1.0) - np.clip(other_acc, CHANCE, 1.0)


def ablation_score(abl_target_acc: Any, abl_other_acc: Any) -> Any:
    """How much more an ablation hurts its own subroutine than the other one."""
    return delta(abl_other_acc, abl_target_acc)


def reaches(accuracy: Any, gate: float) -> Any:
    """Whether an accuracy reaches the gate. NaN never does."""
    return accuracy >= gate - ROUNDING


def numbers(column: pd.Series) -> np.ndarray:
    """A column as floats, with NaN for whichever kind of null it holds."""
    return column.to_numpy(dtype=float, na_value=np.nan)


def is_trivial(masks: pd.DataFrame) -> np.ndarray:
    """Whether each mask keeps nothing or everything."""
    kept = numbers(masks.kept_weights)
    return (kept == 0) | (
        kept == (numbers(masks.masked_weights) if "masked_weights" in masks else -1)
    )


def require_columns(table: pd.DataFrame, name: str, columns: list[str]) -> None:
    missing = [column for column in columns if column not in table]
    if missing:
        raise MasksweepError(
            f"The {name} table has no column {', '.join(missing)}. It needs: {', '.join(columns)}."
        )


def select_configurations(candidates: pd.DataFrame, gate: float | None = None) -> pd.DataFrame:
    """The winning row of each task, model, base model and subroutine, under its own index.

    The winner is the candidate of greatest `ablation_score` among those that pass the gate. Ties
    go to fewer `kept_weights`, then to the lowest settings. A search in which nothing passes has
    no row.

    Without `gate`, a table with a `status` column is held to its study's own gate, and any other
    to the paper's 0.9. Pruned, diverged and failed candidates never win, whatever the gate,
    and nor does a mask that keeps nothing or everything.
    """
    accuracies = ["subroutine_acc", "abl_target_acc", "abl_other_acc"]
    require_columns(candidates, "candidates", [*SEARCH, *accuracies, "kept_weights"])
    if gate is not None and not 0 <= gate <= 1:
        raise MasksweepError(f"The gate is an accuracy from 0 to 1, such as 0.9. Got {gate}.")

    score = ablation_score(numbers(candidates.abl_target_acc), numbers(candidates.abl_other_acc))
    eligible = np.flatnonzero(
        _passes(candidates, gate) & ~np.isnan(score) & ~is_trivial(candidates)
    )
    tie_breaks = [name for name in ["kept_weights", *AXES, "id"] if name in candidates]
    contenders = candidates[SEARCH + tie_breaks].iloc[eligible].set_axis(eligible)
    contenders = contenders.assign(score=score[eligible])

    best = contenders.groupby(SEARCH, dropna=False, observed=True).score.transform("max")
    tied = contenders[contenders.score >= best - ROUNDING]
    winners = tied.sort_values(SEARCH + tie_breaks).drop_duplicates(SEARCH)
    return candidates.iloc[winners.index]


def _passes(candidates: pd.DataFrame, gate: float | None) -> np.ndarray:
    accuracy = numbers(candidates.subroutine_acc)
    if "status" not in candidates:
        return reaches(accuracy, PAPER_GATE if gate is None else gate)
    if gate is None:
        return candidates.status.isin(["passed"]).to_numpy() & ~np.isnan(accuracy)
    return candidates.status.isin(COMPLETED).to_numpy() & reaches(accuracy, gate)
