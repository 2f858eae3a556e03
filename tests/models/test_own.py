"""Users' own models: stock architectures at tiny sizes, saved to disk as a user would have them."""

import json
import pickle
import shutil

import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import masksweep
from masksweep.core import user_code
from masksweep.core.errors import MasksweepError
from masksweep.masks.units import units_of
from masksweep.models.encoder import build
from masksweep.models.own import OwnModel
from masksweep.models.sources import make_source
from masksweep.store.node_cache import NodeCache
from masksweep.study.loading import load_study, named_files
from tests import own
from tests.models import contract
from tests.studies import VISION, assert_same_results, changed, run_here

TEXTS = ["a b", "c a d e f g h", "b b c", "e", "d e f a", "h g f e d c b a b", "f a", "g c c"]
IMAGES = np.random.default_rng(0).integers(256, size=(8, 32, 32, 3), dtype=np.uint8)
SMALL = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2}
TEXT = {**SMALL, "vocab_size": 16, "max_position_embeddings": 32, "initializer_range": 0.2}
HUB = {
    "bert": {**TEXT, "intermediate_size": 32},
    "distilbert": {**TEXT, "hidden_dim": 32},
    "roberta": {**TEXT, "intermediate_size": 32},
    "gpt2": {**TEXT, "bos_token_id": 1, "eos_token_id": 1},
    "llama": {**TEXT, "intermediate_size": 32},
    "vit": {**SMALL, "intermediate_size": 32, "image_size": 16, "patch_size": 8},
    "resnet": {"embedding_size": 8, "hidden_sizes": [16, 16, 32], "depths": [1, 1, 1]},
}
KINDS = [*HUB, "bert, mean", "torchvision", "python"]


def save_hub_model(kind, folder):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **HUB[kind])
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    if kind in ("vit", "resnet"):
        processor = {"image_processor_type": "ViTImageProcessor", "image_mean": [0.4] * 3}
        (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    else:
        save_tokenizer(folder)


def save_tokenizer(folder):
    words = ["[UNK]", "[PAD]", "[CLS]", *"abcdefgh"]
    tokenizer = Tokenizer(models.WordLevel({w: i for i, w in enumerate(words)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing("[CLS] $A", None, [("[CLS]", 2)])
    tokenizer.enable_truncation(4)  # as sentence-transformers' files have it
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)


@pytest.fixture(scope="module", params=KINDS)
def model(request, tmp_path_factory):
    kind, _, pooling = request.param.partition(", ")
    root = tmp_path_factory.mktemp(kind)
    items = IMAGES if kind in ("vit", "resnet", "torchvision") else TEXTS
    if kind in HUB:
        save_hub_model(kind, root / "model")
        keys = {"huggingface": "model", "pooling": pooling or None}
    else:
        (root / "mine.py").write_text(own.CODE)
        keys = {"python": "mine:Reader"} if kind == "python" else {"torchvision": "resnet18"}
    entry = OwnModel(**keys).entry(root, "image" if items is IMAGES else "text")
    with user_code.trusting(root):
        yield request.param, make_source(entry, None, items)[0], items, root


def test_every_start_is_cached_and_matches_the_plain_step(model, device, tmp_path):
    _, encoder, items, _ = model
    starts = range(len(encoder.stages))
    assert len(starts) > 1 and all(map(encoder.splits_at, starts))
    contract.check_fast_path(encoder.to(device), items, starts, NodeCache(tmp_path, 1))


def test_base_training_has_the_plain_gradients_and_frozen_statistics(model):
    _, encoder, items, _ = model
    buffers = [buffer.clone() for buffer in encoder.cpu().buffers()]
    contract.check_base_gradients(encoder, items)
    contract.check_independence(encoder, items)
    assert all(map(torch.equal, buffers, encoder.buffers()))


def test_it_is_rebuilt_from_its_blueprint_alone(model):
    _, encoder, items, _ = model
    rebuilt = build(json.loads(json.dumps(encoder.blueprint)), seed=1)
    assert not torch.allclose(rebuilt(items), encoder.cpu()(items))
    rebuilt.load_state_dict(encoder.state_dict())
    assert torch.equal(rebuilt(items), encoder(items))


@torch.no_grad()
def test_a_text_model_gives_what_transformers_gives(model):
    kind, encoder, items, root = model
    if items is IMAGES or kind == "python":
        pytest.skip("it has no tokenizer to compare with")
    stock = transformers.AutoModel.from_pretrained(root / "model")
    for text, embedding in zip(items, encoder.cpu()(items), strict=True):
        tokens = torch.tensor([[2, *(3 + "abcdefgh".index(word) for word in text.split())]])
        [states] = stock(tokens).last_hidden_state
        pooled = {"gpt2": states[-1], "llama": states[-1], "bert, mean": states.mean(0)}
        torch.testing.assert_close(embedding, pooled.get(kind, states[0]), atol=1e-4, rtol=1e-4)
    limit = 30 if kind == "roberta" else 32
    encoder(["a " * (limit - 1)])
    with pytest.raises(MasksweepError, match=f"{limit + 1} tokens, and the model takes {limit}"):
        encoder(["a " * limit])


def test_units_follow_the_layout_of_the_weights(model):
    kind, encoder, _, _ = model
    weights = encoder.maskable()
    for name, units in units_of(encoder, weights, "neuron").items():
        bias = dict(encoder.named_parameters()).get(name.replace("weight", "bias"))
        assert bias is None or units.count == len(bias)
    if kind in ("resnet", "torchvision"):
        with pytest.raises(MasksweepError, match="no attention heads"):
            units_of(encoder, weights, "head")
        return
    heads = units_of(encoder, weights, "head")
    assert len(heads) == len(encoder.stages)
    assert {(u.axis, u.count) for u in heads.values()} == {(int(kind != "gpt2"), 2)}


def test_a_model_that_skips_past_a_stage_is_run_whole(tmp_path):
    code = """
from torch import nn
class Skipping(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.c = nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 1), nn.Conv2d(4, 4, 1)
    def forward(self, images):
        early = self.a(images).relu()
        return (self.c(self.b(early).relu()) * early).mean((2, 3))
"""
    (tmp_path / "skipping.py").write_text(code)
    with user_code.trusting(tmp_path):
        entry = OwnModel(python="skipping:Skipping").entry(tmp_path, "image")
        encoder, _ = make_source(entry, None, IMAGES)
    assert [encoder.splits_at(stage) for stage in range(3)] == [True, False, False]
    contract.check_fast_path(encoder, IMAGES, range(3), NodeCache(tmp_path / "cache", 1))


def test_a_study_of_ones_own_resumes_after_a_move_and_not_after_an_edit(tmp_path):
    first = run_here(own.write_study(tmp_path / "a"), tmp_path / "run")
    assert len(first.runs) == 6
    moved = shutil.move(tmp_path / "a", tmp_path / "b")
    again = run_here(moved / "own.yaml", tmp_path / "run")
    assert again.progress.trained == 0
    assert_same_results(first, again)

    with pytest.raises(MasksweepError, match=r"built by the code mine:Reader. If you trust it"):
        again.subnetwork(again.runs.id[0])
    assert again.subnetwork(again.runs.id[0], code=moved)(["some text"]).shape == (1, 8)
    (moved / "mine.py").write_text(own.CODE.replace("16, 8", "16, 4"))
    assert run_here(moved / "own.yaml", tmp_path / "run").progress.trained == first.progress.trained


def test_a_start_can_be_a_stages_name_or_index(tmp_path):
    masks = {"lr": 0.01, "init": 0.01, "epochs": 1, "gate": 1, "early_pruning": False, "penalty": 0}
    study = own.write_study(tmp_path, masks={**masks, "start": ["encoder.layers.1", -1, 0, "all"]})
    candidates = run_here(study, tmp_path / "run").candidates
    per_layer, head = 4 * 16 * 16 + 2 * 16 * 32, 16 * 8
    assert sorted(set(candidates.masked_weights)) == [per_layer + head, 2 * per_layer + head]
    assert len(candidates) == 4
    study = own.write_study(tmp_path, masks={**masks, "start": "middle"})
    with pytest.raises(MasksweepError, match=r"no stage 'middle'.*encoder\.layers\.0"):
        run_here(study, tmp_path / "run")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("super().__init__()", "super().__init__(); torch.manual_seed(0)", "whatever the seed"),
        (", src_key_padding_mask=~real", "", "must ignore padding"),
        ("return self.head(", "return (states, self.head)[0]  # ", r"tensor \(items, width\)"),
        ("nn.Linear(16, 8)", "nn.Linear(16)", r"mine\.py, line 12"),
    ],
)
def test_a_module_that_would_give_wrong_numbers_is_refused(tmp_path, old, new, message):
    study = own.write_study(tmp_path)
    with (tmp_path / "reviews.csv").open("a") as table:
        table.writelines(f"\n{'very ' * n}good it was,good,was" for n in range(9))
    (tmp_path / "mine.py").write_text(own.CODE.replace(old, new))
    with pytest.raises(MasksweepError, match=message):
        run_here(study, tmp_path / "run")
    assert not (tmp_path / "run" / "records").exists()


def test_a_job_brings_only_what_is_named_by_a_relative_path(tmp_path):
    model = {"name": "m", "python": "mine:Reader", "checkpoint": ["a.pt", "/shared/b.pt"]}
    study = own.write_study(tmp_path, models=model)
    assert {f.name for f in named_files(str(study), {})[1]} == {"reviews.csv", "mine.py", "a.pt"}
    moved = {"tasks.file": str(tmp_path / "reviews.csv")}
    assert {f.name for f in named_files(str(study), moved)[1]} == {"mine.py", "a.pt"}


def test_named_stages_hold_for_a_bert_too(tmp_path):
    save_hub_model("bert", tmp_path / "model")
    entry = OwnModel(huggingface="model", stages="encoder.layer.2").entry(tmp_path, "text")
    names = make_source(entry, None, TEXTS)[0].maskable()
    assert len(names) == 6 and all("encoder.layer.2." in name for name in names)


def test_a_text_that_is_too_long_is_refused_before_any_trial(tmp_path):
    save_hub_model("distilbert", tmp_path / "model")
    study = own.write_study(
        tmp_path, models={"name": "m", "huggingface": "model"}, data={"train": 300}
    )
    with (tmp_path / "reviews.csv").open("a") as table:
        table.write(f"\n{'a ' * 40},good,was")
    for _ in range(2):  # the second time, its inputs are prepared already
        with pytest.raises(MasksweepError, match=r"'a a a.*41 tokens, and the model takes 32"):
            run_here(study, tmp_path / "run")
    assert not (tmp_path / "run" / "records").exists()


def test_checkpoints_serve_as_base_models_without_training(tmp_path):
    trained = run_here(changed(VISION, base={"seeds": [0, 1]}, masks={"init": 5}), tmp_path / "a")
    whole = trained.candidates.drop_duplicates("base_model")  # these masks keep every weight
    files = [str(tmp_path / f"{seed}.pt") for seed in whole.base_model]
    for id, file in zip(whole.id, files, strict=True):
        torch.save(trained.subnetwork(id).state_dict(), file)
    study = {**VISION, "models": {"name": "resnet_tiny", "checkpoint": files}, "base": {"gate": 1}}
    bases = run_here(study, tmp_path / "b").base_models
    assert bases.epochs_run.tolist() == [0, 0]
    assert bases.val_loss.tolist() == trained.base_models.val_loss.tolist()

    study["models"]["checkpoint"] = files[0]
    with pytest.raises(MasksweepError, match=r"the same network.*false intervals"):
        load_study(study, {"base.seeds": [0, 1, 2]})


def test_loading_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return (open, (str(tmp_path / "sprung"), "w"))

    (tmp_path / "trap.pt").write_bytes(pickle.dumps(Trap(), protocol=2))
    study = {**VISION, "models": {"name": "resnet_tiny", "checkpoint": str(tmp_path / "trap.pt")}}
    with pytest.raises(MasksweepError, match="not a plain state dict"):
        run_here(study, tmp_path / "a")

    (folder := tmp_path / "remote").mkdir()
    (folder / "trap.py").write_text(f"open({str(tmp_path / 'sprung')!r}, 'w')")
    config = {"model_type": "mine", "auto_map": {"AutoConfig": "trap.C", "AutoModel": "trap.M"}}
    (folder / "config.json").write_text(json.dumps(config))
    study["models"] = {"name": "m", "huggingface": str(folder)}
    with pytest.raises(MasksweepError, match="comes with code of its own"):
        run_here(study, tmp_path / "b")
    with pytest.raises(masksweep.MasksweepError, match="Unknown model family"):
        build({"family": "builtins:print"}, seed=0)
    assert not (tmp_path / "sprung").exists()
