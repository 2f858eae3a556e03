import numpy as np
import pytest
import torch

from masksweep.core.errors import MasksweepError
from masksweep.core.settings import DataSettings
from masksweep.datasets.problems import ProblemSet
from masksweep.models.catalogue import MODELS
from masksweep.models.encoder import build
from masksweep.models.sources import make_source
from masksweep.store.node_cache import NodeCache
from masksweep.trainables.networks import encoder_with
from tests.models import contract

TASK_FOR = {"text": "subject_verb_plural", "image": "inside_number", "symbol": "planted"}
# A pretrained or SimCLR model is one of these with other starting weights.
ARCHITECTURES = [name for name in MODELS if not name.endswith(("_pretrained", "_simclr"))]
STARTS = ("all", "last_two", "last")


def make(name):
    entry = MODELS[name]
    data = DataSettings(train=1 if entry.input == "image" else 3, image_size=entry.least_image_size)
    problems = ProblemSet(TASK_FOR[entry.input], data, "base", "train").generate()
    items = [item for problem in problems for item in problem.items]
    items = np.stack(items) if entry.input == "image" else items
    return make_source(entry, None, items)[0], items


@pytest.fixture(scope="module", params=ARCHITECTURES)
def model(request):
    # Fifty layers of instance norm magnify float32's rounding until it would hide a fault.
    torch.set_default_dtype(torch.float64 if "resnet50" in request.param else torch.float32)
    yield request.param, *make(request.param)
    torch.set_default_dtype(torch.float32)


def test_the_fast_mask_step_matches_the_plain_one(model, device, tmp_path):
    name, encoder, items = model
    starts = list(MODELS[name].start_stages(STARTS).values())
    if name in ("wide_resnet50", "vit"):  # their 70 million scores are slow to check
        starts = starts[-1:] if name == "wide_resnet50" else starts[1:]
    contract.check_fast_path(encoder.to(device), items, starts, NodeCache(tmp_path, 1))


def test_base_training_has_the_plain_gradients(model, device):
    _, encoder, items = model
    contract.check_base_gradients(encoder.to(device), items)


def test_items_are_embedded_independently(model):
    contract.check_independence(*model[1:])


def test_the_catalogue_describes_the_model(model):
    name, encoder, _ = model
    assert len(encoder.stages) == len(MODELS[name].stages)
    assert sum(weight.numel() for weight in encoder.maskable().values()) == MODELS[name].maskable
    size = sum(parameter.numel() for parameter in encoder.parameters())
    assert size == pytest.approx(MODELS[name].parameters, rel=0.05)


def test_masks_cover_the_papers_weights_and_no_embedding(model):
    name, encoder, _ = model
    published = {
        "resnet50": [27_911_360, 26_476_544, 19_398_656],
        "wide_resnet50": [71_222_464, 67_108_864, 46_399_488],
        "bert_small": [12_582_912, 6_291_456, 3_145_728],
    }
    covered = [encoder.maskable(start) for start in MODELS[name].start_stages(STARTS).values()]
    if name in published:
        assert [sum(w.numel() for w in each.values()) for each in covered] == published[name]
    assert not [n for n in covered[0] if "embed" in n or "bias" in n or "Norm" in n or "ln_" in n]


def test_seeds_give_the_same_network_and_leave_the_callers_stream_alone():
    blueprint = make("bert_tiny")[0].blueprint
    state = torch.get_rng_state()
    first, again, other = (build(blueprint, seed).maskable() for seed in (1, 1, 2))
    assert all(
        torch.equal(first[n], again[n]) and not torch.equal(first[n], other[n]) for n in first
    )
    assert torch.equal(state, torch.get_rng_state())


def test_bert_spells_out_words_that_it_never_saw():
    encoder, _ = make("bert_tiny")
    assert "[UNK]" not in encoder.reader.tokenizer.encode("the zebra").tokens
    assert not torch.allclose(*encoder(["the zebra", "the zebras"]))


def test_a_long_text_is_refused_and_not_cut():
    with pytest.raises(MasksweepError, match="602 tokens, and the model takes 512"):
        make("bert_tiny")[0](["the " * 600])


@pytest.mark.parametrize("count", [4, 8])
def test_the_blank_texts_that_round_berts_rows_change_nothing(count, monkeypatch, tmp_path):
    monkeypatch.setattr("masksweep.models.linear.prefers_onednn", lambda: True)  # on any processor
    encoder, items = make("bert_tiny")
    texts = [" ".join(text.split()[: 1 + number % 3]) for number, text in enumerate(items[:count])]
    assert len(encoder.encode(texts).values) % 16
    contract.check_fast_path(encoder, texts, [0, 1], NodeCache(tmp_path, 1))


@pytest.mark.parametrize("name", ["bert_tiny", "resnet_tiny"])
@pytest.mark.parametrize("left_out", [0, 1])
def test_weights_that_are_not_stored_come_from_the_seed(name, left_out):
    encoder, _ = make(name)
    expected = build(encoder.blueprint, 7).state_dict()
    stored = dict(list(encoder.state_dict().items())[left_out:])
    loaded = encoder_with(stored, encoder.blueprint, 7).state_dict()
    torch.testing.assert_close(loaded, expected | stored, rtol=0, atol=0)
