"""The images are judged from their pixels alone, with SciPy, which the generator does not use."""

import hashlib
import subprocess
import sys
from collections import Counter
from itertools import combinations, permutations
from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from masksweep.core.settings import DataSettings
from masksweep.datasets.catalogue import TASKS
from masksweep.datasets.problems import Dataset, ProblemSet
from masksweep.datasets.task import BOTH, NEITHER, ONLY_A, ONLY_B

IMAGE_TASKS = ["inside_contact", "number_contact", "inside_number"]
STIMULI = ["balanced", "paper"]
CELLS = [BOTH, ONLY_A, ONLY_B, NEITHER]


class Scene:
    """The shapes in an image: each connected run of pixels of one colour."""

    def __init__(self, image):
        codes = image @ np.array([1 << 16, 1 << 8, 1])
        self.colours = np.unique(codes[codes != 0xFFFFFF])
        self.outlines, self.interiors = [], []
        for colour in self.colours:
            labels, _ = ndimage.label(codes == colour, np.ones((3, 3)))
            for label, box in enumerate(ndimage.find_objects(labels), start=1):
                outline = labels[box] == label
                interior = ndimage.binary_fill_holes(outline) & ~outline
                assert interior.any(), "an outline is open, cut off or a speck"
                corner = [box[0].start, box[1].start]
                self.outlines.append(np.argwhere(outline) + corner)
                self.interiors.append(np.zeros(codes.shape, bool))
                self.interiors[-1][box] = interior
        self.shapes = range(len(self.outlines))

    def nested(self):
        """(outer, inner) for each shape within another."""
        pairs = []
        for outer, inner in permutations(self.shapes, 2):
            within = self.interiors[outer][tuple(self.outlines[inner].T)]
            assert within.all() or not within.any(), "two outlines cross"
            if within.all():
                pairs.append((outer, inner))
        return pairs

    def gap(self, first, second):
        """The white pixels between two outlines, diagonals included."""
        return cdist(self.outlines[first], self.outlines[second], "chebyshev").min() - 1

    def cluster_sizes(self, clear_gap):
        """Of the groups of shapes in contact. Groups must be `clear_gap` apart."""
        gaps = np.array([[self.gap(i, j) for j in self.shapes] for i in self.shapes])
        _, clusters = connected_components(gaps <= 0)
        assert (gaps[clusters[:, None] != clusters] >= clear_gap).all()
        return sorted(Counter(clusters).values())


def judge_inside_contact(scenes, cells):
    for scene, (inside, contact) in zip(scenes, cells, strict=True):
        assert len(scene.shapes) == 2
        assert len(scene.nested()) == inside
        assert scene.cluster_sizes(clear_gap=3) == ([2] if contact else [1, 1])
        if contact:
            assert cdist(*scene.outlines).min() == 1, "outlines meet only at a corner"


def judge_number_contact(scenes, cells):
    number = len(scenes[cells.index(BOTH)].shapes)
    wrong_numbers = {2: [3], 3: [2, 4]}[number]
    for scene, (right_number, contact) in zip(scenes, cells, strict=True):
        count = len(scene.shapes)
        assert count in ([number] if right_number else wrong_numbers)
        assert scene.cluster_sizes(clear_gap=3) == ([count] if contact else [1, count - 1])
        assert not scene.nested()


def judge_inside_number(scenes, cells):
    number = len(scenes[cells.index(BOTH)].nested())
    assert number in (2, 3)
    pairs_and_loose_shapes = {
        BOTH: [(number, 0)],
        ONLY_A: [(number - 1, 0), (number + 1, 0)],
        ONLY_B: [(number - 1, 2)],
        NEITHER: [(number - 1, 1), (number, 1)],
    }
    for scene, cell in zip(scenes, cells, strict=True):
        pairs = scene.nested()
        paired = {shape for pair in pairs for shape in pair}
        assert len(paired) == 2 * len(pairs)
        assert (len(pairs), len(scene.shapes) - len(paired)) in pairs_and_loose_shapes[cell]
        assert all(scene.gap(*shapes) >= 1 for shapes in combinations(scene.shapes, 2))


JUDGES = {
    "inside_contact": judge_inside_contact,
    "number_contact": judge_number_contact,
    "inside_number": judge_inside_number,
}


def draw(task, cells, seed, **settings):
    built = TASKS[task].build(DataSettings(**settings))
    return built.draw(cells, "train", np.random.default_rng(seed))


def check_labels(task, stimuli, size, seed):
    images = draw(task, CELLS, seed, image_size=size, stimuli=stimuli)
    assert {(image.shape, image.dtype.name) for image in images} == {((size, size, 3), "uint8")}
    scenes = [Scene(image) for image in images]
    JUDGES[task](scenes, CELLS)
    for scene in scenes:
        assert len(scene.colours) == (2 if stimuli == "balanced" else len(scene.shapes))


@pytest.mark.parametrize("stimuli", STIMULI)
@pytest.mark.parametrize("task", IMAGE_TASKS)
class TestLabelsHoldInThePixels:
    @pytest.mark.parametrize(("size", "problems"), [(32, 80), (128, 25), (512, 1)])
    def test_at_the_usual_sizes(self, task, stimuli, size, problems):
        for seed in range(problems):
            check_labels(task, stimuli, size, seed)

    @given(size=st.integers(32, 200), seed=st.integers(0, 2**63))
    def test_at_any_size(self, task, stimuli, size, seed):
        check_labels(task, stimuli, size, seed)


@pytest.mark.parametrize("task", IMAGE_TASKS)
def test_the_judges_refuse_wrong_labels(task):
    scenes = [Scene(image) for image in draw(task, CELLS, 0, image_size=64)]
    for cells in permutations(CELLS):
        if cells[0] == BOTH and list(cells) != CELLS:
            with pytest.raises(AssertionError):
                JUDGES[task](scenes, cells)


@pytest.mark.parametrize(
    ("task", "wrong_number", "counts"),
    [("number_contact", ONLY_B, (3, 2, 4)), ("inside_number", ONLY_A, (6, 4, 8))],
)
def test_too_many_is_as_likely_as_too_few_where_room_is_short(task, wrong_number, counts):
    built, rng = TASKS[task].build(DataSettings(image_size=32)), np.random.default_rng(0)
    problems = (built.draw([BOTH, wrong_number], "train", rng) for _ in range(300))
    seen = Counter(tuple(len(Scene(image).shapes) for image in images) for images in problems)
    right, fewer, more = counts
    # Each is expected 75 times, give or take 7.5.
    assert 50 < seen[right, fewer] < 100
    assert 50 < seen[right, more] < 100


def test_the_papers_number_contact_repeats_one_outline():
    for seed in range(10):
        scenes = map(Scene, draw("number_contact", CELLS, seed, stimuli="paper"))
        outlines = [points - points.min(axis=0) for scene in scenes for points in scene.outlines]
        assert len({points.tobytes() for points in outlines}) == 1


def test_the_papers_inside_contact_has_square_shapes_of_its_sizes():
    for seed in range(10):
        for image in draw("inside_contact", CELLS, seed, stimuli="paper"):
            boxes = sorted(tuple(np.ptp(points, axis=0) + 1) for points in Scene(image).outlines)
            (small, small_width), (large, large_width) = boxes
            assert (small, large) == (small_width, large_width)
            assert 32 <= large <= 64
            assert 0.25 * large - 1 <= small <= 0.4 * large + 1


def test_balanced_outlines_stand_out_from_white():
    for seed in range(100):
        [image] = draw("inside_contact", [BOTH], seed, image_size=32)
        assert image[(image != 255).any(axis=2)].max() < 200


def images_of(task, dataset="base", split="test", problems=5, **settings):
    sizes = dict.fromkeys(["train", "val", "test", "partition_val", "partition_test"], problems)
    recipe = ProblemSet(task, DataSettings(image_size=32, **sizes, **settings), dataset, split)
    return [image.tobytes() for problem in recipe.generate() for image in problem.items]


@pytest.mark.parametrize("stimuli", STIMULI)
@pytest.mark.parametrize("task", IMAGE_TASKS)
class TestSeeds:
    def test_a_problem_depends_on_its_seed_and_place_alone(self, task, stimuli):
        first = images_of(task, stimuli=stimuli)
        assert set(first).isdisjoint(images_of(task, stimuli=stimuli, seed=1))
        assert images_of(task, stimuli=stimuli, problems=8)[: len(first)] == first

    def test_no_image_comes_twice(self, task, stimuli):
        images = [
            image
            for dataset in get_args(Dataset)
            for split in ("val", "test")
            for image in images_of(task, dataset, split, stimuli=stimuli)
        ]
        assert len(set(images)) == len(images)


def test_another_process_draws_the_same_images():
    program = f"""
import hashlib
from masksweep.datasets.problems import ProblemSet
from masksweep.core.settings import DataSettings
for task in {IMAGE_TASKS}:
    problems = ProblemSet(task, DataSettings(image_size=32, test=5), "base", "test").generate()
    print(hashlib.sha256(b"".join(i.tobytes() for p in problems for i in p.items)).hexdigest())
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    here = [hashlib.sha256(b"".join(images_of(task))).hexdigest() for task in IMAGE_TASKS]
    assert printed.split() == here
