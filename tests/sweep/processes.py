"""Starting masksweep as a user would, and watching it from outside."""

import contextlib
import json
import subprocess
import sys
import threading
import time

import psutil

from masksweep.store.run_folder import RunFolder
from masksweep.store.schemas import SCHEMAS
from tests.studies import PLANTED, changed

# Trials of about a second, which checkpoint often, and candidates that get pruned.
LONGER = changed(
    PLANTED,
    models=[
        {"name": "planted_modular"},
        {"name": "planted_entangled", "masks": {"init": 0.05}},
    ],
    data={"train": 2560},
    masks={"epochs": 24, "repeats": 1},
    resources={"checkpoint_seconds": 0.05},
)


def write_study(directory, study=LONGER):
    path = directory / "a study.yaml"
    path.write_text(json.dumps(study))
    return path


def start(*arguments, **options):
    command = [sys.executable, "-m", "masksweep", *map(str, arguments)]
    return psutil.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )


def finish(process, code=0):
    output = process.communicate(timeout=300)[0]
    assert process.returncode == code, output
    assert "Traceback" not in output, output
    return output


def wait_for(condition, seconds=120, pause=0.05):
    """Ray's workers have a low priority, so asking too often would starve them."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)
    return value


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Reader(threading.Thread):
    """Polls a run folder throughout. Tables must be whole, and a record must never change."""

    def __init__(self, location):
        super().__init__(daemon=True)
        self.folder, self.records, self.reads = RunFolder(location), {}, 0
        self._done, self._error = threading.Event(), None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, kind, *_):
        self._done.set()
        self.join()
        if kind is None:
            assert self._error is None, self._error
            assert self.reads > 1
            assert self.records.items() <= self.folder.read_records().items()

    def run(self):
        try:
            while not self._done.wait(0.5):
                self._poll()
        except Exception as error:
            self._error = error

    def _poll(self):
        for name in self.folder.list("records"):
            if name[0] != "." and (key := name.removesuffix(".json")) not in self.records:
                self.records[key] = self.folder.read_record(key)
        if self.folder.read("study.json"):
            name = list(SCHEMAS)[self.reads % len(SCHEMAS)]
            table = self.folder.read_table(name)
            if name in ("candidates", "runs"):
                assert len(table["id"].unique()) == len(table)
            self.reads += 1
