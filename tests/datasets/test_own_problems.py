import json
import shutil

import numpy as np
import pytest
from PIL import Image

from masksweep.cli.preview import preview
from masksweep.core.errors import MasksweepError
from masksweep.core.settings import DataSettings
from masksweep.datasets.own import ready_made
from masksweep.datasets.own.spec import OwnTask
from masksweep.datasets.problems import SETS, ProblemSet

TASK = OwnTask(problems="sets", subroutines=["subject", "verb"])


def place(root, dataset, split):
    name = dataset.replace("_a", "_subject").replace("_b", "_verb")
    (root / "sets" / name).mkdir(parents=True, exist_ok=True)
    return root / "sets" / name / split


def generate(own, dataset, split, **settings):
    recipe = ProblemSet(
        "mine", DataSettings(**own.defaults["data"] | settings), dataset, split, own
    )
    drawn = list(recipe.generate())
    assert len(recipe) == len(drawn)
    return drawn


@pytest.fixture
def texts(tmp_path):
    """Each set has another length."""
    sets = {}
    for length, key in enumerate(SETS, 2):
        sets[key] = [[f"{key} {n} {item}" for item in "abcd"] for n in range(length)]
        lines = "\n".join(map(json.dumps, sets[key]))
        place(tmp_path, *key).with_suffix(".jsonl").write_text(lines + "\n\n")
    return sets


def strip(file, tiles):
    Image.fromarray(np.hstack([np.pad(t, [(4, 4), (4, 4), (0, 0)]) for t in tiles])).save(file)


@pytest.fixture
def images(tmp_path):
    sets = {}
    for number, key in enumerate(SETS):
        tiles = sets[key] = np.full((4, 128, 128, 3), 255, np.uint8)
        tiles[range(4), number, range(4)] = 0
        place(tmp_path, *key).mkdir()
        strip(place(tmp_path, *key) / "00000.png", tiles)
    return sets


def test_texts_come_back_as_given(tmp_path, texts):
    own = TASK.entry(tmp_path)
    for key, expected in texts.items():
        assert [problem.items for problem in generate(own, *key)] == expected
    assert set(TASK.shipped_files(tmp_path)) == set(tmp_path.rglob("*.jsonl"))
    sizes = own.defaults["data"]
    assert sizes["partition_test"] <= sizes["test"]


def test_settings_only_cap(tmp_path, texts):
    own, given = TASK.entry(tmp_path), texts["mask_a", "train"]
    assert [p.items for p in generate(own, "mask_a", "train", train=2)] == given[:2]
    assert len(generate(own, "mask_a", "train", mask_train=999)) == len(given)


def test_cells_say_only_what_is_known(tmp_path, texts, capsys):
    own = TASK.entry(tmp_path)
    assert generate(own, "mask_b", "val")[0].cells == [(None, True)] * 3 + [(None, False)]
    assert generate(own, "partition_a", "val")[0].cells == [(True, True)] * 3 + [(False, True)]
    preview("mine", DataSettings(), None, own)
    assert f"?subject -verb  {texts['mask_b', 'test'][0][3]}" in capsys.readouterr().out


def test_content_follows_the_problems_not_the_place(tmp_path, texts):
    before = TASK.entry(tmp_path).content
    shutil.copytree(tmp_path / "sets", tmp_path / "moved" / "sets")
    assert TASK.entry(tmp_path / "moved").content == before
    (tmp_path / "sets/mask_verb/val.jsonl").write_text('["a", "b", "c", "d"]')
    assert TASK.entry(tmp_path).content != before


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("""["a", "b", "c", "('BASE', 'train') 1 a "]""", r"row 1: .*base.train\.jsonl, row 2"),
        ('\n["a", "b", "c"]', "row 2: .* four texts"),
        ('["a", "b", 3, "d"]', "row 1: item 3 is 3, which is not text"),
        ('["a", "b", "c", "b"]', "row 1: the odd one, which is last, is the same as item 2"),
        ("\n", "has 0 problems"),
    ],
)
def test_bad_problems_are_named(tmp_path, texts, content, message):
    (tmp_path / "sets/partition_verb/test.jsonl").write_text(content)
    with pytest.raises(MasksweepError, match=rf"partition_verb.test\.jsonl,? {message}"):
        TASK.entry(tmp_path)


def test_a_wrong_layout_is_named(tmp_path, texts):
    def refused(message):
        with pytest.raises(MasksweepError, match=message):
            TASK.entry(tmp_path)

    folder = tmp_path / "sets/mask_verb"
    (folder / "val").mkdir()
    refused(r"mask_verb has both val\.jsonl and")
    (folder / "val.jsonl").unlink()
    refused("mix texts and images")
    (folder / "val").rmdir()
    refused(r"mask_verb has no val\.jsonl")
    shutil.rmtree(folder)
    refused("no folder .*mask_verb")


def test_strips_are_cut_to_the_pixel(tmp_path, images):
    (tmp_path / "sets/base/val/._00000.png").write_bytes(b"metadata")
    own = TASK.entry(tmp_path)
    for key, tiles in images.items():
        [problem] = generate(own, *key)
        assert np.array_equal(problem.items, tiles)
    assert generate(own, "base", "val", image_size=32)[0].items[0].shape == (32, 32, 3)
    assert len(TASK.shipped_files(tmp_path)) == 13


def test_one_image_in_two_splits_is_refused(tmp_path, images, monkeypatch):
    tiles = images["mask_a", "test"]
    tiles[1] = images["base", "train"][3]
    strip(tmp_path / "sets/mask_subject/test/00001.png", tiles)
    message = r"00001\.png: image 2 is in the test .* the train"
    with pytest.raises(MasksweepError, match=message):
        TASK.entry(tmp_path)

    monkeypatch.setattr(ready_made, "_STRIPS_COMPARED_ON_READING", 1)
    own = TASK.entry(tmp_path)
    with pytest.raises(MasksweepError, match=message):
        generate(own, "base", "train")


def test_a_strip_of_another_size_is_refused(tmp_path, images):
    Image.new("RGB", (512, 128)).save(tmp_path / "sets/base/test/00001.png")
    with pytest.raises(MasksweepError, match=r"00001\.png is 512 x 128 px"):
        TASK.entry(tmp_path)


def test_the_benchmarks_own_strips(tmp_path, images, shared):
    shutil.copytree(shared / "samples/strips", tmp_path / "sets/base", dirs_exist_ok=True)
    drawn = np.array([p.items for p in generate(TASK.entry(tmp_path), "base", "train")])
    assert drawn.shape == (12, 4, 128, 128, 3)
    white = (drawn == 255).all(axis=-1).mean(axis=(2, 3))
    assert (white > 0.9).all() and (white < 1).all()


def test_the_papers_own_sentences(tmp_path, texts, shared):
    shutil.copyfile(shared / "samples/problems.jsonl", tmp_path / "sets/base/train.jsonl")
    drawn = generate(TASK.entry(tmp_path), "base", "train")
    assert len(drawn) == 40
    assert drawn[0].items[3].endswith(" is old")
