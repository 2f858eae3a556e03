"""masksweep from Python and from a notebook."""

import os
import sys
from dataclasses import replace

import nbformat
import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from nbclient import NotebookClient
from scipy import stats
from tokenizers import Tokenizer
from typer.testing import CliRunner

import masksweep
from masksweep.analysis import contrast, verdict_table
from masksweep.cli import app
from masksweep.models import hub
from masksweep.study.loading import load_study
from tests.analysis.simulated import simulate
from tests.analysis.test_docs import DOCS
from tests.behaviours.test_examples import BYTES
from tests.models.test_own import TEXTS, save_hub_model
from tests.studies import PLANTED, run_here
from tests.sweep.processes import write_study


def test_the_example_notebook_runs_two_studies_in_one_kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), os.pathsep)  # noqa: PTH120
    notebook = nbformat.read(DOCS / "example.ipynb", 4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    _, first, second, *_ = (cell.outputs for cell in notebook.cells if cell.cell_type == "code")
    assert first[-1].data["text/html"].count("<td>modular</td>") == 2
    assert not any("passed " in str(output) for output in first)  # progress replaces itself
    assert int(second[-1].data["text/plain"]) > 0


def test_numpy_values_are_the_numbers_that_they_print_as():
    masks = {
        "keep": np.array([0.1, 0.02], np.float32),
        "steps": np.int64(7),
        "early_pruning": np.False_,
    }
    given = load_study(PLANTED | {"masks": masks, "base": {"seeds": np.arange(2)}})
    assert given == load_study(
        PLANTED
        | {
            "masks": {"keep": [0.1, 0.02], "steps": 7, "early_pruning": False},
            "base": {"seeds": [0, 1]},
        }
    )


@pytest.fixture(scope="module", params=["bert", "gpt2"])
def loaded(request, tmp_path_factory):
    root = tmp_path_factory.mktemp(request.param)
    save_hub_model(request.param, root / "model")
    model = transformers.AutoModel.from_pretrained(root / "model")
    with torch.no_grad():
        next(model.parameters()).mul_(2)  # so that it is not the one in the folder
    rng = np.random.default_rng(0)
    texts = list({" ".join(rng.choice(list("abcdefgh"), 6)) for _ in range(160)})
    table = pd.DataFrame({"text": sorted(texts)})
    table = table.assign(a=table.text < "e", b=table.text.str[-1] < "e")
    study = {
        "tasks": {
            "name": "t",
            "file": table,
            "input": "text",
            "subroutines": {"a": True, "b": True},
        },
        "models": {"name": "m", "huggingface": model},
        "data": {"train": 8, "val": 8, "test": 8},
        "base": {"seeds": [0, 1], "epochs": 1, "lr": 1e-9, "gate": 0},
        "masks": {"keep": 0.5, "steps": 2, "gate": 0, "repeats": 1},
        "controls": [],
    }
    results = run_here(study, root / "run")
    assert run_here(study, root / "run").progress.trained == 0
    return model, results


def test_a_loaded_model_is_the_one_that_is_studied(loaded):
    model, results = loaded
    for id in (results.base_models.id[0], results.runs.id[0]):
        torch.testing.assert_close(
            next(results.base_model(id).parameters()), next(model.parameters())
        )
    across = results.overlap.query("comparison == 'across' and subroutine == 'a'").set_index(
        "tensor"
    )
    first, second = map(results.mask, results.runs.query("subroutine == 'a'").id)
    assert across.intersection.to_dict() == {
        name: (first[name] & second[name]).sum() for name in first
    }


def test_a_subnetwork_saves_as_a_folder_that_stock_transformers_loads(loaded, tmp_path):
    _, results = loaded
    for network in (results.subnetwork(results.runs.id[0]), results.ablated(results.runs.id[0])):
        network.save_pretrained(tmp_path)
        inputs = transformers.AutoTokenizer.from_pretrained(tmp_path)(TEXTS[1], return_tensors="pt")
        [states] = transformers.AutoModel.from_pretrained(tmp_path)(**inputs).last_hidden_state
        torch.testing.assert_close(
            states[0 if "Bert" in type(network).__name__ else -1], network(TEXTS[1])[0]
        )


def test_a_saved_tokenizer_cuts_texts_as_before(tmp_path):
    config = transformers.GPT2Config(
        vocab_size=999, n_embd=8, n_layer=1, n_head=1, eos_token_id=998
    )
    hub.save(transformers.GPT2Model(config), BYTES, tmp_path)
    before = Tokenizer.from_str(BYTES["tokenizer"])
    text = f"the cat{before.id_to_token(0) * 2}"
    after = transformers.PreTrainedTokenizerFast.from_pretrained(tmp_path)
    assert after(text).input_ids == before.encode(text).ids
    assert after.decode(after(text).input_ids, skip_special_tokens=True) == text


def test_what_is_kept_adds_up_by_neuron_and_by_head(loaded):
    _, results = loaded
    run = results.runs.iloc[0]
    assert results.kept_by(run.id, "neuron").kept_weights.sum() == run.kept_weights
    heads, mask = results.kept_by(run.id, "head"), results.mask(run.id)
    assert heads.groupby("tensor").kept_weights.sum().to_dict() == {
        name: mask[name].sum() for name in heads.tensor
    }
    assert len(heads) == (3 * 2 * 4 if "query" in "".join(mask) else 3 * 2)


def test_a_contrast_is_welchs_for_two_models_and_paired_for_the_same_ones():
    language = simulate(models=["bert_small", "bert_small_pretrained"], tensors=2)
    found = contrast(language, models=("bert_small", "bert_small_pretrained")).iloc[1]
    runs = language.runs.query(
        "control == 'trained' and task == @found.task and subroutine == @found.subroutine"
    )
    means = runs.groupby(["model", "base_model"]).delta_abl.mean()
    expected = stats.ttest_ind(means["bert_small_pretrained"], means["bert_small"], equal_var=False)
    assert (found.ci_low, found.ci_high) == pytest.approx(expected.confidence_interval())
    same = contrast(language, language, models=("bert_small",) * 2)
    assert same.paired.all() and not same.ci_high.any()
    fewer = replace(language, base_models=language.base_models.query("base_model > 0"))
    with pytest.raises(masksweep.MasksweepError, match="only some"):
        contrast(language, fewer, models=("bert_small",) * 2)


def test_exported_tables_keep_names_as_text():
    results = simulate(["a|b_c"], ["50% & <i>"], tensors=1)
    assert r"| a\|b\_c | 50% & \<i> | subject | modular | 3 |" in verdict_table(results)
    assert r"a$|$b\_c & 50\% \& $<$i$>$ & subject & modular" in verdict_table(results, "latex")
    assert "<i>" not in results._repr_html_()


def test_slips_are_met_halfway(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study, invoke = write_study(tmp_path, PLANTED | {"controls": []}), CliRunner().invoke
    assert masksweep.plan(study).set_index("step").to_do["search"] == 4
    masksweep.run(study, address="none", quiet=True, report=False)
    assert "is finished" in invoke(app, ["status", str(study)]).output
    assert "Did you mean" in str(invoke(app, ["report", "runs"]).exception)
    assert "5 is its seed" in invoke(app, ["plan", str(study), "--set", "base.seeds=5"]).output
    assert "huggingface: gpt2" in str(
        invoke(app, ["plan", str(study), "--set", "models=gpt2"]).exception
    )
    assert invoke(app, ["--version"]).output == f"masksweep {masksweep.__version__}\n"
