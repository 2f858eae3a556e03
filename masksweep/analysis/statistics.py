"""Effects: Gaussian GLMs of the deltas, with errors clustered by base model."""

import math
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from masksweep.analysis.rule import LEVEL
from masksweep.analysis.selection import ROUNDING, numbers, require_columns
from masksweep.store.schemas import SCHEMAS

QUESTION = ["task", "model", "subroutine"]
DELTAS = {"subnetwork": "delta_sub", "ablation": "delta_abl"}
# These ablate other weights of the trained network, so they have no subnetwork to measure.
MASK_CONTROLS = ["random_mask", "complement_mask", "random_damage"]

Estimate = dict[str, Any]


def estimate_effects(runs: pd.DataFrame) -> pd.DataFrame:
    """The `effects` table of a `runs` table.

    Runs without deltas (diverged or failed ones) are left out, and an effect with no runs has no
    row. Where there is one cluster, or the clusters agree exactly, there is an estimate but no
    interval or p-value.
    """
    require_columns(runs, "runs", [*QUESTION, "control", "base_model", *DELTAS.values()])
    rows = [
        {**dict(zip(QUESTION, question, strict=True)), "effect": effect, **estimate}
        for question, group in measured_runs(runs).groupby(QUESTION, observed=True)
        for effect, estimate in _effects(group)
    ]
    schema = SCHEMAS["effects"]
    return pd.DataFrame(rows, columns=schema.names).astype(schema.empty_table().to_pandas().dtypes)


def measured_runs(runs: pd.DataFrame) -> pd.DataFrame:
    """The runs that enter the effects."""
    runs = runs.assign(**{column: numbers(runs[column]) for column in DELTAS.values()})
    has_subnetwork = np.isfinite(runs.delta_sub) | runs.control.isin(MASK_CONTROLS)
    return runs[has_subnetwork & np.isfinite(runs.delta_abl)]


def cluster_means(runs: pd.DataFrame, column: str) -> pd.Series:
    return runs.groupby("base_model", observed=True)[column].mean()


def difference(first: pd.DataFrame, second: pd.DataFrame) -> dict[str, Estimate]:
    """Second minus first for both deltas, where no network is in both sets of runs."""
    fit = _CellMeans(_cells(first, second))
    return {
        effect: {
            **fit.estimate({offset: -1, offset + len(DELTAS): 1}),
            "p_value_welch": _welch(cluster_means(first, column), cluster_means(second, column)),
        }
        for offset, (effect, column) in enumerate(DELTAS.items())
    }


def _effects(runs: pd.DataFrame) -> Iterator[tuple[str, Estimate]]:
    trained, random = (runs[runs.control == control] for control in ("trained", "random"))
    if trained.empty:
        return
    fit = _CellMeans(_cells(trained))
    for cell, effect in enumerate(DELTAS):
        yield effect, fit.estimate({cell: 1})
    if not random.empty:
        for effect, estimate in difference(trained, random).items():
            yield f"random_minus_trained_{effect}", estimate

    for control in MASK_CONTROLS:
        masks = runs[runs.control == control]
        if masks.empty:
            continue
        paired = (cluster_means(masks, "delta_abl") - cluster_means(trained, "delta_abl")).dropna()
        if not paired.empty:
            fit = _CellMeans([(paired.to_numpy(), np.arange(len(paired)))])
            used = int(sum(side.base_model.isin(paired.index).sum() for side in (trained, masks)))
            yield f"{control}_minus_trained_ablation", {**fit.estimate({0: 1}), "n_obs": used}


def _cells(*sides: pd.DataFrame) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each delta of each side, with its clusters. Two sides never share a cluster."""
    return [
        (runs[column].to_numpy(), pd.factorize(runs.base_model)[0] * len(sides) + side)
        for side, runs in enumerate(sides)
        for column in DELTAS.values()
    ]


class _CellMeans:
    """The paper's GLM with a coefficient for each cell, which spans the same model as its
    indicators and their interaction, and leaves no variance to be found by subtraction."""

    def __init__(self, cells: list[tuple[np.ndarray, np.ndarray]]) -> None:
        from statsmodels.genmod.generalized_linear_model import GLM
        from statsmodels.tools.sm_exceptions import PerfectSeparationWarning

        deltas, clusters = (np.concatenate(part) for part in zip(*cells, strict=True))
        design = np.repeat(np.eye(len(cells)), [len(values) for values, _ in cells], axis=0)
        self.n_obs, self.n_clusters = len(deltas), len(np.unique(clusters))
        # With one cluster in every cell the residuals cancel by construction, and say nothing.
        self.replicated = any(len(np.unique(members)) > 1 for _, members in cells)
        if not self.replicated:
            self.means = np.array([values.mean() for values, _ in cells])
            return
        with warnings.catch_warnings(), np.errstate(divide="ignore", invalid="ignore"):
            warnings.simplefilter("ignore", PerfectSeparationWarning)
            # The scale cancels in a sandwich; fixing it avoids 0/0 where the fit is exact.
            fit = GLM(deltas, design).fit(
                scale=1.0,
                cov_type="cluster",
                cov_kwds={"groups": clusters, "use_correction": False},
            )
        self.means = fit.params
        # G/(G-1) alone, as in R's sandwich. statsmodels' own correction has a second factor.
        self.covariance = fit.cov_params() * self.n_clusters / (self.n_clusters - 1)

    def estimate(self, weight_by_cell: dict[int, int]) -> Estimate:
        from scipy import stats

        weights = np.array([weight_by_cell.get(cell, 0) for cell in range(len(self.means))])
        estimate = float(weights @ self.means)
        row = {"n_obs": self.n_obs, "n_clusters": self.n_clusters, "estimate": estimate}
        if not self.replicated:
            return row
        std_error = math.sqrt(max(weights @ self.covariance @ weights, 0.0))
        if std_error < ROUNDING:
            return {**row, "std_error": 0.0}
        degrees, statistic = self.n_clusters - 1, abs(estimate) / std_error
        margin = stats.t.ppf((1 + LEVEL) / 2, degrees) * std_error
        return {
            **row,
            "std_error": std_error,
            "ci_low": estimate - margin,
            "ci_high": estimate + margin,
            "p_value": 2 * stats.t.sf(statistic, degrees),
            "p_value_paper": 2 * stats.norm.sf(statistic),
        }


def _welch(first: pd.Series, second: pd.Series) -> float:
    from statsmodels.stats.weightstats import ttest_ind

    if min(len(first), len(second)) < 2 or max(first.std(), second.std()) < ROUNDING:
        return math.nan
    return float(ttest_ind(first.to_numpy(), second.to_numpy(), usevar="unequal")[1])
