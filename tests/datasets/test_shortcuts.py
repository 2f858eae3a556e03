import numpy as np
import pytest

from masksweep.core.settings import DataSettings
from masksweep.datasets.problems import PARTITIONS, Problem, ProblemSet
from masksweep.datasets.shortcuts import check_shortcuts, cue_accuracy, cues
from masksweep.datasets.task import BOTH, ONLY_A

SQUARENESS, INK = "squareness of the ink's box", "amount of ink"
COLOURS, AREA = "count of colours", "area of the ink's box"


@pytest.mark.parametrize(
    ("values", "largest_smallest_farthest"),
    [
        ([[1, 2, 3, 9]], (1, 0, 1)),
        ([[7, 8, 9, 1]], (0, 1, 1)),
        ([[0, 8, 8, 9]], (1, 0, 0)),
        ([[5, 5, 5, 5]], (0.25, 0.25, 0.25)),
        ([[1, 1, 2, 2]], (0.5, 0, 0.25)),
        ([[0.1, 0.2, 0.2, 0.3]], (1, 0, 0.5)),
        ([[1, 2, 3, 9], [7, 8, 9, 1]], (0.5, 0.5, 1)),
    ],
)
def test_tied_items_share_the_credit(values, largest_smallest_farthest):
    assert cue_accuracy(np.array(values, float)) == pytest.approx(largest_smallest_farthest)


def test_the_cues_of_an_image():
    image = np.full((32, 32, 3), 255, np.uint8)
    image[0:5, 0:6] = (255, 0, 0)
    image[1:4, 1:5] = 255
    image[9, 19] = (255, 255, 254)
    assert cues(image) == {
        SQUARENESS: 0.5,
        INK: 19,
        COLOURS: 2,
        AREA: 200,
        "largest enclosed area": 12,
    }


def test_a_planted_cue_in_sentences_is_found():
    sentences = ["the cat sleeps", "a nurse sings", "the old baker waits", "the cats sleeps"]
    check = check_shortcuts([Problem(sentences, [BOTH, BOTH, BOTH, ONLY_A])])
    assert check == {
        "words ending in s": (1, 0, 1),
        "length in words": (0, pytest.approx(1 / 3), 0),
        "length in characters": (0, 0, 0),
    }


def best_accuracies(task, partition, problems, **settings):
    data = DataSettings(partition_test=problems, **settings)
    check = check_shortcuts(ProblemSet(task, data, partition, "test").generate())
    return {cue: max(accuracies) for cue, accuracies in check.items()}


@pytest.mark.parametrize("partition", PARTITIONS)
@pytest.mark.parametrize("task", ["inside_contact", "number_contact", "inside_number"])
def test_balanced_images_have_no_shortcut(task, partition):
    best = best_accuracies(task, partition, 400)
    assert max(best.values()) <= 0.45, best


@pytest.mark.parametrize(
    ("task", "partition", "least"),
    [
        ("inside_contact", "partition_a", {SQUARENESS: 0.9}),
        ("number_contact", "partition_a", {INK: 1, COLOURS: 1, AREA: 0.8}),
        ("number_contact", "partition_b", {AREA: 0.8}),
        ("inside_number", "partition_b", {INK: 0.45, COLOURS: 1}),
    ],
)
def test_the_papers_images_have_its_shortcuts(task, partition, least):
    best = best_accuracies(task, partition, 150, stimuli="paper")
    assert all(best[cue] >= accuracy for cue, accuracy in least.items()), best
