import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import stats

from masksweep.analysis import estimate_effects
from masksweep.analysis.statistics import QUESTION
from masksweep.store.schemas import SCHEMAS

pytestmark = pytest.mark.filterwarnings("error")
INFERENCE = ["ci_low", "ci_high", "p_value", "p_value_paper", "p_value_welch"]
TRAINED = [[-0.5, -0.4], [-0.2, -0.3], [-0.45, -0.35]]
CONTROL = [[0.0, 0.1], [0.2, 0.3], [-0.1, 0.0]]


def runs_of(**ablations_by_control):
    """Each control's delta_abl, by base model and repeat."""
    return pd.DataFrame(
        {
            "task": "t",
            "model": "m",
            "subroutine": "a",
            "control": control,
            "base_model": base_model,
            "delta_sub": np.nan if control.endswith("_mask") else 0.5 - value / 2,
            "delta_abl": value,
        }
        for control, ablations in ablations_by_control.items()
        for base_model, repeats in enumerate(ablations)
        for value in repeats
    )


def effects_of(**ablations_by_control):
    return estimate_effects(runs_of(**ablations_by_control)).set_index("effect")


def test_effects_agree_with_r(shared):
    key = [*QUESTION, "effect"]
    theirs = pd.read_csv(shared / "published/effects.csv").set_index(key).sort_index()
    ours = estimate_effects(pd.read_csv(shared / "published/runs.csv")).set_index(key).sort_index()
    pd.testing.assert_frame_equal(ours[theirs.columns], theirs, rtol=1e-8, atol=0)


def test_a_case_worked_out_on_paper():
    # The mean is -0.4, and the clusters' residuals sum to -0.4, 0.3 and 0.1. So the variance is
    # 3/2 * (0.16 + 0.09 + 0.01) / 6**2. With two degrees of freedom, p = 1 - t / sqrt(t**2 + 2).
    runs = pd.DataFrame(
        {"base_model": [0, 0, 1, 1, 1, 2], "delta_abl": [-0.7, -0.5, -0.3, -0.2, -0.4, -0.3]}
    ).assign(task="t", model="m", subroutine="a", control="trained", delta_sub=0.5)
    effect = estimate_effects(runs).set_index("effect").loc["ablation"]
    assert effect[
        ["estimate", "std_error", "ci_low", "ci_high", "p_value"]
    ].tolist() == pytest.approx([-0.4, 0.1040833, -0.8478343, 0.0478343, 0.0615257], abs=1e-6)


def test_equal_repeats_give_the_t_test_on_base_model_means():
    effect = effects_of(trained=TRAINED).loc["ablation"]
    expected = stats.ttest_1samp(np.mean(TRAINED, axis=1), 0)
    assert (effect.n_obs, effect.n_clusters) == (12, 3)
    assert effect.p_value == pytest.approx(expected.pvalue)
    assert (effect.ci_low, effect.ci_high) == pytest.approx(expected.confidence_interval())
    assert effect.p_value_paper == pytest.approx(2 * stats.norm.sf(abs(expected.statistic)))


def test_unequal_repeats_give_the_cluster_sandwich():
    effect = effects_of(trained=[[-0.1], [-0.2, -0.4], [-0.5, -0.6, -0.6]]).loc["ablation"]
    residual_sums = np.array([0.3, 0.2, -0.5])
    assert effect.estimate == pytest.approx(-0.4)
    assert effect.std_error == pytest.approx(np.sqrt(3 / 2 * (residual_sums**2).sum()) / 6)


def test_random_networks_are_clusters_of_their_own():
    effect = effects_of(trained=TRAINED, random=CONTROL).loc["random_minus_trained_ablation"]
    means = np.mean(CONTROL, axis=1), np.mean(TRAINED, axis=1)
    assert (effect.n_obs, effect.n_clusters) == (24, 6)
    assert effect.estimate == pytest.approx(np.mean(CONTROL) - np.mean(TRAINED))
    assert effect.std_error == pytest.approx(np.sqrt(6 / 5 * np.var(means, axis=1).sum() / 3))
    assert effect.p_value_welch == pytest.approx(stats.ttest_ind(*means, equal_var=False).pvalue)


def test_welch_needs_two_clusters_on_each_side():
    assert effects_of(trained=TRAINED, random=CONTROL[:1]).p_value_welch.isna().all()


@pytest.mark.parametrize(
    ("control", "other"), [("random_mask", "complement_mask"), ("complement_mask", "random_mask")]
)
def test_mask_controls_are_paired_by_base_model(control, other):
    effects = effects_of(trained=[*TRAINED, [0.7]], **{control: CONTROL, other: TRAINED})
    effect = effects.loc[f"{control}_minus_trained_ablation"]
    expected = stats.ttest_rel(np.mean(CONTROL, axis=1), np.mean(TRAINED, axis=1))
    assert (effect.n_obs, effect.n_clusters) == (12, 3)
    assert effect.p_value == pytest.approx(expected.pvalue)
    assert (effect.ci_low, effect.ci_high) == pytest.approx(expected.confidence_interval())


@pytest.mark.parametrize("repeats", [[-0.3], [-0.2, -0.4]])
def test_one_base_model_gives_estimates_alone(repeats):
    effects = effects_of(trained=[repeats], random=[[0.0, 0.2]], random_mask=[[0.0]])
    assert list(effects.estimate) == pytest.approx([0.65, -0.3, -0.2, 0.4, 0.3])
    assert effects[["std_error", *INFERENCE]].isna().all(axis=None)


@pytest.mark.parametrize("trained", [[[-0.1] * 3] * 3, [[-0.1]] * 2, [[-0.3, 0.1], [-0.2, 0.0]]])
def test_no_variance_gives_no_interval_or_p_value(trained):
    effects = effects_of(trained=trained, random=[[0.1]] * 3, random_mask=[[0.0]] * 3)
    assert effects.estimate["ablation"] == pytest.approx(-0.1)
    assert list(effects.std_error) == [0] * 5
    assert effects[INFERENCE].isna().all(axis=None)


def test_a_delta_at_its_ceiling_leaves_the_other_testable():
    effects = estimate_effects(runs_of(trained=TRAINED).assign(delta_sub=0.75))
    assert list(effects.p_value.isna()) == [True, False]


def test_runs_without_deltas_are_left_out():
    with_failures = runs_of(trained=[*TRAINED, [np.nan]], random=[[np.nan]]).convert_dtypes()
    expected = estimate_effects(runs_of(trained=TRAINED))
    pd.testing.assert_frame_equal(estimate_effects(with_failures), expected)


@pytest.mark.parametrize(
    ("runs", "rows"),
    [
        (SCHEMAS["runs"].empty_table().to_pandas(), 0),
        (runs_of(random=CONTROL), 0),
        (runs_of(trained=TRAINED, random=CONTROL, random_mask=CONTROL), 5),
    ],
)
def test_the_table_always_fits_its_schema(runs, rows):
    effects = estimate_effects(runs)
    assert list(effects.columns) == SCHEMAS["effects"].names
    assert pa.Table.from_pandas(effects, SCHEMAS["effects"]).num_rows == rows


def test_one_in_twenty_null_effects_is_significant():
    studies, random = 500, np.random.default_rng(0)
    runs = pd.MultiIndex.from_product(
        [range(studies), range(3), range(3)], names=["task", "base_model", "repeat"]
    ).to_frame(index=False)
    for column in ("delta_sub", "delta_abl"):
        of_base_model = np.repeat(random.normal(0, 0.1, studies * 3), 3)
        runs[column] = of_base_model + random.normal(0, 0.03, len(runs))
    effects = estimate_effects(runs.assign(model="m", subroutine="a", control="trained"))
    # Each range is three binomial standard errors either side of the true rate.
    assert len(effects) == 2 * studies
    assert 0.029 < (effects.p_value < 0.05).mean() < 0.071
    assert 0.152 < (effects.p_value_paper < 0.05).mean() < 0.226
