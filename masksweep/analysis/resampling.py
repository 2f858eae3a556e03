"""Intervals for one network, from resampling its test examples by group and the search's seeds.

A quantity is an array of shape (1 + RESAMPLES, seeds), whose first row is the data as it is.
"""

import math
from typing import Any

import numpy as np
import pandas as pd

from masksweep.analysis.rule import DAMAGE, LEVEL, Evidence, Interval
from masksweep.analysis.selection import ROUNDING

RESAMPLES = 1000
EXPERIMENT = ["task", "model"]


class Resampled:
    """What each intervention retains, for one task and model."""

    def __init__(self, measurements: pd.DataFrame) -> None:
        is_end = measurements.intervention.isin(["intact", "baseline"])
        self._rows, ends = measurements[~is_end], measurements[is_end]
        self._ends = {(row.measured_on, row.intervention): row.values for row in ends.itertuples()}
        self._weights, counts = {}, list[int]()
        for row in ends[ends.intervention == "intact"].itertuples():
            names, members = np.unique(np.stack(row.groups), return_inverse=True)
            members = members.reshape(len(row.groups), -1)
            # A problem has several items. It counts by the product of its distinct groups' weights.
            draws = (
                np.random.default_rng(len(counts))
                .exponential(size=(RESAMPLES, len(names)))
                .astype(np.float32)
            )
            weights = np.stack([draws[:, np.unique(own)].prod(1) for own in members], 1)
            self._weights[row.measured_on] = np.vstack([np.ones(len(members)), weights])
            counts.append(len(names))
        self.groups = min(counts, default=0)

    def retained(self, subroutine: str, control: str, intervention: str) -> dict[str, np.ndarray]:
        """By the subroutine that it is measured on. 1 is the intact model, and 0 the baseline."""
        rows = self._rows
        rows = rows[
            (rows.subroutine == subroutine)
            & (rows.control == control)
            & (rows.intervention == intervention)
        ]
        found = {}
        for name, own in rows.sort_values("repeat").groupby("measured_on"):
            weights, baseline = self._weights[name], self._ends[name, "baseline"]
            gap = weights @ (self._ends[name, "intact"] - baseline)
            found[name] = (
                weights
                @ (np.stack(own["values"]) - baseline).T
                / np.maximum(gap, ROUNDING)[:, None]
            )
        return found

    def interval(self, quantity: np.ndarray) -> Interval:
        """Percentiles would be too narrow with few seeds or groups, so this uses Student's t."""
        from scipy.special import stdtrit

        mean, seeds = float(quantity[0].mean()), quantity.shape[1]
        if min(seeds, self.groups) < 2:
            return Interval(mean)
        by_groups = quantity[1:].mean(1).var() * (self.groups + 1) / (self.groups - 1)
        by_seeds = quantity[0].var(ddof=1) / seeds  # what leaving out each seed in turn gives
        if (variance := by_groups + by_seeds) < ROUNDING**2:
            return Interval(mean, mean, mean)
        # Each part has its own t, which is safe however the variance is shared between them.
        parts = ((by_groups, self.groups), (by_seeds, seeds))
        margin = sum(v * stdtrit(n - 1, (1 + LEVEL) / 2) for v, n in parts) / math.sqrt(variance)
        return Interval(mean, mean - margin, mean + margin)

    def evidence(self, name: str, removal: str) -> Evidence | None:
        """Against several other subroutines the worst case counts. With none, it is None."""

        def sides(
            control: str, intervention: str, worst: Any
        ) -> tuple[np.ndarray, np.ndarray] | None:
            found = {k: v.clip(0, 1) for k, v in self.retained(name, control, intervention).items()}
            own = found.pop(name, None)
            return (
                None
                if own is None or not found
                else (own, worst(found.values(), key=lambda v: v[0].mean()))
            )

        kept, removed = sides("trained", "keep", max), sides("trained", removal, min)
        if not (kept and removed):
            return None
        selective, beyond = removed[1] - removed[0], {}
        for control in ("random_mask", "complement_mask", DAMAGE):
            if (theirs := sides(control, removal, min)) and theirs[0].shape == selective.shape:
                lead = selective - (theirs[1] - theirs[0])
                lead = np.minimum(lead, removed[1] - theirs[1]) if control == DAMAGE else lead
                beyond[control] = self.interval(lead)
        parts = (kept[0] - kept[1], selective, 1 - removed[0], removed[1])
        favours, selective_, harm, other_keeps = map(self.interval, parts)
        return Evidence(favours, selective_, harm, other_keeps, beyond)


def by_experiment(measurements: pd.DataFrame) -> dict[tuple, Resampled]:
    return {key: Resampled(rows) for key, rows in measurements.groupby(EXPERIMENT)}


def dissociation(measurements: pd.DataFrame) -> list[dict[str, Any]]:
    """The rows of the `dissociation` table."""
    resampled, rows = by_experiment(measurements), []
    trained = measurements[measurements.control == "trained"]
    for task, model, name, intervention in (
        trained[[*EXPERIMENT, "subroutine", "intervention"]].drop_duplicates().to_numpy()
    ):
        own = resampled[task, model]
        for measured_on, quantity in own.retained(name, "trained", intervention).items():
            place = {"task": task, "model": model, "subroutine": name, "measured_on": measured_on}
            numbers = zip(("retained", "ci_low", "ci_high"), own.interval(quantity), strict=True)
            rows.append(
                place
                | {"intervention": intervention}
                | {k: None if math.isnan(v) else v for k, v in numbers}
            )
    return rows
