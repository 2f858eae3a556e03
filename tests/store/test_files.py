import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays

from masksweep.core.errors import MasksweepError
from masksweep.datasets.problems import Problem
from masksweep.datasets.task import BOTH
from masksweep.store.folder import Folder
from masksweep.store.mask_files import read_mask, write_mask
from masksweep.store.node_cache import NodeCache
from masksweep.store.problem_files import ProblemFile, write_problems
from masksweep.store.run_folder import RunFolder
from masksweep.study.stored import read_study


@given(arrays(bool, array_shapes(min_dims=2, max_dims=4)))
def test_a_mask_comes_back_bit_for_bit(tmp_path_factory, mask):
    folder = RunFolder(tmp_path_factory.getbasetemp() / "masks")
    write_mask(folder, "id", {"w": mask.T})
    assert np.array_equal(read_mask(folder, "id")["w"], mask.T)


@pytest.mark.parametrize("kind", ["text", "image"])
def test_problems_come_back_with_each_item_held_once(tmp_path, kind):
    rng, folder = np.random.default_rng(0), RunFolder(tmp_path)
    pool = rng.integers(256, size=(300, 8, 8, 3), dtype=np.uint8)
    pool = pool if kind == "image" else np.array([f"NA é {i}" for i in range(300)], dtype=object)
    index = rng.integers(300, size=(400, 4))
    problems = [Problem(list(pool[row]), [BOTH] * 4) for row in index]
    digest = write_problems(folder, problems)
    file = ProblemFile(folder, digest)
    items = np.concatenate([*file.images()]) if kind == "image" else np.array(file.texts(), object)
    assert len(items) == len(np.unique(index))
    assert np.array_equal(items[file.index], pool[index])
    assert write_problems(folder, problems) == digest != write_problems(folder, problems[::-1])


def test_a_folder_that_goes_away_is_awaited_and_not_made_anew(tmp_path):
    (root := tmp_path / "run").mkdir()
    folder = Folder(root, patience=30)
    root.rename(tmp_path / "away")
    threading.Timer(0.3, (tmp_path / "away").rename, [root]).start()
    folder.write("a/b", b"content")
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    assert folder.read("a/b") == b"content"


@pytest.mark.parametrize("uri", ["s3://key:hunter2@bucket/run", "s3://bucket/r?secret=hunter2"])
def test_credentials_in_a_uri_are_refused_and_not_repeated(uri):
    with pytest.raises(MasksweepError, match="AWS_SECRET_ACCESS_KEY") as refusal:
        Folder(uri)
    assert "hunter2" not in str(refusal.value)


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "masksweep.json").write_text('{"format": 99}')
    with pytest.raises(MasksweepError, match="Upgrade masksweep"):
        read_study(RunFolder(tmp_path))


def ask(cache, key, builds, essential=False):
    def chunks():
        builds.append(key)
        return [np.full(500, ord(key), np.uint8)] * 2

    return cache.array(key, (1000,), np.dtype(np.uint8), chunks, essential)


def test_an_array_is_built_once_per_node(tmp_path):
    builds = []
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: ask(NodeCache(tmp_path, 1), "a", builds), range(8)))
    assert builds == ["a"]
    assert all((array == ord("a")).all() for array in found)


def test_the_cache_keeps_to_its_budget_and_spares_what_is_in_use(tmp_path):
    cache, builds = NodeCache(tmp_path, 2500 / 1e9), []
    first, second = ask(cache, "a", builds), ask(cache, "b", builds)
    assert ask(cache, "c", builds) is None
    del second
    third = ask(cache, "c", builds)
    assert sorted(path.stem for path in tmp_path.glob("*.array")) == ["a", "c"]
    assert (first[0], third[0]) == (ord("a"), ord("c"))
    assert ask(cache, "d", builds, essential=True)[0] == ord("d")
