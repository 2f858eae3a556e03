"""More base models follow only where the first ones leave a verdict open."""

import pytest

import masksweep
from masksweep.analysis import contrast, load_many, verdicts
from masksweep.analysis.report.provenance import describe
from masksweep.study.loading import load_study
from tests.studies import PLANTED, assert_same_results, changed, run_here

STUDY = changed(PLANTED, data={"train": 640}, masks={"init": 0.05, "repeats": 1}, controls=[])


def test_an_open_verdict_gets_them_and_a_decided_one_does_not(tmp_path):
    both = changed(STUDY, models=["planted_modular", "planted_entangled"])
    study = changed(both, base={"seeds": [0], "spare_seeds": [1, 2, 3]})
    results = run_here(study, tmp_path / "run")
    seeds = results.base_models.groupby("model").base_model.agg(list).to_dict()
    assert seeds == {"planted_modular": [0, 1, 2, 3], "planted_entangled": [0]}
    assert verdicts(results).verdict.tolist() == ["modular"] * 2 + ["no evidence"] * 2
    assert str(describe(results)).count("We added 3 of the base models") == 1

    as_listed = [{"name": "planted_modular", "base": {"seeds": [0, 1, 2, 3]}}, "planted_entangled"]
    assert_same_results(results, run_here(changed(both, models=as_listed), tmp_path / "listed"))
    merged = load_many([tmp_path / "run", tmp_path / "listed"])
    assert [each.base.added_seeds for each in merged.study.experiments] == [[1, 2, 3], []]
    without = run_here(STUDY, tmp_path / "without")
    paired = contrast(results, without, models=("planted_modular",) * 2)
    assert paired.paired.all() and not paired.estimate.any()
    assert masksweep.plan(study, tmp_path / "run").done.sum() == results.progress.trained
    again = run_here(study, tmp_path / "run")
    assert again.progress.trained == 0
    assert_same_results(results, again)


@pytest.mark.parametrize(
    ("changes", "spare"),
    [
        ({}, [5, 6, 7, 8, 9]),
        ({"base": {"seeds": [3, 4, 5]}}, []),
        ({"base": {"spare_seeds": None}}, []),
        ({"base": {"epochs": 0}}, []),
        ({"masks": {"penalty": 1e-6}}, []),
        ({"models": "bert_small"}, []),
    ],
)
def test_only_a_study_that_leaves_its_seeds_open_has_them_by_default(changes, spare):
    study = {"tasks": "anaphora_plural", "models": "bert_tiny_pretrained"} | changes
    assert load_study(study).experiments[0].base.unused_seeds == spare


@pytest.mark.parametrize(
    ("base", "message"),
    [({"spare_seeds": [4, 5]}, r"both have \[4\]"), ({"epochs": 0, "spare_seeds": 1}, "remove")],
)
def test_one_network_is_never_counted_twice(base, message):
    with pytest.raises(masksweep.MasksweepError, match=message):
        load_study({"tasks": "anaphora_plural", "models": "bert_tiny_pretrained", "base": base})
