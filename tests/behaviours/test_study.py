"""Whole studies of decoders whose circuit is known, and of classifiers."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from PIL import Image

import masksweep
from masksweep.analysis import load_many, mib_scores, verdict_table, verdicts
from masksweep.models import stock
from masksweep.study.loading import load_study
from tests.analysis.test_report import Page
from tests.behaviours import constructed
from tests.behaviours.constructed import HEADS, prompts, study
from tests.studies import assert_same_results, run_here


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    return constructed.save_decoder(tmp_path_factory.mktemp("decoder"))


@pytest.fixture(scope="module")
def found(decoder, tmp_path_factory):
    return run_here(study(decoder), tmp_path_factory.mktemp("run"))


def test_both_methods_find_the_known_heads_and_they_dissociate(found):
    best = found.units.loc[found.units.groupby(["subroutine", "method"]).score.idxmax()]
    assert best.unit.tolist() == ["a0.h1"] * 2 + ["a1.h2"] * 2
    assert {name: found.circuit(name).units for name in HEADS} == {k: [v] for k, v in HEADS.items()}
    answers = verdicts(found)
    assert answers.verdict.tolist() == ["modular"] * 2 and answers.double_dissociation.all()
    assert answers.explanation.str.contains("this one model").all()
    for row in found.dissociation.itertuples():
        expected = (row.subroutine == row.measured_on) == (row.intervention == "keep")
        assert row.retained == pytest.approx(float(expected), abs=0.1)
        assert row.ci_low <= row.retained <= row.ci_high
    scores = mib_scores(found).groupby("method").cmd.mean()
    assert scores["integrated_gradients"] < scores["random"]


def test_it_resumes_and_has_its_report(found, decoder, tmp_path):
    again = run_here(study(decoder), found.location)
    assert again.progress.trained == 0
    assert_same_results(again, found)
    text = Page(found, tmp_path).text
    for words in (
        "Where the subnetworks lie",
        "Faithfulness against size",
        "Stability over seeds",
        "own units removed",
    ):
        assert words in text
    assert "plural pooled" not in text


def test_folders_with_one_network_count_once_or_are_refused(found):
    pd.testing.assert_frame_equal(verdicts(load_many([found, found])), verdicts(found))
    other = replace(found, circuits=found.circuits.assign(id="another"))
    with pytest.raises(masksweep.MasksweepError, match="different subnetworks"):
        load_many([found, other])


def test_a_decoder_with_no_circuit_gets_no_such_verdict(tmp_path):
    diffuse = constructed.save_decoder(tmp_path / "model", has_circuit=False)
    small = run_here(study(diffuse), tmp_path / "run")
    assert verdicts(small).verdict.tolist() == ["no evidence"] * 2
    assert "modular" not in set(
        verdicts(run_here(study(diffuse, keep=0.7), tmp_path / "run")).verdict
    )


def test_a_behaviour_that_the_model_lacks_is_not_tested_and_the_other_is_judged_alone(
    decoder, tmp_path
):
    both = study(decoder, method="integrated_gradients")
    both["tasks"]["behaviours"]["second"] |= {"answer": "wrong", "wrong_answer": "right"}
    answers = verdicts(results := run_here(both, tmp_path))
    assert answers.verdict.tolist() == ["localised", "not tested"]
    assert "no subnetwork of second" in answers.explanation[0]
    kept = results.dissociation.query("intervention == 'keep'").iloc[0]
    assert f"| localised | 1 | {kept.retained:.2f} [{kept.ci_low:.2f}," in verdict_table(results)
    results.circuits.loc[1, "status"] = "failed"
    assert verdicts(results).provisional.all()


def test_a_behaviour_that_survives_the_loss_of_every_unit_is_not_tested(decoder, tmp_path):
    keys = study(decoder, ["first"], method="integrated_gradients", ablation="mean")
    table = prompts(0, 240).query("right == 'x1'")
    keys["tasks"]["behaviours"]["first"]["file"] = table
    [answer] = verdicts(run_here(keys, tmp_path)).itertuples()
    assert answer.verdict == "not tested" and "every unit ablated" in answer.explanation


def test_a_model_that_runs_a_layer_twice_is_refused(tmp_path):
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 32}
    config = transformers.AlbertConfig(vocab_size=32, num_hidden_layers=2, **sizes)
    transformers.AlbertForSequenceClassification(config).save_pretrained(tmp_path)
    constructed.save_tokenizer(tmp_path)
    with pytest.raises(masksweep.MasksweepError, match="several times"):
        stock.fetch({"pretrained": str(tmp_path)}, "classification", "text")


@pytest.mark.parametrize(
    "masks",
    [
        {"ablation": "mean"},
        {"ablation": "zero"},
        {"unit": "head"},
        {"unit": "weight", "keep": 0.002},
    ],
)
def test_other_units_and_ablations_find_it_too(decoder, masks, tmp_path):
    results = run_here(study(decoder, ["first"], method="integrated_gradients", **masks), tmp_path)
    assert verdicts(results).verdict.tolist() == ["localised"]


def test_a_circuit_runs_as_it_was_measured_and_exports_to_mib(found, tmp_path):
    circuit = found.circuit("first")
    rows = prompts(0).iloc[found.examples.query("subroutine == 'first' and split == 'test'").row]
    logits = circuit.module()(rows.clean.tolist(), rows.corrupted.tolist())
    right, wrong = (
        logits[range(len(rows)), list(map(constructed.WORDS.index, rows[c]))]
        for c in ("right", "wrong")
    )
    where = (
        "subroutine == measured_on == 'first' and control == 'trained' and intervention == 'keep'"
    )
    sizes = found.sizes.query("subroutine == 'first' and selected")
    seed = found.circuits.repeat[0]
    assert seed == sizes.repeat[sizes.retained.idxmax()]
    measured = found.measurements.query(where)["values"].iloc[seed]
    assert sorted((right - wrong).tolist()) == pytest.approx(sorted(measured), abs=1e-4)
    circuit.save_mib(tmp_path / "circuit.json")
    saved = json.loads((tmp_path / "circuit.json").read_text())
    assert saved["cfg"] == {"n_layers": 2, "n_heads": 4, "parallel_attn_mlp": False, "d_model": 32}
    assert [name for name, node in saved["nodes"].items() if node["in_graph"]] == [
        "input",
        "a0.h1",
        "logits",
    ]
    assert set(saved["edges"]) == {
        *(f"input->a0.h1<{port}>" for port in "qkv"),
        "input->logits",
        "a0.h1->logits",
    }


@pytest.mark.parametrize("kind", ["bert", "vit"])
def test_a_classifier_is_scored_as_transformers_scores_it(kind, tmp_path):
    torch.manual_seed(0)
    sizes = {
        "hidden_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 32,
        "initializer_range": 0.5,
    }
    sizes |= {"id2label": {0: "Low", 1: "High"}}
    if kind == "bert":
        model = transformers.BertForSequenceClassification(
            transformers.BertConfig(vocab_size=32, **sizes)
        ).eval()
        constructed.save_tokenizer(tmp_path)
        reader = transformers.AutoTokenizer.from_pretrained(tmp_path)
        inputs = prompts(0, 40).clean.tolist()
        logits = torch.cat(
            [model(reader(text, return_tensors="pt").input_ids).logits for text in inputs]
        )
    else:
        model = transformers.ViTForImageClassification(
            transformers.ViTConfig(image_size=16, patch_size=8, **sizes)
        ).eval()
        (
            reader := transformers.ViTImageProcessor(size={"height": 16, "width": 16})
        ).save_pretrained(tmp_path)
        images = [
            Image.fromarray(a)
            for a in np.random.default_rng(0).integers(256, size=(40, 20, 24, 3), dtype=np.uint8)
        ]
        inputs = [str(tmp_path / f"{n}.png") for n in range(40)]
        for image, file in zip(images, inputs, strict=True):
            image.save(file)
        logits = model(**reader(images, return_tensors="pt")).logits
    model.save_pretrained(tmp_path)
    table = pd.DataFrame({"x": inputs, "y": [["low", "HIGH"][label] for label in logits.argmax(1)]})
    keys = study(
        str(tmp_path), steps=4, unit="neuron" if kind == "bert" else "head_and_mlp", gate=0
    )
    keys["tasks"]["behaviours"] = {"sorting": {"file": table, "input": "x", "label": "y"}}
    results = run_here(keys, tmp_path / "run")
    assert not results.progress.failures and len(results.dissociation) == 3
    margins = (logits[:, 0] - logits[:, 1]).abs().tolist()
    assert results.examples.sort_values("row").clean.tolist() == pytest.approx(margins, abs=2e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"models": "bert_tiny"}, "scored by a model's own output"),
        ({"masks": {"penalty": 1}}, "unknown key 'penalty'"),
        ({"masks": {"unit": "weight", "ablation": "mean"}}, "Choose zero"),
        ({"base": {"epochs": 3}}, r"base\.epochs has no effect"),
        (
            {"tasks": "planted", "models": "planted_modular", "masks": {"method": "learned"}},
            "should be one of",
        ),
        (
            {"tasks": {"name": "t", "behaviours": {"a": {"file": "f.csv", "good": "x"}}}},
            "with `good` and `bad`",
        ),
    ],
)
def test_settings_that_do_not_apply_are_refused(decoder, change, message):
    with pytest.raises(masksweep.MasksweepError, match=message):
        load_study(study(decoder) | change)
