import re
from dataclasses import replace

import pandas as pd
import pytest
from scipy import stats

from masksweep.analysis import (
    compare_pretraining,
    load_many,
    paper,
    pool_tasks,
    results_from_tables,
    verdicts,
)
from masksweep.core.errors import MasksweepError
from masksweep.datasets.own import entries
from masksweep.models.own import OwnModel
from masksweep.store.schemas import SCHEMAS
from tests.analysis.simulated import (
    changed,
    emptied,
    simulate,
    unfinished,
    with_settings,
    write_run_folder,
)

pytestmark = pytest.mark.filterwarnings("error")


def with_experiments(results, change):
    experiments = [each.model_copy(update=change(each)) for each in results.study.experiments]
    return replace(results, study=results.study.model_copy(update={"experiments": experiments}))


def test_folders_with_overlapping_seeds_equal_one_study_of_them_all(modular, tmp_path):
    folders = [
        write_run_folder(simulate(seeds=seeds), tmp_path / name)
        for name, seeds in [("first", [0, 1]), ("second", [1, 2])]
    ]
    joined = load_many(folders)
    pd.testing.assert_frame_equal(joined.effects, modular.effects, check_dtype=False)
    for name in SCHEMAS:
        assert len(getattr(joined, name)) == len(getattr(modular, name))
    assert joined.study.experiments[0].base.seeds == [0, 1, 2]
    assert list(joined.base_models.folder) == [str(folders[place]) for place in (0, 0, 1)]


def test_a_shared_base_model_comes_from_the_folder_that_got_further(modular):
    begun = unfinished(emptied(modular, "runs", "layers", "overlap"))
    for order in ([begun, modular], [modular, begun]):
        joined = load_many(order)
        assert len(joined.runs) == len(modular.runs)
        assert verdicts(joined).provisional.all()


def test_different_settings_are_refused_or_kept_apart(modular):
    other = simulate(seeds=[5], masks={"penalty": [1e-4]})
    with pytest.raises(MasksweepError, match=r"masks.penalty is \[1e-08\] in one and \[0.0001\]"):
        load_many([modular, other])
    answers = verdicts(load_many({"mild": modular, "harsh": other}))
    assert dict(zip(answers.model, answers.base_models, strict=True)) == {
        "bert_tiny_pretrained (mild)": 3,
        "bert_tiny_pretrained (harsh)": 1,
    }


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"masks": {"init": {"low": 0, "high": 1}}}, "masks.init is {low: -0.1, high: 0.1} in one"),
        ({"masks": {"init": [0]}}, "in one and [0.0] in the other"),
        ({"masks": {"trials": None}}, "masks.trials is 10 in one and 12"),
        ({"masks": {"sampler": "random"}}, "masks.sampler is tpe in one and random"),
        ({"masks": {"method": "magnitude"}}, "masks.method"),
        ({"masks": {"unit": "neuron"}}, "masks.unit"),
        ({"data": {"mask_train": 64}}, "data.mask_train is 10000 in one and 64"),
        ({"precision": "bf16"}, "precision is float32 in one and bf16"),
    ],
)
def test_a_refusal_names_the_setting_that_differs(searched, change, words):
    with pytest.raises(MasksweepError, match=re.escape(words)):
        load_many([searched, with_settings(searched, **change)])


def test_settings_that_come_to_the_same_are_merged(searched, tmp_path):
    spelt_out = with_settings(searched, data={"mask_train": 10_000}, masks={"keep": [0.5]})
    joined = load_many([searched, write_run_folder(spelt_out, tmp_path / "run")])
    assert len(joined.runs) == len(searched.runs)


def test_own_tasks_and_models_are_known_by_content_and_not_by_path(modular, tmp_path):
    def study_in(name, word="text", weights=b"1"):
        root = tmp_path / name
        root.mkdir()
        rows = [f"{word} {number},{number % 2},{number // 2 % 2}" for number in range(400)]
        (root / f"{name}.csv").write_text("\n".join(["text,subject,verb", *rows]))
        (root / f"{name}.safetensors").write_bytes(weights)
        keys = {
            "file": f"{name}.csv",
            "input": "text",
            "subroutines": {"subject": "1", "verb": "1"},
        }
        model = OwnModel(huggingface="some/model", checkpoint=f"{name}.safetensors")
        own = {
            "own_task": entries.describe(keys, root),
            "own_model": model.with_checkpoints(model.entry(root, "text"), root),
        }
        results = with_settings(modular, builtin_task="", builtin_model="", **own)
        return write_run_folder(results, root / "run")

    first = study_in("first")
    assert len(load_many([first, study_in("moved")]).runs) == len(modular.runs)
    with pytest.raises(MasksweepError, match="but the task is"):
        load_many([first, study_in("edited", word="other")])
    with pytest.raises(MasksweepError, match="but checkpoint is"):
        load_many([first, study_in("retrained", weights=b"2")])


def test_what_cannot_be_shown_to_agree_is_refused(modular):
    with pytest.raises(MasksweepError, match="not recorded"):
        load_many([modular, replace(modular, study=None)])
    with pytest.raises(MasksweepError, match="different trainings of base model 1"):
        load_many([modular, changed(modular, "base_models", "base_model == 1", id="other")])
    with pytest.raises(MasksweepError, match="at least one"):
        load_many([])


def test_different_experiments_are_simply_stacked(modular, language):
    joined = load_many([modular, language])
    assert len(joined.effects) == len(modular.effects) + len(language.effects)


def test_pooled_tasks_keep_their_base_models_as_separate_clusters(language):
    pooled = pool_tasks(language)
    assert set(pooled.effects.task) == {"subject_verb"}
    own = "model == 'bert_small' and subroutine == 'verb'"
    runs = language.runs.query(f"{own} and control == 'trained'")
    means = runs.groupby(["task", "base_model"]).delta_abl.mean()
    (effect,) = pooled.effects.query(f"{own} and effect == 'ablation'").itertuples()
    assert effect.n_clusters == 6
    assert (effect.ci_low, effect.ci_high) == pytest.approx(
        stats.ttest_1samp(means, 0).confidence_interval()
    )


def test_nothing_to_pool_gives_no_verdict(modular):
    assert verdicts(pool_tasks(modular)).empty


def test_bad_pools_are_refused(modular, language):
    with pytest.raises(MasksweepError, match="Did you mean 'subject_verb_plural'"):
        pool_tasks(language, {"both": ["subject_verb_plurl"]})
    with pytest.raises(MasksweepError, match="share base model"):
        pool_tasks(changed(language, "base_models", "base_model == 0", id="same"))
    mixed = load_many([modular, simulate(["other"], subroutines=("a", "b"), seeds=[0])])
    with pytest.raises(MasksweepError, match="different subroutines"):
        pool_tasks(mixed, {"both": ["other", "subject_verb_singular"]})


def test_the_published_runs_give_the_means_stated_for_the_paper(published):
    answers = pd.concat(
        [verdicts(published).query("task == 'inside_number'"), verdicts(pool_tasks(published))]
    )
    assert len(answers) == 10
    for row in answers.itertuples():
        stated = paper.published_means(row.task, row.model, row.subroutine)
        assert (row.delta_sub, row.delta_abl) == pytest.approx(stated, abs=0.00501)


def test_pretrained_minus_scratch(language):
    compared = compare_pretraining(language).set_index(["task", "subroutine", "effect"])
    assert len(compared) == 8
    row = compared.loc["subject_verb_plural", "verb", "ablation"]
    runs = language.runs.query("task == 'subject_verb_plural' and subroutine == 'verb'")
    means = runs.query("control == 'trained'").groupby(["model", "base_model"]).delta_abl.mean()
    scratch, pretrained = means["bert_small"], means["bert_small_pretrained"]
    assert (row.scratch, row.n_clusters) == ("bert_small", 6)
    assert row.estimate == pytest.approx(pretrained.mean() - scratch.mean())
    assert row.p_value_welch == pytest.approx(
        stats.ttest_ind(pretrained, scratch, equal_var=False).pvalue
    )


def test_a_sparse_model_is_not_compared_with_a_dense_one(language):
    def sparse_scratch(each):
        return {"base": each.base.model_copy(update={"sparsify": each.model == "bert_small"})}

    results = with_experiments(language, sparse_scratch)
    assert compare_pretraining(results).empty
    assert len(compare_pretraining(results, {"bert_small": "bert_small_pretrained"})) == 8
    with pytest.raises(MasksweepError, match="no model 'bert'"):
        compare_pretraining(results, {"bert": "bert_small"})


def test_plain_frames_get_their_derived_columns_back(modular):
    completed = modular.candidates.query("status != 'pruned'").reset_index(drop=True)
    results = results_from_tables(
        completed.drop(columns=["status", "score", "selected"]),
        modular.runs.drop(columns=["status", "delta_sub", "delta_abl"]),
    )
    pd.testing.assert_frame_equal(results.candidates, completed, check_dtype=False)
    pd.testing.assert_frame_equal(results.effects, modular.effects, check_dtype=False)


def test_plain_frames_that_would_be_misread_are_refused(modular):
    with pytest.raises(MasksweepError, match="the control 'random_network'"):
        results_from_tables(runs=modular.runs.replace({"random": "random_network"}))
    with pytest.raises(MasksweepError, match="Did you mean 'layers'"):
        results_from_tables(layer=modular.layers)
