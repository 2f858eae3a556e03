from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from masksweep.core.settings import DataSettings
from masksweep.datasets.catalogue import TASKS
from masksweep.datasets.problems import ProblemSet
from masksweep.datasets.task import BOTH, NEITHER, ONLY_A, ONLY_B

LANGUAGE = [name for name, entry in TASKS.items() if entry.input == "text"]
DATASETS = ("base", "mask_a", "mask_b", "partition_a", "partition_b")
ATTITUDES = {"trust", "know", "need", "remember", "want", "see", "prefer"}


def problems(task, dataset, split, **data):
    return list(ProblemSet(task, DataSettings(**data), dataset, split).generate())


def parse(sentence):
    """The construction, whether the subject is plural, and the words from the main verb on."""
    _, subject, *rest = sentence.split()
    plural = subject.endswith("s")
    if "the" not in rest[:3] or rest[0].removesuffix("s") in ("play", "walk", "write", "belong"):
        return "adjacent", plural, rest
    at = rest.index("the")
    if rest[:at] in ([], ["that"]):
        noun, verb = rest[at + 1 : at + 3]
        assert verb.removesuffix("s") in ATTITUDES
        assert noun.endswith("s") != verb.endswith("s"), sentence
        return "object relative" if at else "reduced", plural, rest[at + 3 :]
    if rest[0] == "that":
        assert plural != rest[1].endswith("s"), sentence
        return "subject relative", plural, rest[at + 2 :]
    return "prepositional", plural, rest[at + 2 :]


@given(task=st.sampled_from(LANGUAGE), dataset=st.sampled_from(DATASETS), seed=st.integers(0, 999))
def test_labels_can_be_read_from_the_text(task, dataset, seed):
    for problem in problems(task, dataset, "val", val=20, partition_val=20, seed=seed):
        for sentence, cell in zip(*problem, strict=True):
            _, first, predicate = parse(sentence)
            is_anaphora = task.startswith("anaphora")
            second = predicate[-1] == "themselves" if is_anaphora else predicate[0][-1] != "s"
            assert cell == (first == task.endswith("plural"), second == task.endswith("plural"))


def test_constructions_have_the_papers_shares():
    drawn = problems("subject_verb_singular", "base", "train", train=2000)
    sentences = [sentence for problem in drawn for sentence in problem.items]
    shares = {k: n / len(sentences) for k, n in Counter(parse(s)[0] for s in sentences).items()}
    assert 0 < shares.pop("adjacent") < 0.01
    published = {"prepositional": 0.29, "subject relative": 0.15, "object relative": 0.28}
    assert shares == pytest.approx({**published, "reduced": 0.28}, abs=0.02)
    assert len({word for sentence in sentences for word in sentence.split()}) > 100


@pytest.mark.parametrize("task", ["subject_verb_plural", "anaphora_singular", "planted"])
def test_no_item_crosses_splits_at_full_size(task):
    sizes = TASKS[task].defaults.get("data", {"train": 2000})
    seen = {
        split: {
            item
            for dataset in DATASETS[: 3 if split == "train" else 5]
            for problem in problems(task, dataset, split, **sizes)
            for item in problem.items
        }
        for split in ("train", "val", "test")
    }
    assert len(set.union(*seen.values())) == sum(map(len, seen.values()))
    assert min(map(len, seen.values())) > 2000


@pytest.mark.parametrize("task", TASKS)
def test_every_task_composes_the_five_datasets(task):
    neither = set() if task in LANGUAGE else {NEITHER}
    expected = {
        "base": ({BOTH}, {ONLY_A, ONLY_B} | neither),
        "mask_a": ({BOTH, ONLY_A}, {ONLY_B} | neither),
        "mask_b": ({BOTH, ONLY_B}, {ONLY_A} | neither),
        "partition_a": ({BOTH}, {ONLY_B}),
        "partition_b": ({BOTH}, {ONLY_A}),
    }
    for dataset, (followers, odd) in expected.items():
        drawn = problems(task, dataset, "val", val=30, partition_val=30, image_size=32)
        assert len(drawn) == 30
        assert {cell for problem in drawn for cell in problem.cells[:3]} == followers
        assert {problem.cells[3] for problem in drawn} == odd


@pytest.mark.parametrize("task", TASKS)
def test_every_task_follows_its_seed(task):
    def content(seed):
        drawn = problems(task, "base", "test", test=3, image_size=32, seed=seed)
        return [
            bytes(i, "utf-8") if isinstance(i, str) else i.tobytes() for p in drawn for i in p[0]
        ]

    assert content(0) == content(0) != content(1)
