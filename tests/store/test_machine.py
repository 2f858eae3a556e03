import shutil

import numpy as np
import pytest

from masksweep.core import machine
from masksweep.core.errors import MasksweepError
from masksweep.store.node_cache import NodeCache
from masksweep.sweep.ray.nodes import check_fit


@pytest.mark.parametrize(
    ("membership", "file"),
    [
        ("0::/", "memory.max"),
        ("0::/slurm/job/step", "slurm/job/memory.max"),
        ("4:memory:/docker/abc", "memory/memory.limit_in_bytes"),
    ],
)
def test_the_cache_respects_a_containers_memory(membership, file, tmp_path, monkeypatch):
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / file).write_text("1000000\n")
    (tmp_path / "cgroup").write_text(membership)
    monkeypatch.setattr(machine, "_CONTROL_GROUPS", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "cgroup")
    assert NodeCache(tmp_path / "cache", "auto").budget_bytes == pytest.approx(350_000)


def test_the_cache_leaves_room_on_its_disk(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=10_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    cache, kind = NodeCache(tmp_path, 1), np.dtype(np.uint8)
    assert cache.array("large", (6000,), kind, lambda: [np.ones(6000)]) is None
    assert cache.array("small", (4000,), kind, lambda: [np.ones(4000)]).all()


def test_a_node_with_another_release_of_a_library_is_refused(tmp_path):
    (tmp_path / "lease").touch()
    ours = machine.versions()
    patched = ".".join([*ours["torch"].split(".")[:2], "99+cpu"])
    check_fit(str(tmp_path), "lease", ours | {"torch": patched})
    with pytest.raises(MasksweepError, match=r"transformers 5\..*against 4\.0\.0 on the driver"):
        check_fit(str(tmp_path), "lease", ours | {"transformers": "4.0.0"})
