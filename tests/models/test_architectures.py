"""Many of transformers' architectures, tiny. Each gives the stock result, or a clear refusal."""

import json

import numpy as np
import pytest
import torch
import transformers

from masksweep.core.errors import MasksweepError
from masksweep.masks.ablation import keep
from masksweep.masks.units import units_of
from masksweep.models.own import OwnModel
from masksweep.models.sources import make_source
from masksweep.store.node_cache import NodeCache
from masksweep.store.records import Record
from masksweep.store.run_folder import RunFolder
from masksweep.trainables.feed import Feed
from masksweep.trainables.networks import FrozenNetwork, restore, write_weights
from tests.models import contract
from tests.models.test_own import IMAGES, TEXTS, save_tokenizer

SIZES = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 32,
}
TEXT = SIZES | {
    "vocab_size": 16,
    "pad_token_id": 1,
    "bos_token_id": 2,
    "eos_token_id": 2,
    "initializer_range": 0.2,
}
GROUPED = {"num_key_value_heads": 1, "head_dim": 8}
PATCHES = SIZES | {"image_size": 32, "patch_size": 16, "initializer_range": 0.2}
ENCODERS = {
    **{
        kind: {}
        for kind in "bert roberta xlm-roberta camembert mpnet deberta deberta-v2 ernie".split()
    },
    "albert": {"embedding_size": 8},
    "electra": {"embedding_size": 8},
    "distilbert": {"hidden_dim": 32},
    "roformer": {"embedding_size": 16},
    "modernbert": {"cls_token_id": 2, "sep_token_id": 2},
    "convbert": {"embedding_size": 16},  # its convolutions read the padding
}
DECODERS = {
    **{kind: {} for kind in "gpt2 openai-gpt gpt_neox phi bloom falcon gpt_bigcode mamba".split()},
    **dict.fromkeys("llama mistral qwen2 qwen3 gemma gemma2 olmo2 phi3".split(), GROUPED),
    "opt": {"ffn_dim": 32, "word_embed_proj_dim": 8},
    "gptj": {"rotary_dim": 4},
    "mixtral": GROUPED | {"num_local_experts": 2},
    "bert, as a decoder": {"is_decoder": True},
}
STAGED = {"hidden_sizes": [8, 16], "depths": [1, 1]}
VISION = {
    **dict.fromkeys(["vit", "deit", "beit", "dinov2"], PATCHES),
    "swin": {
        "image_size": 32,
        "embed_dim": 8,
        "depths": [1, 1],
        "num_heads": [1, 2],
        "window_size": 4,
    },
    "resnet": STAGED | {"embedding_size": 8},
    "convnext": STAGED
    | {"num_stages": 2, "image_size": 32, "layer_scale_init_value": 1.0, "initializer_range": 0.2},
}
REFUSED = {
    "t5": ({"d_model": 16, "d_ff": 16, "num_layers": 1, "vocab_size": 16}, "not a plain encoder"),
    "vit_mae": (PATCHES, "on chance"),
    "wav2vec2": (SIZES | {"conv_dim": [8] * 7}, "does not take"),
}


def saved(kind, settings, folder):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind.partition(",")[0], **settings)
    stock = transformers.AutoModel.from_config(config).eval()
    stock.save_pretrained(folder / "model")
    is_text = "vocab_size" in settings
    if is_text:
        save_tokenizer(folder / "model")
    else:
        processor = {"image_processor_type": "ViTImageProcessor", "image_mean": [0.4] * 3}
        (folder / "model/preprocessor_config.json").write_text(json.dumps(processor))
    return stock, OwnModel(huggingface="model").entry(folder, "text" if is_text else "image")


@torch.no_grad()
def stock_embedding(stock, kind, item):
    if kind in VISION:
        pixels = (torch.from_numpy(item).permute(2, 0, 1)[None] / 255 - 0.4) / 0.5
        [states] = stock(pixel_values=pixels).last_hidden_state
        if states.ndim == 3:
            return states.mean((1, 2))
        return states.mean(0) if kind == "swin" else states[0]
    tokens = torch.tensor([[2, *(3 + "abcdefgh".index(word) for word in item.split())]])
    return stock(input_ids=tokens).last_hidden_state[0, -1 if kind in DECODERS else 0]


@pytest.mark.parametrize("kind", [*ENCODERS, *DECODERS, *VISION])
def test_it_gives_the_stock_result_with_every_matrix_masked(kind, tmp_path):
    items = IMAGES if kind in VISION else TEXTS
    stock, entry = saved(kind, VISION.get(kind) or TEXT | (ENCODERS | DECODERS)[kind], tmp_path)
    encoder, weights = make_source(entry, None, items)
    expected = torch.stack([stock_embedding(stock, kind, item) for item in items])
    contract.assert_close(encoder(items), expected, 1e-4)

    in_stages = {
        id(weight)
        for stage, *_ in encoder.stages
        for name, weight in stage.named_parameters()
        if weight.squeeze().ndim > 1 and "bias" not in name
    }
    assert in_stages <= set(map(id, encoder.maskable().values()))
    contract.check_fast_path(encoder, items, {0, len(encoder.stages) - 1}, NodeCache(tmp_path, 1))
    if kind in ("gpt_neox", "phi", "bloom", "falcon", "llama", "mpnet", "modernbert", "vit"):
        assert [u.count for u in units_of(encoder, encoder.maskable(), "head").values()] == [2, 2]
    shortcuts = encoder.blueprint.get("shortcuts", {})
    assert shortcuts.get("causal", False) == (kind in DECODERS)
    if kind in ("roberta", "gpt2", "llama", "gpt_neox", "opt", "bloom", "mpnet", "vit"):
        assert shortcuts["one_token"]
        assert kind == "vit" or (shortcuts["each_token"] and shortcuts["handed_on"])
    if kind in ("roberta", "electra", "distilbert", "mpnet", "vit", "deit", "dinov2", "roformer"):
        assert ("folded" in shortcuts) == (kind != "roformer")  # it rotates its keys
    if "folded" in shortcuts or kind in ("albert", "opt", "roformer"):
        contract.check_base_gradients(encoder, items)

    # What a user gets back is the network that a trial measures.
    folder = RunFolder(tmp_path / "run")
    write_weights(folder, "base", encoder.blueprint, weights)
    network = FrozenNetwork(folder, "base", None, torch.device("cpu"))
    mask = {name: torch.rand(weight.shape) < 0.8 for name, weight in network.weights.items()}
    network.write_mask("trial", mask)
    work = {"weights": "base", "sparse_mask": None}
    folder.write_record("trial", Record("finished", provenance={"work": work}))
    feed = Feed(network.encoder, network.encoder.encode(items), np.arange(8).reshape(2, 4), 0)
    measured = feed.embed_all(keep(network.weights, mask)).flatten(0, 1)
    contract.assert_close(restore(folder, "trial", None)(items), measured, 1e-4)


def test_a_decoder_runs_a_shared_beginning_once(tmp_path, monkeypatch):
    monkeypatch.setattr("masksweep.models.linear.prefers_onednn", lambda: False)  # it adds rows
    texts = ["a b c d", "a b c e", "a b", "a c c d", "b b c d", "a b c d e f", "c", "a b d"]
    _, entry = saved("llama", TEXT | GROUPED, tmp_path)
    encoder, seen = make_source(entry, None, TEXTS)[0], []
    beginnings = {tuple(text.split()[:n]) for text in texts for n in range(7)}
    with encoder.network.layers[0].mlp.up_proj.register_forward_pre_hook(
        lambda _, inputs: seen.append(inputs[0].shape[1])
    ):
        encoder.run(encoder.encode(texts))
    assert seen == [len(beginnings)]
    contract.check_fast_path(encoder, texts, {0, 1}, NodeCache(tmp_path, 1))
    contract.check_base_gradients(encoder, texts)


@pytest.mark.parametrize("kind", REFUSED)
def test_or_it_is_refused_with_the_cause(kind, tmp_path):
    settings, cause = REFUSED[kind]
    _, entry = saved(kind, settings, tmp_path)
    with pytest.raises(MasksweepError, match=cause):
        make_source(entry, None, TEXTS if entry.input == "text" else IMAGES)
