"""Intervals for one network, from resampling its test examples by group and the search's seeds.

A quantity is an array of shape (1 + RESAMPLES, seeds), whose first row is the data as it is.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from masksweep.analysis.rule import DAMAGE, LEVEL, Evidence, Interval
from masksweep.analysis.selection import ROUNDING
from masksweep.analysis.tables import EXPERIMENT, rows_where

RESAMPLES = 1000


class Resampled:
    """What each intervention retains, for one task and model."""

    def __init__(self, measurements: pd.DataFrame) -> None:
        is_end = measurements.intervention.isin(["intact", "baseline", "empty"])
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

    def without_any_unit(self, name: str) -> float:
        """The share of its margin over chance that a behaviour keeps with every unit ablated."""
        chance = self._chance(name).mean()
        margin = self._ends[name, "intact"].mean() - chance
        return (self._floor(name).mean() - chance) / max(margin, ROUNDING)

    def retained(self, subroutine: str, control: str, intervention: str) -> dict[str, np.ndarray]:
        """By the subroutine that it is measured on. 1 is the intact model, and 0 the baseline."""
        return {
            name: self._scaled(name, values, self._ends[name, "baseline"])
            for name, values in self._values(subroutine, control, intervention).items()
        }

    def margins(self, subroutine: str, control: str, intervention: str) -> dict[str, np.ndarray]:
        """What is retained, on the scale that a verdict needs, and clipped to it."""
        return {
            name: self._scaled(name, values, self._floor(name)).clip(0, 1)
            for name, values in self._values(subroutine, control, intervention).items()
        }

    def _chance(self, name: str) -> np.ndarray:
        """The baseline, unless it is that of a counterfactual which lies under zero."""
        baseline = self._ends[name, "baseline"]
        return max(baseline, 0 * baseline, key=np.mean)

    def _floor(self, name: str) -> np.ndarray:
        """Chance, unless a model with no units left does better."""
        chance = self._chance(name)
        return max(chance, self._ends.get((name, "empty"), chance), key=np.mean)

    def _scaled(self, name: str, values: np.ndarray, zero: np.ndarray) -> np.ndarray:
        weights = self._weights[name]
        gap = weights @ (self._ends[name, "intact"] - zero)
        return weights @ (values - zero).T / np.maximum(gap, ROUNDING)[:, None]

    def _values(self, subroutine: str, control: str, intervention: str) -> dict[str, np.ndarray]:
        """A row for each seed, and a column for each example."""
        rows = rows_where(
            self._rows, subroutine=subroutine, control=control, intervention=intervention
        )
        by_name = rows.sort_values("repeat").groupby("measured_on")
        return {name: np.stack(own["values"]) for name, own in by_name}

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
        kept, removed = (self.margins(name, "trained", how) for how in ("keep", removal))
        if not (others := sorted(kept.keys() & removed.keys() - {name})) or name not in kept:
            return None

        def worst(quantities: Iterable[np.ndarray]) -> Interval:
            return Interval(*np.min(list(map(self.interval, quantities)), 0).tolist())

        beyond, deltas = {}, {}
        for control in ("random_mask", "complement_mask", DAMAGE):
            theirs = self.margins(name, control, removal)
            if theirs.keys() == removed.keys() and theirs[name].shape == removed[name].shape:
                spares = [removed[other] - theirs[other] for other in others]
                leads = [more + theirs[name] - removed[name] for more in spares]
                beyond[control] = worst(
                    map(np.minimum, leads, spares) if control == DAMAGE else leads
                )
                deltas[control] = -worst(theirs[other] - theirs[name] for other in others).mean
        return Evidence(
            favours=worst(kept[name] - kept[other] for other in others),
            selective=worst(removed[other] - removed[name] for other in others),
            harm=self.interval(1 - removed[name]),
            other_keeps=worst(removed[other] for other in others),
            beyond=beyond,
            control_deltas=deltas,
        )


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
