"""Folders, checkpoints and modules as researchers have them. Each is honoured, or refused."""

import argparse
import json

import pytest
import safetensors.torch
import torch
import transformers

from masksweep.core.errors import MasksweepError
from masksweep.models.own import OwnModel
from masksweep.models.sources import make_source
from masksweep.objectives.odd_one_out import accuracy
from masksweep.store.problem_files import ProblemFile
from masksweep.store.run_folder import RunFolder
from tests import own
from tests.models.test_own import TEXTS, save_hub_model
from tests.studies import PLANTED, run_here


@pytest.fixture
def folder(tmp_path):
    save_hub_model("bert", tmp_path / "model")
    return tmp_path / "model"


def prepared(folder, checkpoint=None, **keys):
    entry = OwnModel(huggingface=folder.name, **keys).entry(folder.parent, "text")
    return make_source(entry, checkpoint and str(checkpoint), TEXTS)[0]


def test_a_folder_without_its_tokenizer_is_refused(folder):
    for file in folder.glob("tokenizer*"):
        file.unlink()
    with pytest.raises(MasksweepError, match=r"has no tokenizer.*save_pretrained"):
        prepared(folder)


@pytest.mark.parametrize("prefix", ["", "bert."])
def test_a_lora_adapter_is_merged(folder, prefix):
    name = "encoder.layer.1.attention.self.value"
    before = prepared(folder).network.get_submodule(name).weight
    down, up = torch.randn(2, 16), torch.randn(16, 2)
    weights = {
        f"base_model.model.{prefix}{name}.lora_{k}.weight": v for k, v in (("A", down), ("B", up))
    }
    safetensors.torch.save_file(weights, folder / "adapter_model.safetensors")
    settings = {"peft_type": "LORA", "r": 2, "lora_alpha": 6, "base_model_name_or_path": "gone"}
    (folder / "adapter_config.json").write_text(json.dumps(settings))
    torch.testing.assert_close(
        prepared(folder).network.get_submodule(name).weight, before + 3 * up @ down
    )
    (folder / "adapter_config.json").write_text(json.dumps(settings | {"use_dora": True}))
    with pytest.raises(MasksweepError, match="merge_and_unload"):
        prepared(folder)


def test_a_sentence_transformers_pooling_is_used(folder):
    expected = prepared(folder, pooling="mean")(TEXTS)
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode_mean_tokens": true}')
    modules = [{"type": "models.Transformer"}, {"type": "models.Pooling", "path": "1_Pooling"}]
    (folder / "modules.json").write_text(json.dumps(modules))
    assert torch.equal(prepared(folder)(TEXTS), expected)
    (folder / "modules.json").write_text(json.dumps([*modules, {"type": "models.Dense"}]))
    with pytest.raises(MasksweepError, match="goes through 'Dense'"):
        prepared(folder)


def under(prefix, state):
    return {prefix + name: value for name, value in state.items()}


@pytest.mark.parametrize(
    ("save", "refusal"),
    [
        (lambda state: state, None),
        (lambda state: under("module._orig_mod.", state), None),
        (lambda state: under("bert.", state) | {"classifier.weight": torch.ones(2, 16)}, None),
        (lambda state: {"state_dict": under("model.", state), "args": argparse.Namespace()}, None),
        (
            lambda state: {"epoch": 1, "model": state, "ema": {k: 0 * v for k, v in state.items()}},
            None,
        ),
        (lambda state: {"teacher": state, "student": state}, "several times"),
        (lambda state: dict(list(state.items())[1:]), "Missing.*word_embeddings"),
        (lambda state: state | {"encoder.layer.3.output.dense.bias": torch.ones(16)}, "Unexpected"),
    ],
)
def test_state_dicts_load_as_training_code_saves_them(folder, save, refusal):
    state = {
        k: v + 0.01 for k, v in transformers.AutoModel.from_pretrained(folder).state_dict().items()
    }
    torch.save(save(state), file := folder.parent / "saved.pt")
    if refusal:
        with pytest.raises(MasksweepError, match=refusal):
            prepared(folder, file)
    else:
        assert all(
            torch.equal(v, state[k]) for k, v in prepared(folder, file).network.state_dict().items()
        )
        file.write_bytes(file.read_bytes()[:9000])
        with pytest.raises(MasksweepError, match="is damaged"):
            prepared(folder, file)


def test_one_network_in_two_files_is_refused_even_in_half_precision(tmp_path):
    first = run_here(PLANTED | {"base": {"seeds": 0, "gate": 1}, "controls": []}, tmp_path / "a")
    state = first.base_model(first.base_models.id[0]).state_dict()
    files = [tmp_path / "best.pt", tmp_path / "last.safetensors"]
    torch.save(state, files[0])
    safetensors.torch.save_file(
        {k: v.bfloat16() if v.is_floating_point() else v for k, v in state.items()}, files[1]
    )
    study = PLANTED | {"models": {"name": "planted_modular", "checkpoint": files}, "base": {}}
    with pytest.raises(MasksweepError, match="the same network"):
        run_here(study, tmp_path / "b")
    assert not (tmp_path / "b/records").exists()


@pytest.mark.parametrize(
    ("tokenize", "harm"),
    [
        ("[len(text) // 99]", "cannot see the odd one"),
        ("list(text.split(maxsplit=2)[2].encode())", "has leaked"),
    ],
)
def test_items_that_are_the_same_tokens_are_refused(tmp_path, tokenize, harm):
    study = own.write_study(tmp_path)
    (tmp_path / "mine.py").write_text(own.CODE.replace("list(text.encode())", tokenize))
    with pytest.raises(MasksweepError, match=f"are the same tokens, so .*{harm}"):
        run_here(study, tmp_path / "run")


def test_a_file_that_a_model_reads_is_part_of_its_ids_even_if_the_study_does_not_name_it(tmp_path):
    study = own.write_study(tmp_path, controls=[])
    reading = "self.shift = int(open(__file__.replace('mine.py', 'shift.txt')).read())"
    code = own.CODE.replace("super().__init__()", f"super().__init__(); {reading}")
    (tmp_path / "mine.py").write_text(
        code.replace("list(text.encode())", "[c - self.shift for c in text.encode()]")
    )
    trained = []
    for shift in "001":
        (tmp_path / "shift.txt").write_text(shift)
        trained.append(run_here(study, tmp_path / "run").progress.trained)
    assert trained[0] == trained[2] > trained[1] == 0


def test_tied_recurrent_computed_and_bare_matrices_are_masked_and_come_back_as_measured(tmp_path):
    study = own.write_study(
        tmp_path, masks={"keep": 0.5, "steps": 2, "gate": 0, "repeats": 1}, controls=[]
    )
    (tmp_path / "mine.py").write_text("""
import torch
from torch import nn
class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.gru = nn.Embedding(128, 8), nn.GRU(8, 8, batch_first=True)
        self.a, self.b = nn.Linear(8, 8), nn.Linear(8, 8)
        self.b.weight = self.a.weight
        self.c = nn.utils.parametrizations.weight_norm(nn.Linear(8, 8))
        self.out = nn.Parameter(torch.randn(8, 4))
    def tokenize(self, text):
        return list(text.encode())
    def forward(self, tokens, real):
        states = (self.gru(self.embedding(tokens))[0] * real[..., None]).sum(1)
        return self.c(self.b(self.a(states).tanh())) @ self.out
""")
    results, folder = run_here(study, tmp_path / "run"), RunFolder(tmp_path / "run")
    assert len(results.runs) == 2
    for run in results.runs.itertuples():
        names = {name.removeprefix("network.") for name in results.mask(run.id)}
        assert names == {
            "gru.weight_ih_l0",
            "gru.weight_hh_l0",
            "a.weight",
            "b.weight",
            "c.weight",
            "out",
        }
        problems = ProblemFile(
            folder, folder.read_record(run.id).provenance["work"]["measure"]["sub_target_acc"]
        )
        subnetwork = results.subnetwork(run.id, code=tmp_path)
        assert (
            accuracy(subnetwork(problems.texts())[torch.from_numpy(problems.index)])
            == run.sub_target_acc
        )
        assert torch.equal(subnetwork("a text"), subnetwork(["a text"]))
