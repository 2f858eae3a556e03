"""`make gpu`: the CUDA tests, the step benchmarks, and as much of a cell of the paper as fits.

It needs no Ray and no network. Its findings go to OUT/gpu.json, and the cell's run folder is
OUT/cell, from which the next call goes on. `--device cpu --small` tries it all in miniature.
"""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
import typer

import masksweep
from masksweep.analysis import paper, verdicts
from masksweep.core.machine import versions
from masksweep.trainables.devices import claim_gpu, describe

CELL = {"name": "cell", "tasks": "anaphora_plural", "models": "bert_small"}
SMALL_CELL = CELL | {
    "models": "bert_tiny",
    "data": {"train": 16, "val": 8, "test": 8},
    "base": {"seeds": 0, "epochs": 1, "lr": 1e-3, "gate": 0},
    "masks": {"lr": 0.01, "init": 0, "penalty": 1e-8, "start": "last", "epochs": 2, "gate": 0},
}
BENCHMARKS = {
    "bert_small": {"batch": 64, "steps": 40},
    "resnet50": {"batch": 64, "steps": 5},
}
SMALL_BENCHMARKS = {"bert_tiny": {"batch": 4, "steps": 1, "epochs": 2}}
TESTS = ["tests/models", "tests/trainables", "tests/masks", "tests/behaviours"]
CLOSING_SECONDS = 15  # kept back, for the cell to stop and for the findings


def call(arguments: list[str], seconds: float) -> tuple[int | None, str]:
    """Python's exit code and output. The code is None if its time ran out."""
    if seconds <= 0:
        return None, ""
    pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([sys.executable, *arguments], start_new_session=True, **pipes) as process:
        try:
            output = process.communicate(timeout=seconds)[0]
            return process.returncode, output
        except (subprocess.TimeoutExpired, KeyboardInterrupt) as stop:
            os.killpg(process.pid, signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                process.wait(CLOSING_SECONDS / 3)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            if isinstance(stop, KeyboardInterrupt):
                raise
            return None, process.communicate()[0]


def run_tests(device: str, small: bool, seconds: float) -> dict[str, Any]:
    chosen = f"{device} and planted" if small else device
    workers = "0" if small else "auto"
    options = ["-q", "-k", chosen, "-n", workers, "--maxprocesses", "6"]
    code, output = call(["-m", "pytest", *TESTS, *options], seconds)
    print(output if code else "", end="")
    return {"exit_code": code, "summary": output.strip().rpartition("\n")[2]}


def run_benchmark(model: str, options: dict[str, Any], seconds: float) -> dict[str, Any]:
    script = (
        "import json; from benchmarks.steps import compare; "
        f"print(json.dumps(compare('mask', {model!r}, **{options!r})))"
    )
    code, output = call(["-c", script], seconds)
    print(output, end="")
    found = json.loads(output.strip().rpartition("\n")[2]) if code == 0 else {}
    return {"exit_code": code, **options, **found}


def run_cell(out: Path, device: str, small: bool, seconds: float) -> dict[str, Any]:
    resources = {"gpus_per_trial": int(device == "cuda"), "checkpoint_seconds": 20}
    study = out / "cell.yaml"
    study.write_text(json.dumps((SMALL_CELL if small else CELL) | {"resources": resources}))
    script = "import sys, masksweep; masksweep.run(*sys.argv[1:], address='none', report=False)"
    code, output = call(["-c", script, str(study), str(out / "cell")], seconds)
    (out / "cell.log").write_text(output)
    if not (out / "cell" / "study.json").exists():
        return {"exit_code": code, "output": output[-2000:]}
    results = masksweep.load(out / "cell")
    answers = verdicts(results)[["subroutine", "verdict", "base_models", "delta_sub", "delta_abl"]]
    published = [
        paper.published_means(CELL["tasks"], CELL["models"], s) for s in answers.subroutine
    ]
    return {
        "exit_code": code,
        "trials": {name: [step.done, step.total] for name, step in results.progress.steps.items()},
        "failures": results.progress.failures,
        "base_accuracy": results.base_models.val_acc.tolist(),
        "answers": json.loads(answers.assign(published=published).to_json(orient="records")),
    }


def main(
    out: Path = Path("runs/gpu"),
    minutes: float = 9,
    device: str = "cuda",
    small: bool = False,
    cell_only: bool = False,
) -> None:
    deadline = time.monotonic() + 60 * minutes - 2 * CLOSING_SECONDS
    try:
        used = claim_gpu() if device == "cuda" else torch.device(device)
    except masksweep.MasksweepError as error:
        sys.exit(f"Error: {error}")
    out.mkdir(parents=True, exist_ok=True)
    file = out / "gpu.json"
    findings = json.loads(file.read_text()) if file.exists() else {}

    def note(name: str, found: Any) -> None:
        findings[name] = found
        file.write_text(json.dumps(findings, indent=2))
        print(f"{name}: {json.dumps(found)}", flush=True)

    def left(most: float = float("inf")) -> float:
        return min(most, deadline - time.monotonic())

    note("machine", describe(used) | versions())
    if not cell_only:
        note("tests", run_tests(device, small, left(180)))
        for model, options in (SMALL_BENCHMARKS if small else BENCHMARKS).items():
            note(model, run_benchmark(model, options | {"device": device}, left(150)))
    note("cell", run_cell(out, device, small, left()))
    print(f"Findings: {file}")
    # Only the cell is expected to run out of time.
    codes = [part.get("exit_code", 0) for name, part in findings.items() if name != "cell"]
    if (
        any(code != 0 for code in codes)
        or findings["cell"]["exit_code"]
        or findings["cell"].get("failures")
    ):
        raise typer.Exit(1)


if __name__ == "__main__":
    typer.run(main)
