"""From files to tokens, and from tokens to metrics, against the stock model with plain hooks."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from masksweep.core.errors import MasksweepError
from masksweep.core.settings import DataSettings
from masksweep.datasets.behaviours import reading
from masksweep.datasets.behaviours.examples import Example, Reader, examples_of
from masksweep.datasets.behaviours.generators import GENERATORS
from masksweep.datasets.behaviours.spec import Behaviour, Row
from masksweep.models import stock
from masksweep.models.gates import Gates
from masksweep.store.node_cache import NodeCache
from masksweep.trainables.behaviours.feed import BehaviourFeed, aligned
from masksweep.trainables.behaviours.subject import Subject
from tests.behaviours.constructed import save_tokenizer
from tests.models.test_architectures import DECODERS, TEXT

DATA = DataSettings(train=20, val=10, test=10)


def blueprint_with(splitter, decoder):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = splitter, decoder
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.train_from_iterator(
        ["the cat sat in 17 32."] * 9,
        trainers.BpeTrainer(initial_alphabet=alphabet, show_progress=False),
    )
    return {
        "tokenizer": tokenizer.to_str(),
        "objective": "next_token",
        "opening": [0],
        "token_limit": 300,
        "config": {"vocab_size": 999},
    }


BYTES = blueprint_with(pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel())
PIECES = blueprint_with(pre_tokenizers.Metaspace(), decoders.Metaspace())


@pytest.mark.parametrize("blueprint", [BYTES, PIECES], ids=["bytes", "pieces"])
@pytest.mark.parametrize(
    ("prompt", "answer", "whole"),
    [
        ("the cat", "sat", "the cat sat"),
        ("the cat", " sat", "the cat sat"),
        ("the cat ", "sat", "the cat sat"),
        ("the cat", "sat in", "the cat sat in"),
        ("in 17", "32", "in 1732"),
        ("in", "17", "in 17"),
        ("the cat", ".", "the cat."),
    ],
)
def test_leading_spaces_come_out_right(blueprint, prompt, answer, whole):
    reader = Reader(blueprint)
    tokens = reader.prompt(prompt)[1:] + reader.answer(prompt, answer)
    assert Tokenizer.from_str(blueprint["tokenizer"]).decode(tokens) == whole


def test_a_prompt_its_duplicates_and_its_counterfactual_share_a_split_in_any_order():
    pairs = [(f"cat {n}", f"cats {n}") for n in range(20)]
    texts = [*pairs, *pairs, *((b, a) for a, b in pairs)]
    found = []
    for order in (texts, texts[::-1]):
        rows = [Row(n, "f, row 1", *pair, ["a"], ["b"]) for n, pair in enumerate(order)]
        examples = examples_of(rows, BYTES, DATA, None)
        assert sorted(example.row for example in examples) == list(range(60))
        found.append({(order[e.row][0].split()[1], e.split) for e in examples})
    assert found[0] == found[1] and len(found[0]) == 20
    with pytest.raises(MasksweepError, match="needs 2"):
        examples_of(rows[:4], BYTES, DATA, None)


def test_a_large_file_gives_every_group_a_say():
    rows = [Row(n, "f, row 1", f"cat {n}", None, ["a"], ["b"], str(n % 10)) for n in range(600)]
    examples = examples_of(rows, BYTES, DATA, None)
    used = [example for example in examples if example.used]
    assert len(used) == 40 and len({example.group for example in used}) == 10


def rows_in(file):
    return reading.read(Behaviour(file=str(file), prompt="p", answer="a", wrong_answer="b"), file)


@pytest.mark.parametrize("separator", ",;\t")
def test_a_csv_keeps_the_leading_spaces_that_json_has(separator, tmp_path):
    table = pd.DataFrame({"p": ["1 2 3", "It is"], "a": [" 4", ' "D, C"'], "b": [" 5", " Paris"]})
    table.to_csv(tmp_path / "t.csv", index=False, sep=separator)
    assert [(*row.right, *row.wrong) for row in rows_in(tmp_path / "t.csv")] == [
        (" 4", " 5"),
        (' "D, C"', " Paris"),
    ]
    (tmp_path / "typed.csv").write_text("p, a, b\nin 17, 32 , 01\n")
    assert rows_in(tmp_path / "typed.csv")[0].right == ["32"]


def test_answers_with_and_without_a_space_are_refused_together():
    rows = [
        Row(n, f"f, row {n}", "the cat", None, [a], ["."]) for n, a in enumerate([" in", "sat"])
    ]
    with pytest.raises(MasksweepError, match="row 1: the answer 'sat' has no leading space"):
        examples_of(rows, BYTES, DATA, None)


@pytest.mark.parametrize(
    ("names", "label", "number"),
    [("yes no", "1", 1), ("yes no", "TRUE", 0), ("1 2 3", "1", 0), ("bad good", "1.0", 1)],
)
def test_a_label_is_a_name_or_else_a_number(names, label, number):
    config = {"vocab_size": 999, "id2label": {str(n): v for n, v in enumerate(names.split())}}
    rows = [Row(n, "f, row 1", f"cat {n}", None, [label], []) for n in range(12)]
    classifier = BYTES | {"objective": "classification", "config": config}
    assert examples_of(rows, classifier, DATA, None)[0].right == [[number]]


def test_prompts_of_other_lengths_are_aligned_at_both_ends():
    assert aligned([1, 2, 7, 8, 5, 6], [1, 2, 9, 5, 6], 1).tolist() == [0, 1, 2, 2, 3, 4, 5]
    assert aligned([1, 2, 9, 5, 6], [1, 2, 7, 8, 5, 6], 0).tolist() == [0, 1, 3, 4, 5]


@pytest.mark.parametrize("name", GENERATORS)
def test_a_generator_gives_valid_examples(name):
    entry = reading.describe({"own": Behaviour(builtin=name)}, Path())
    assert len(examples_of(reading.rows_of(entry, "own", DATA), BYTES, DATA, None)) == 40


def test_the_sample_files_are_read_by_naming_their_columns(shared):
    prefixes = {
        "prompt": "clean_prefix",
        "counterfactual": "patch_prefix",
        "answer": "clean_answer",
        "wrong_answer": "patch_answer",
    }
    for file in [
        *shared.glob("samples/behaviours/agreement*"),
        *shared.glob("samples/behaviours/blimp*"),
    ]:
        keys = (
            prefixes
            if "blimp" not in file.name
            else {"good": "sentence_good", "bad": "sentence_bad"}
        )
        rows = reading.read(Behaviour(file=str(file), **keys), shared)
        assert len(examples_of(rows, BYTES, DATA, None)) == len(file.read_text().splitlines())


def random_examples(answer_length):
    rng, examples = np.random.default_rng(0), []
    for _ in range(7):
        start, end = (rng.integers(2, 16, rng.integers(1, 4)).tolist() for _ in "12")
        right, wrong = (
            [
                [first, *rng.integers(2, 16, rng.integers(answer_length)).tolist()]
                for first in firsts
            ]
            for firsts in ([3, 4], [5])
        )
        examples.append(Example([0, *start, 6, *end], [0, *start, 7, *end], right, wrong))
    return examples


def by_definition(network, gates, values, example, metric):
    """One sequence at a time, through the whole stock model."""

    def log_probability(answer):
        clean, other = (
            torch.tensor([prompt + answer[:-1]], device=values.device)
            for prompt in (example.prompt, example.counterfactual)
        )
        with gates.applied(values, gates.record(lambda: network(other))):
            table = network(clean).logits[0, len(example.prompt) - 1 :].log_softmax(-1)
        return table[range(len(answer)), answer].sum()

    right, wrong = (
        torch.stack(list(map(log_probability, side))) for side in (example.right, example.wrong)
    )
    return (
        right.mean() - wrong.mean()
        if metric == "logit_difference"
        else right.exp().sum() - wrong.exp().sum()
    )


def subject_of(kind, folder, device, stored=torch.float32, **arguments):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **TEXT | DECODERS[kind] | {"vocab_size": 32})
    transformers.AutoModelForCausalLM.from_config(config, dtype=stored).save_pretrained(folder)
    save_tokenizer(folder)
    network, blueprint = stock.fetch({"pretrained": str(folder), **arguments}, "next_token", "text")
    return Subject(blueprint, stock.weights_of(network), torch.device(device))


@pytest.mark.parametrize("kind", ["gpt2", "llama", "gpt_neox", "gemma2"])
@pytest.mark.parametrize(
    ("metric", "length", "unit", "budget"),
    [
        ("logit_difference", 1, "head_and_mlp", 1),
        ("logit_difference", 3, "neuron", 1),
        ("probability_difference", 2, "head_and_mlp", 0),
    ],
)
def test_the_shortcuts_give_the_plain_metric_and_gradient(
    kind, metric, length, unit, budget, device, tmp_path
):
    subject, examples = subject_of(kind, tmp_path, device), random_examples(length)
    gates = Gates(subject.network, unit)
    feed = BehaviourFeed(subject, examples, metric, gates, "counterfactual")
    feed.take_shortcuts(NodeCache(tmp_path / "cache", budget), "key")
    assert kind == "gemma2" or (feed._skipped.all() and not feed.plain)
    assert bool(list(tmp_path.glob("cache/*.array"))) == bool(budget)
    values = torch.rand(gates.count, device=device, requires_grad=True)
    rows = np.array([5, 0, 3, 6])
    fast = feed.score(rows, values)
    plain = torch.stack(
        [by_definition(subject.network, gates, values, examples[n], metric) for n in rows]
    )
    torch.testing.assert_close(fast, plain, atol=2e-4, rtol=2e-3)
    torch.testing.assert_close(
        *(torch.autograd.grad(each.sum(), values)[0] for each in (fast, plain)),
        atol=2e-4,
        rtol=2e-3,
    )
    if unit == "head_and_mlp":  # with every gate closed, the model computes the counterfactual
        intact = BehaviourFeed(subject, examples, metric).score_all(None, counterfactual=True)
        assert feed.score_all(0 * values) == pytest.approx(intact, abs=1e-4)


def test_a_model_stays_in_its_stored_precision_only_where_that_is_asked(tmp_path):
    half, full = (
        subject_of("llama", tmp_path, "cpu", torch.bfloat16, **keys)
        for keys in ({"dtype": "stored"}, {})
    )
    assert (half.network.dtype, full.network.dtype) == (torch.bfloat16, torch.float32)
    scores = []
    for subject in (half, full):
        gates = Gates(subject.network, "head_and_mlp")
        feed = BehaviourFeed(
            subject, random_examples(1), "logit_difference", gates, "counterfactual"
        )
        feed.take_shortcuts(NodeCache(tmp_path / "cache", 0), "key")
        scores.append(feed.score_all(torch.full((gates.count,), 0.5)))
    assert scores[0] == pytest.approx(scores[1], abs=0.1)
