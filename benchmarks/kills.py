"""Kill a study's driver, a worker or a node at seeded random moments, and compare the results.

python -m benchmarks.kills [--kills 20] [--seed 0]

It runs on the tests' cluster: two nodes and an S3 server, on loopback.
"""

import contextlib
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil
import typer

import masksweep
from tests.studies import assert_same_results, changed, run_here
from tests.sweep.processes import LONGER, Reader, finish, start, write_study
from tests.sweep.servers import Nodes, lab

STUDY = changed(LONGER, data={"train": 128}, base={"seeds": list(range(60))})
VICTIMS = ["driver", "worker", "node"]


def kill_worker(nodes: Nodes, rng: random.Random) -> bool:
    raylet = psutil.Process(rng.choice(nodes.workers).all_processes["raylet"][0].process.pid)
    for process in raylet.children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            if "done):" in " ".join(process.cmdline()):
                process.kill()
                return True
    return False


def main(kills: int = 20, seed: int = 0) -> None:
    rng, done = random.Random(seed), Counter[str]()
    with tempfile.TemporaryDirectory() as scratch, lab() as (nodes, store):
        study = write_study(Path(scratch), changed(STUDY, resources={"gpus_per_trial": 1}))
        command = ["run", study, "--out", store.uri("kills"), "--address", nodes.address]
        with Reader(store.uri("kills", direct=True)) as reader:
            driver = start(*command)
            while done.total() < kills:
                time.sleep(rng.uniform(1, 12))
                assert driver.poll() is None, f"It ended after {done}:\n{driver.stdout.read()}"
                victim = rng.choice([v for v in VICTIMS if done[v] < kills / len(VICTIMS)])
                if victim == "driver":
                    driver.kill()
                    driver.communicate()
                    driver = start(*command)
                elif victim == "node":
                    lost = nodes.workers.pop(rng.randrange(2))
                    nodes.cluster.remove_node(lost, allow_graceful=False)
                    nodes.workers.append(nodes.add())
                elif not kill_worker(nodes, rng):
                    continue
                done[victim] += 1
                print(f"Killed a {victim}, with {len(reader.records)} trials done", flush=True)
            finish(driver)
        results = masksweep.load(store.uri("kills"))
        assert_same_results(results, run_here(STUDY, Path(scratch, "undisturbed")))
    resumed = sum(bool(r.provenance.get("resumed_at")) for r in reader.records.values())
    print(f"After {dict(done)}, all {results.progress.done} trials match an undisturbed run.")
    print(f"{resumed} resumed from a checkpoint. No record changed in {reader.reads} table reads.")


if __name__ == "__main__":
    typer.run(main)
