import os
import sys
from pathlib import Path

import numpy as np
import pytest

import masksweep
from masksweep.core import user_code
from masksweep.core.errors import MasksweepError
from masksweep.core.settings import DataSettings
from masksweep.datasets.own.spec import OwnTask
from masksweep.datasets.problems import ProblemSet

TASK = OwnTask(python="my_task:Signs")
DATA = DataSettings(train=40, val=40, test=40, partition_val=40, partition_test=40, image_size=32)
CODE = """\
import numpy as np
from masksweep.datasets.task import BOTH, ONLY_A, ONLY_B

class Signs:
    input = "text"
    subroutines = ("left", "right")
    cells = (BOTH, ONLY_A, ONLY_B)

    def draw(self, cells, split, rng):
        return [f"{a} {b} {split} {rng.integers(1000)}" for a, b in cells]
"""
RETURN = CODE.splitlines()[-1].strip()


@pytest.fixture(autouse=True)
def forget_user_modules(monkeypatch):
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.setattr(user_code, "_FINDER", user_code._Finder())
    yield
    for name in [name for name in sys.modules if name.startswith("my_")]:
        del sys.modules[name]


def write(folder, **modules):
    for name, code in modules.items():
        file = folder / f"{name}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(code)


def entry(folder, old="", new=""):
    write(folder, my_task=CODE.replace(old, new))
    return TASK.entry(folder)


def train(own, data=DATA, name="signs"):
    return ProblemSet(name, data, "base", "train", own)


def test_a_class_gives_problems_wherever_it_lies(tmp_path):
    own, moved = entry(tmp_path / "a"), entry(tmp_path / "b")
    assert (own.input, own.subroutines) == ("text", ("left", "right"))
    problems = list(train(own).generate())
    assert {" ".join(p.items[3].split()[:3]) for p in problems} == {
        "True False train",
        "False True train",
    }
    assert list(train(moved, name="other").generate()) == problems
    assert train(moved, name="other").key == train(own).key
    assert train(entry(tmp_path / "a", "1000", "2000")).key != train(own).key


def test_a_class_may_take_the_data_settings(tmp_path):
    code = CODE.replace("{split}", "{split} {self.size}")
    write(tmp_path, my_task=code + "    def __init__(self, data): self.size = data.image_size")
    own = TASK.entry(tmp_path)
    assert next(train(own).generate()).items[0].split()[3] == "32"
    assert train(own).key != train(own, DATA.model_copy(update={"image_size": 64})).key


def test_declared_files_are_shipped_and_hashed(tmp_path):
    with pytest.raises(MasksweepError, match=r"cannot read .*words\.txt"):
        entry(tmp_path, "    input", '    files = ["words.txt"]\n    input')
    contents = set()
    for words in ("one", "two"):
        (tmp_path / "words.txt").write_text(words)
        contents.add(TASK.entry(tmp_path).content)
    assert len(contents) == 2
    assert TASK.shipped_files(tmp_path) == [tmp_path / "my_task.py", tmp_path / "words.txt"]


def test_images_are_fitted_to_the_size(tmp_path):
    draw = "return list(rng.integers(9, size=(4, 4, 8, 3), dtype=np.uint8))"
    write(tmp_path, my_task=CODE.replace('"text"', '"image"').replace(RETURN, draw))
    images = np.array(next(train(TASK.entry(tmp_path)).generate()).items)
    assert images.shape == (4, 32, 32, 3)
    assert (images[:, :8] == 255).all() and (images[:, 8:24] < 20).all()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("{split} {rng.integers(1000)}", "", "in the val split, and also in the train split"),
        ("rng.integers", "np.random.randint", "other items from the same seed"),
        (RETURN, "return [1, 2, 3, 4]", "an item from `draw` is 1, which is not text"),
        (RETURN, "return 'abcd'", "a list of 4 items"),
        (RETURN, "return [split] * 4", "the odd one, which is last, is the same"),
        ('"text"', '"image"', "NumPy array of uint8"),
        ('"text"', '"words"', "`input` is 'words'"),
        ("subroutines", "names", "`subroutines` is missing"),
        ("(BOTH, ONLY_A, ONLY_B)", "(BOTH, ONLY_A)", "`cells` is"),
        ("1000", "1 // 0", r"my_task\.py, line 10: ZeroDivisionError"),
        ("import numpy", "import my_absent", r"my_task\.py, line 1: ModuleNotFoundError"),
        ("class Signs:", "class Signs", r"my_task\.py, line 4: expected ':'"),
        ("class Signs:", "class Sign:", "Did you mean 'Sign'"),
    ],
)
def test_a_faulty_class_is_refused_on_reading(tmp_path, old, new, message):
    with pytest.raises(MasksweepError, match=message):
        entry(tmp_path, old, new)


def test_a_leak_that_reading_misses_stops_the_training_set(tmp_path):
    code = CODE.replace("{split}", "{'leak' if self.seed and split != 'val' else split}")
    write(tmp_path, my_task=code + "    def __init__(self, data): self.seed = data.seed")
    own = TASK.entry(tmp_path)
    assert len(list(train(own).generate())) == 40
    with pytest.raises(MasksweepError, match="in the train split, and also in the test split"):
        list(train(own, DATA.model_copy(update={"seed": 1})).generate())


def test_imports_beside_the_study_are_followed(tmp_path):
    modules = {
        "my_main": "import json, my_kit.tools\ndef value():\n import my_late\n return my_late.X",
        "my_kit/__init__": "",
        "my_kit/tools": "from . import deep\nimport my_main",
        "my_kit/deep": "",
        "my_late": "from my_bare.leaf import X",
        "my_bare/leaf": "X = 1",
    }
    write(tmp_path, **modules, my_unused="")
    path, before = "my_main:value", list(sys.path)
    assert user_code.code_files(path, tmp_path) == sorted(tmp_path / f"{m}.py" for m in modules)
    digest = user_code.code_digest(path, tmp_path)
    assert user_code.resolve(path, tmp_path)() == 1
    assert sys.path == before

    write(tmp_path, my_unused="X = 2")
    assert user_code.code_digest(path, tmp_path) == digest
    leaf = tmp_path / "my_bare/leaf.py"
    written = leaf.stat().st_mtime_ns
    leaf.write_text("X = 2")
    os.utime(leaf, ns=(written, written))
    assert user_code.code_digest(path, tmp_path) != digest
    assert user_code.resolve(path, tmp_path)() == 2


def test_beside_the_study_comes_before_the_path(tmp_path, monkeypatch):
    write(tmp_path / "library", my_code="from my_part import X", my_part="X = 'library'")
    write(tmp_path / "study", my_code="X = 'study'")
    monkeypatch.syspath_prepend(tmp_path / "library")
    found = [user_code.resolve("my_code:X", tmp_path / root) for root in (".", "study", ".")]
    assert found == ["library", "study", "library"]
    files = user_code.code_files("my_code:X", tmp_path)
    assert [file.name for file in files] == ["my_code.py", "my_part.py"]


def test_resolving_twice_gives_one_class(tmp_path):
    write(tmp_path, my_task=CODE)
    assert user_code.resolve(TASK.python, tmp_path) is user_code.resolve(TASK.python, tmp_path)


def test_libraries_are_never_imported_again(tmp_path):
    checkout = Path(masksweep.__file__).parents[1]
    assert user_code.resolve("masksweep.core.errors:MasksweepError", checkout) is MasksweepError
    assert user_code.resolve("numpy:ndarray", tmp_path) is np.ndarray
    assert user_code.resolve("pathlib:Path", tmp_path) is Path


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("my_task", "no import path"),
        ("my_task.py:Signs", "no import path"),
        ("my_absent:Signs", r"Put my_absent\.py in"),
        ("random:Signs", r"random\.py has the name of the library"),
    ],
)
def test_a_bad_path_is_refused(tmp_path, path, message):
    write(tmp_path, my_task=CODE, random=CODE)
    with pytest.raises(MasksweepError, match=message):
        user_code.resolve(path, tmp_path)
