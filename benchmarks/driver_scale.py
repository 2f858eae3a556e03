"""The cost of a trial to the driver, and a worker's memory, over thousands of tiny trials.

python -m benchmarks.driver_scale [--trials 5000]
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import typer

import masksweep
from masksweep.store.run_folder import RunFolder

PARTS = 5


def main(trials: int = 5000) -> None:
    study = {
        "tasks": "planted",
        "models": "planted_modular",
        "data": {"train": 8, "val": 8, "test": 8},
        "base": {"seeds": list(range(trials // 100)), "gate": 0},
        "masks": {"lr": np.linspace(0.01, 0.1, 50).tolist(), "init": 0.05, "start": "all"},
        "controls": [],
    }
    study["masks"] |= {"epochs": 1, "gate": 0, "repeats": 1}
    with tempfile.TemporaryDirectory() as scratch:
        started = time.perf_counter()
        masksweep.run(study, scratch, quiet=True, report=False)
        wall, records = time.perf_counter() - started, RunFolder(scratch).read_records()
        ends = {key: Path(scratch, "records", f"{key}.json").stat().st_mtime for key in records}
    print(f"{len(records):,} trials in {wall:.0f} s")
    for number, keys in enumerate(np.array_split(sorted(ends, key=ends.__getitem__), PARTS), 1):
        each = (ends[keys[-1]] - ends[keys[0]]) / (len(keys) - 1)
        memory = max(records[key].provenance["memory_bytes"] for key in keys)
        print(f"  part {number}: {1000 * each:.0f} ms a trial, workers at {memory / 1e6:.0f} MB")


if __name__ == "__main__":
    typer.run(main)
