"""Two kinds of study through the command line, Python and a submitted job, at two sizes.

python -m benchmarks.interfaces

The models are tiny and the schedules short, so what is timed is all that is not a training step.
"""

import json
import re
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from ray.job_submission import JobSubmissionClient

import masksweep
from masksweep.sweep.ray.local_ray import private_ray
from tests.behaviours import constructed
from tests.sweep.processes import finish, start, wait_for
from tests.sweep.servers import Nodes

ROWS = 450


def study_of(home: Path, times: int) -> dict[str, Any]:
    """A table with the search over sizes, and beside it two behaviours."""
    rng, count = np.random.default_rng(times), times * ROWS
    table = pd.DataFrame(
        {"size": rng.choice(["big", "small"], count), "hue": rng.choice(["red", "blue"], count)}
    )
    table["text"] = table["size"] + " " + table.hue + [f" {' '.join(str(n))}" for n in range(count)]
    table.to_csv(home / "table.csv", index=False)
    for side, name in enumerate(constructed.HEADS):
        constructed.prompts(side, count).to_csv(home / f"{name}.csv", index=False)
    constructed.save_decoder(home / "decoder")
    data = {"train": 200 * times, "val": 100 * times, "test": 150 * times}
    behaviours = {
        name: {"file": f"{name}.csv", **constructed.COLUMNS} for name in constructed.HEADS
    }
    common = {"data": data, "resources": {"gpus_per_trial": 0}}
    return {
        "table": common
        | {
            "tasks": {
                "name": "things",
                "file": "table.csv",
                "input": "text",
                "subroutines": {"size": "big", "hue": "red"},
            },
            "models": "bert_tiny",
            "base": {"seeds": 0, "lr": 1e-3},
            "masks": {"steps": 10, "gate": 0, "repeats": 1},
        },
        "behaviours": common
        | {
            "tasks": {"name": "copying", "behaviours": behaviours},
            "models": {"name": "tiny", "huggingface": "decoder"},
            "masks": {"steps": 16},
        },
    }


def submit(nodes: Nodes, file: Path, out: Path) -> None:
    output = finish(start("submit", file, "--address", nodes.url, "--out", out))
    client, job = JobSubmissionClient(nodes.url), re.search(r"masksweep-study-\w+", output)[0]
    wait_for(lambda: client.get_job_status(job).is_terminal(), seconds=600, pause=1)


def main() -> None:
    interfaces = {
        "command line": lambda file, out: finish(start("run", file, "--out", out)),
        "Python": lambda file, out: masksweep.run(file, out, quiet=True),
        "job": lambda file, out: submit(nodes, file, out),
    }
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        for name, run in interfaces.items():
            if name == "job":
                nodes = Nodes(stack.enter_context(private_ray()))
                stack.callback(nodes.cluster.shutdown)
            for times in (1, 10):
                (home := Path(scratch, name, str(times))).mkdir(parents=True)
                for kind, study in study_of(home, times).items():
                    (file := home / "study.yaml").write_text(json.dumps(study))
                    started = time.monotonic()
                    run(file, home / kind)
                    seconds = time.monotonic() - started
                    progress = masksweep.load(home / kind).progress
                    assert progress.state == "finished" and not progress.failures
                    print(
                        (
                            f"{name}, {kind}, {times * ROWS} rows: {seconds:.0f} s for "
                            f"{progress.trained} trials"
                        ),
                        flush=True,
                    )


if __name__ == "__main__":
    main()
