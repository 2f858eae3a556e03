"""Whole studies, in this process. The same plan and trials run on Ray in the tests beside this."""

import errno
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

import masksweep
from masksweep.analysis import pool_tasks, select_configurations, verdicts
from masksweep.core.errors import MasksweepError
from masksweep.datasets.problems import ProblemSet
from masksweep.objectives import odd_one_out
from masksweep.store.mask_files import read_mask
from masksweep.store.run_folder import RunFolder
from masksweep.store.schemas import SCHEMAS
from masksweep.sweep import driver
from masksweep.trainables.mask import MaskTrainer
from tests.studies import LANGUAGE, PLANTED, VISION, assert_same_results, changed, run_here


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return run_here(PLANTED, tmp_path_factory.mktemp("finished"))


@pytest.fixture
def out(finished, tmp_path):
    """A copy of a finished study's folder."""
    return shutil.copytree(finished.location, tmp_path / "moved here")


def test_a_study_has_every_stage(finished):
    assert finished.progress.state == "finished"
    assert finished.progress.done == finished.progress.total == finished.progress.trained == 19
    assert len(finished.candidates) == 4
    assert dict(finished.runs.control.value_counts()) == dict.fromkeys(
        ["trained", "random", "random_mask"], 4
    )
    assert set(finished.overlap.comparison) == {"within", "between"}
    assert finished.epochs.groupby("id").size().eq(6).all()
    assert not set(finished.runs.id) & set(finished.candidates.id)


def test_the_tables_agree_with_the_analysis_package(finished):
    candidates, runs = finished.candidates, finished.runs
    assert set(select_configurations(candidates).id) == set(candidates.id[candidates.selected])
    effects = finished.effects.set_index(["effect", "subroutine"]).estimate
    means = runs.groupby(["control", "subroutine"]).delta_abl.mean()
    assert effects["ablation"].to_dict() == pytest.approx(means["trained"].to_dict())
    assert effects["random_minus_trained_ablation"].to_dict() == pytest.approx(
        (means["random"] - means["trained"]).to_dict()
    )
    settings = ["subroutine", "lr", "mask_init", "mask_start", "penalty"]
    assert len(runs.merge(candidates[candidates.selected], on=settings)) == len(runs)
    clamped = runs[["abl_target_acc", "abl_other_acc"]].clip(0.25, 1)
    assert runs.delta_abl.tolist() == (clamped.abl_target_acc - clamped.abl_other_acc).tolist()


def test_a_random_mask_matches_its_repeat_tensor_by_tensor(finished):
    kept = finished.layers.pivot(
        index=["subroutine", "repeat", "tensor"], columns="control", values="kept_weights"
    )
    assert kept.random_mask.tolist() == kept.trained.tolist()
    assert finished.runs.query("control == 'random_mask'").sub_target_acc.isna().all()


def test_reading_results_needs_neither_torch_nor_ray(out):
    script = """
import sys, pandas
assert len(pandas.read_parquet(sys.argv[1] + "/tables/candidates.parquet")) == 4
from masksweep.cli import app
for command in (["--help"], ["status", sys.argv[1]], ["plan", "paper"], ["report", sys.argv[1]]):
    app(command, standalone_mode=False)
assert not {"torch", "ray", "transformers"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script, out], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "is finished: 19 of 19 trials done" in done.stdout
    assert "Leaders" in done.stdout
    assert (out / "report.html").exists()


def test_tables_have_their_declared_schemas(finished):
    folder = RunFolder(finished.location)
    assert {name: folder.read_table(name).schema for name in SCHEMAS} == SCHEMAS


def test_running_again_trains_nothing(finished, out):
    again = run_here(PLANTED, out)
    assert again.progress.trained == 0
    assert_same_results(again, finished)


def test_a_wider_grid_trains_only_what_is_new(finished, out, tmp_path):
    wider = changed(PLANTED, masks={"lr": [0.05, 0.1]})
    results = run_here(wider, out)
    assert_same_results(results, run_here(wider, tmp_path / "fresh"))
    new_runs = len(set(results.runs.id) - set(finished.runs.id))
    assert results.progress.trained == 4 + new_runs + bool(new_runs)  # and then a new overlap
    # The tables show the current study alone, and the earlier work is still there.
    narrow = run_here(PLANTED, out)
    assert narrow.progress.trained == 0
    assert_same_results(narrow, finished)


@pytest.mark.parametrize(
    ("change", "trained"),
    [
        ({"masks": {"gate": 0.8}}, 0),
        ({"masks": {"ablation": "zero", "early_pruning": False}}, 0),
        ({"controls": []}, 0),
        ({"resources": {"cache_gb": 0}}, 0),
        ({"masks": {"repeats": 3}}, 7),
        ({"masks": {"epochs": 7}}, 17),
        ({"data": {"seed": 1}}, 18),
    ],
)
def test_a_changed_setting_reuses_what_it_does_not_affect(out, change, trained):
    assert run_here(changed(PLANTED, **change), out).progress.trained == trained


def test_a_pruning_stands_only_under_its_own_gate(tmp_path):
    hopeless = changed(PLANTED, models="planted_entangled", masks={"epochs": 12})
    pruned = run_here(hopeless, tmp_path)
    assert set(pruned.candidates.status) == {"pruned"}
    assert (pruned.candidates.epochs_run < 12).all()
    assert pruned.candidates.reason.str.contains("epoch").all()
    assert not pruned.candidates.selected.any()
    assert pruned.runs.empty
    assert run_here(hopeless, tmp_path).progress.trained == 0
    assert run_here(changed(hopeless, masks={"gate": 0.85}), tmp_path).progress.trained == 4
    whole = run_here(changed(hopeless, masks={"early_pruning": False}), tmp_path)
    assert set(whole.candidates.status) == {"below_gate"}


def test_two_starts_that_mask_the_same_layers_are_one_candidate(tmp_path):
    results = run_here(changed(LANGUAGE, masks={"start": ["last_two", "all"]}), tmp_path)
    assert results.candidates.mask_start.tolist() == ["all", "all"]


def test_the_base_search_picks_by_validation_loss_on_the_first_seed(tmp_path):
    study = changed(LANGUAGE, base={"seeds": [4, 2], "lr": [1e-3, 1e-6, 1e38], "gate": 1})
    bases = run_here(study, tmp_path).base_models
    search = bases[bases.base_model == 4].set_index("lr")
    assert search.status[1e38] == "diverged"
    assert bases[bases.base_model == 2].lr.tolist() == [search.val_loss.idxmin()]


def test_no_base_model_passing_is_a_result(tmp_path, capsys):
    study = changed(LANGUAGE, base={"gate": 1})
    results = masksweep.run(study, tmp_path, address="none", report=False)
    assert results.base_models.status.tolist() == ["below_gate"]
    assert results.candidates.empty and not results.progress.failures
    assert (
        "A base model missed its gate. It is left out of every effect. Raise base.epochs"
        in capsys.readouterr().out
    )


def test_a_diverged_candidate_is_never_selected_and_the_rest_go_on(out):
    results = run_here(changed(PLANTED, masks={"penalty": [1e-4, 1e38]}), out)
    diverged = results.candidates.query("penalty > 1")
    assert set(diverged.status) == {"diverged"} and not diverged.selected.any()
    assert results.candidates.selected.sum() == 2


def test_a_trial_that_raises_is_retried_then_failed_then_run_next_time(
    finished, tmp_path, monkeypatch
):
    attempts, begin = [], MaskTrainer.begin_epoch

    def flaky(self, rng):
        if self.work.init == 0:
            attempts.append(self.work.id)
            raise RuntimeError("CUDA out of memory. Tried to allocate 2 GiB")
        return begin(self, rng)

    with monkeypatch.context() as patch:
        patch.setattr(MaskTrainer, "begin_epoch", flaky)
        results = run_here(PLANTED, tmp_path)
    failed = results.candidates.query("status == 'failed'")
    assert sorted(attempts) == sorted(3 * failed.id.tolist()) and len(failed) == 2
    assert failed.reason.str.contains("Out of memory, even with the batch in parts").all()
    assert len(results.progress.failures) == 2 and len(results.runs) == 12
    assert verdicts(results).provisional.all()
    assert_same_results(run_here(PLANTED, tmp_path), finished)


def test_a_full_disk_stops_the_run_and_loses_nothing(finished, tmp_path, monkeypatch):
    def fsync(_):
        if len(list(tmp_path.glob("records/*.json"))) >= 5:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        patch.setattr(driver, "STORE_PATIENCE", 0)
        with pytest.raises(MasksweepError, match="No space left on device"):
            run_here(PLANTED, tmp_path)
    assert masksweep.load(tmp_path).progress.state == "stopped"
    assert not list(tmp_path.rglob("*.partial"))
    resumed = run_here(PLANTED, tmp_path)
    assert resumed.progress.trained == finished.progress.trained - 5
    assert_same_results(resumed, finished)


def test_someone_elses_folder_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(MasksweepError, match=r"holds other files, such as 'thesis\.tex'"):
        run_here(PLANTED, tmp_path)
    with pytest.raises(MasksweepError, match=r"thesis\.tex"):
        run_here(PLANTED, tmp_path / "thesis.tex")
    assert [(f.name, f.read_text()) for f in tmp_path.iterdir()] == [("thesis.tex", "mine")]


def test_a_model_that_cannot_be_downloaded_stops_the_run_before_any_trial(tmp_path):
    command = [sys.executable, "-m", "masksweep", "run", "quickstart", "--address", "none"]
    command += ["--out", tmp_path / "run", "--set", "data.train=4"]
    offline = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty")}
    offline.pop("HF_HUB_CACHE", None)
    done = subprocess.run(command, env=offline, capture_output=True, text=True)
    assert done.returncode == 1
    assert "Error: Cannot download the model 'google/bert_uncased_L-2_H-128_A-2'" in done.stderr
    assert "Traceback" not in done.stderr
    assert not (tmp_path / "run" / "records").exists()


def accuracy(module, results, dataset, split):
    [experiment] = results.study.experiments
    problems = ProblemSet(experiment.task, experiment.data, dataset, split).generate()
    embeddings = module([item for problem in problems for item in problem.items])
    return odd_one_out.accuracy(embeddings.unflatten(0, (-1, 4)))


@pytest.mark.parametrize(
    "study",
    [
        changed(LANGUAGE, masks={"ablation": "reinitialise"}),
        changed(VISION, base={"sparsify": True}),
    ],
)
def test_subnetworks_and_ablations_are_modules_with_the_tables_accuracies(study, tmp_path):
    results = run_here(study, tmp_path)
    first = results.study.experiments[0].subroutines[0]
    for table, split in ((results.candidates, "val"), (results.runs, "test")):
        for row in table.itertuples():
            target, other = ("partition_a", "partition_b")[:: 1 if row.subroutine == first else -1]
            ablated = results.ablated(row.id)
            assert accuracy(ablated, results, target, split) == row.abl_target_acc
            assert accuracy(ablated, results, other, split) == row.abl_other_acc
            if not np.isnan(row.sub_target_acc):
                subnetwork = results.subnetwork(row.id)
                assert accuracy(subnetwork, results, target, split) == row.sub_target_acc
                assert accuracy(subnetwork, results, other, split) == row.sub_other_acc
    with pytest.raises(MasksweepError, match="no trial 'nonsense'"):
        results.subnetwork("nonsense")


def test_the_other_ablation_needs_no_new_candidate(finished, out):
    results = run_here(changed(PLANTED, masks={"ablation": "reinitialise"}), out)
    assert results.candidates.seconds.tolist() == finished.candidates.seconds.tolist()
    assert results.candidates.abl_target_acc.tolist() != finished.candidates.abl_target_acc.tolist()
    id = results.candidates.id[0]
    kept = results.subnetwork(id).layers[0].weight != 0
    assert (results.ablated(id).layers[0].weight[kept] != 0).all()
    assert (finished.ablated(id).layers[0].weight[kept] == 0).all()


def test_masks_on_a_sparse_base_model_stay_within_it(out):
    results = run_here(changed(PLANTED, base={"sparsify": True}), out)
    [sparse] = results.base_models[results.base_models.selected].itertuples()
    assert sparse.stage == "sparsify" and sparse.kept_weights < sparse.masked_weights / 4
    assert set(results.candidates.masked_weights) == {sparse.kept_weights}
    folder = RunFolder(results.location)
    within = read_mask(folder, sparse.id)
    for id in results.runs.query("control != 'random'").id:
        assert not any((kept & ~within[name]).any() for name, kept in read_mask(folder, id).items())


def test_one_pretraining_serves_every_task_and_seed(tmp_path):
    study = changed(
        VISION,
        tasks=["inside_contact", "inside_number"],
        models="resnet_tiny_simclr",
        pretrain={"epochs": 1},
        base={"seeds": [0, 1], "gate": 1},
    )
    results = run_here(study, tmp_path)
    assert (len(results.pretraining), len(results.base_models)) == (1, 4)
    assert results.progress.trained == 5


def test_the_planted_preset_finds_the_known_answer(tmp_path):
    overrides = {"resources.cpus_per_trial": 1}
    results = masksweep.run("planted", tmp_path, overrides=overrides, address="none", report=False)
    assert results.base_models.status.tolist() == ["passed"] * 12
    answers = verdicts(results).set_index("model")
    assert answers.verdict["planted_modular"].tolist() == ["modular"] * 2
    assert answers.verdict["planted_entangled"].tolist() == ["no evidence"] * 2
    assert answers.explanation["planted_entangled"].str.startswith("The gate decided").all()
    assert "modular" not in set(answers.verdict[["planted_fragile", "planted_uneven"]])
    fragile, uneven = (answers.loc[name].iloc[0] for name in ("planted_fragile", "planted_uneven"))
    assert fragile.delta_abl_high < -0.5 and fragile.random_damage_delta_abl < -0.4
    assert uneven.delta_sub_low > 0 and uneven.delta_abl_high < 0
    layouts = set()
    for run in results.runs.query(
        "control == 'trained' and model == 'planted_modular'"
    ).itertuples():
        assert run.delta_abl < -0.4
        network = results.subnetwork(run.id)
        early, late = network.module_of == ["first", "second"].index(run.subroutine)
        symbols = torch.arange(56) // 12 == ["first", "second"].index(run.subroutine)
        planted = {"layers.0.weight": early.outer(symbols), "layers.1.weight": late.outer(early)}
        mask = read_mask(RunFolder(tmp_path), run.id)
        hidden = [(mask[name], where.numpy()) for name, where in planted.items() if name in mask]
        # Stricter than counting the shared read-out, where every kept weight would be right.
        assert sum((kept & where).sum() for kept, where in hidden) >= 0.9 * sum(
            kept.sum() for kept, _ in hidden
        )
        layouts.add(network.module_of.numpy().tobytes())
    assert len(layouts) == 3


def test_variants_of_one_task_are_pooled_only_with_seeds_of_their_own(tmp_path):
    def pooled(seed):
        other = {"name": "other", "extends": "planted", "data": {"seed": 1}}
        study = changed(PLANTED, tasks=["planted", other | {"base": {"seeds": seed}}], controls=[])
        return pool_tasks(run_here(study, tmp_path), {"both": ["planted", "other"]})

    with pytest.raises(MasksweepError, match=r"count twice\. Give them different base\.seeds"):
        pooled(0)
    assert set(pooled(1).effects.n_clusters) == {2}
