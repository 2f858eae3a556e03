"""One network's intervals and verdicts, on simulated measurements."""

import numpy as np
import pandas as pd
import pytest

from masksweep.analysis import behaviours, rule
from masksweep.analysis.resampling import Resampled


@pytest.mark.parametrize(
    ("groups", "seeds", "spread"), [(8, 3, 0.02), (40, 3, 0.15), (40, 2, 0.05)]
)
def test_intervals_cover_the_truth(groups, seeds, spread):
    rng, covered = np.random.default_rng(groups), []
    for _ in range(150):
        members = np.repeat(np.arange(groups), rng.integers(1, 5, groups))
        intact = rng.gamma(6, 0.5, groups)[members]
        shares = 0.6 + rng.normal(0, 0.2, groups)[members] + rng.normal(0, spread, (seeds, 1))
        rows = [("intact", None, None, intact), ("baseline", None, None, 0 * intact)]
        rows += [("keep", "trained", n, share * intact) for n, share in enumerate(shares)]
        table = pd.DataFrame(rows, columns=["intervention", "control", "repeat", "values"])
        resampled = Resampled(
            table.assign(subroutine="a", measured_on="a", groups=[members[:, None]] * len(rows))
        )
        interval = resampled.interval(resampled.retained("a", "trained", "keep")["a"])
        covered.append(interval.low < 0.6 < interval.high)
    assert np.mean(covered) >= 0.92


def simulated(rng, removed, kept=None, baseline=0.0, groups=30, noise=0.1, random=None):
    """Of the subnetwork of `a`. Each behaviour keeps a share of its margin, with a spread."""
    rows = []
    for name, (share, spread) in removed.items():
        intact = rng.gamma(6, 0.5, groups)
        rows += [(name, name, "intact", None, None, intact)]
        rows += [(name, name, "baseline", None, None, baseline * intact)]
        shares = {"keep": (kept or {"a": 0.9}).get(name, 0.1), "remove": share, "remove_own": share}
        for how, truth in shares.items():
            by_group = truth + rng.normal(0, noise, groups)
            rows += [
                ("a", name, how, "trained", seed, (by_group + offset) * intact)
                for seed, offset in enumerate(spread * rng.normal(size=3))
            ]
        for how, truth in (random or {}).items():
            rows += [("a", name, how, "random_mask", seed, truth * intact) for seed in range(3)]
    columns = ["subroutine", "measured_on", "intervention", "control", "repeat", "values"]
    table = pd.DataFrame(rows, columns=columns)
    return Resampled(table.assign(groups=[np.arange(groups)[:, None]] * len(rows)))


def verdict(resampled):
    return rule.decide(resampled.evidence("a", "remove_own"), False, "")[0]


def test_the_worst_case_among_several_behaviours_is_covered_and_seldom_passes_wrongly():
    rng, covered, modular = np.random.default_rng(0), [], []
    for _ in range(100):
        # The best-looking other behaviour is the one that is truly not spared.
        found = simulated(rng, {"a": (0.1, 0.03), "b": (0.6, 0.005), "c": (0.5, 0.25)})
        selective = found.evidence("a", "remove_own").selective
        covered.append(selective.low < 0.4 < selective.high)
        modular.append(verdict(found) == rule.MODULAR)
    assert np.mean(covered) >= 0.92 and np.mean(modular) <= 0.05


@pytest.mark.parametrize(("other", "expected"), [(0.1, rule.NOT_SELECTIVE), (0.9, rule.MODULAR)])
def test_chance_is_not_spared_where_the_counterfactual_lies_under_it(other, expected):
    removed = {"a": (0.1 if other < 0.5 else -0.8, 0.01), "b": (other, 0.01)}
    found = simulated(np.random.default_rng(0), removed, baseline=-1.0)
    assert found.retained("a", "trained", "remove_own")["b"][0].mean() > 0.5
    assert verdict(found) == expected


@pytest.mark.parametrize(
    ("left", "noise", "expected"),
    [(0.2, 0.1, "localised"), (1, 0.02, "not localised"), (0.92, 0.8, "too little data to say")],
)
def test_not_localised_needs_an_interval_that_shows_it(left, noise, expected):
    found = simulated(np.random.default_rng(0), {"a": (left, 0.005)}, {"a": 1.7}, noise=noise)
    said, text = behaviours._localised(found, "a")
    assert said == expected and "retains 1.00" not in text


@pytest.mark.parametrize(
    ("random", "left", "expected"),
    [
        ({"keep": 0.1, "remove_own": 0.0}, 0.0, "localised"),
        ({"keep": 0.9, "remove_own": 0.0}, 0.0, "not localised"),
        ({"keep": 0.1, "remove_own": 0.7}, 0.7, "not localised"),
    ],
)
def test_a_subnetwork_must_beat_a_random_one_wherever_there_is_room_to(random, left, expected):
    found = simulated(np.random.default_rng(0), {"a": (left, 0.005)}, random=random)
    assert behaviours._localised(found, "a")[0] == expected
