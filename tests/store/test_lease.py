import json
import subprocess
import sys
import time

import pytest

from masksweep.core.errors import MasksweepError
from masksweep.store import lease
from masksweep.store.folder import Folder
from masksweep.store.lease import Lease, check_shared, is_leased


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.05)
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 2)
    return Folder(tmp_path)


@pytest.mark.parametrize("machine", ["this", "another"])
def test_a_second_driver_is_refused(folder, monkeypatch, machine):
    with Lease(folder) as first:
        if machine == "another":
            monkeypatch.setattr(lease, "_machine", lambda: str(time.time()))
        with pytest.raises(MasksweepError, match="A study is running"), Lease(folder):
            pass
        assert first.held and is_leased(folder)
    assert not is_leased(folder)


def test_a_dead_driver_on_this_machine_blocks_nothing(folder, monkeypatch):
    script = """
import os, sys
from masksweep.store.lease import Folder, Lease
Lease(Folder(sys.argv[1])).__enter__()
os._exit(0)
"""
    subprocess.run([sys.executable, "-c", script, folder.location], check=True)
    assert len(folder.list("leases")) == 1 and not is_leased(folder)
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 1e9)
    with Lease(folder) as taken:
        assert taken.held


def test_a_silent_driver_elsewhere_is_outlasted_whatever_its_clock_said(folder):
    holder = {"host": "far", "machine": "far", "pid": 1, "started": 0, "renewed": time.time() + 1e6}
    folder.write("leases/far.json", json.dumps(holder).encode())
    with Lease(folder):
        assert "far.json" not in folder.list("leases")


def test_a_driver_that_loses_its_lease_stops(folder):
    with Lease(folder) as held, pytest.raises(MasksweepError, match="lost its lease"):
        for _ in range(200):
            folder.remove(held.name)
            time.sleep(0.03)
            held.check()


def test_a_node_with_a_folder_of_its_own_is_found_out(folder, tmp_path):
    with Lease(folder) as held:
        check_shared(folder.location, held.name)
        with pytest.raises(MasksweepError, match="Every node must share --out"):
            check_shared(str(tmp_path / "elsewhere"), held.name)
