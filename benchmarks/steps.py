"""Seconds per step: masksweep beside NeuroSurgeon, and beside a plain PyTorch loop.

pip install -e '.[dev,benchmarks]'
python -m benchmarks.steps mask bert_small [--device cuda]
python -m benchmarks.steps mask huggingface:roberta      # or torchvision:resnet50 --plain
python -m benchmarks.steps base resnet50 --batch 8 --image-size 96

Contenders run in turn, on the same weights, batches and threads, with
denormals flushed. A short schedule takes the temperature all the way to 200. Its first epoch warms
up and is not timed. Nothing here needs Ray.
"""

import importlib.util
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
import typer

from benchmarks import peers, stock_models
from masksweep.store.records import History
from masksweep.trainables.workspace import prepare_process
from tests.studies import Bench

REAL_EPOCHS = 90  # what a trial's set-up, with its prefix cache, is spread over
STARTS = ["all", "last_two", "last"]
STEPS = {"mask": "search", "base": "base", "simclr": "pretrain", "evaluation": "base"}


def ours(bench: Bench, work: Any, job: str) -> History:
    prepare_process(torch.get_num_threads())
    if job == "mask":
        bench.workspace.network(work.weights, None)
    started = time.perf_counter()
    # As a trial of the real length would: compiled on a GPU, and not on a CPU.
    trial = bench.trial(work, compile=bench.workspace.device.type == "cuda")
    set_up = time.perf_counter() - started if job == "mask" else 0
    if job == "evaluation":
        return peers.timed(work.epochs, lambda _: trial.trainer.train.embed_all({}))
    history = trial.run().history
    return history | {"train_seconds": np.add(history["train_seconds"], set_up / REAL_EPOCHS)}


def contend(
    contender: Callable[..., History] | None, study: dict, path: Path, job: str, device: str
) -> tuple[dict[str, History], float]:
    """Each start's history, and the peak memory in GB. With no contender, it only prepares."""
    torch.set_flush_denormal(True)
    bench = Bench(study, path, cache_gb=8, device=device)
    bench.work(STEPS[job])  # so that the plan reaches that step
    requests = [request for request in bench.plan.requests if request.step == STEPS[job]]
    works: dict[str, Any] = {}
    for request in requests:  # a model with one stage has one start
        works.setdefault(request.labels.get("mask_start", job), request.work)
    histories, peak = {}, 0
    for start, work in works.items() if contender else ():
        if device == "cuda":
            torch.cuda.reset_peak_memory_stats()
        histories[start] = contender(bench, work, job)
        on_host = 1e3 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        peak = max(peak, torch.cuda.max_memory_allocated() if device == "cuda" else on_host)
    return histories, peak / 1e9


def compare(
    job: Literal["mask", "base", "simclr", "evaluation"],
    model: str,
    device: str = "cpu",
    batch: int | None = None,
    image_size: int = 128,
    epochs: int = 4,
    steps: int = 2,
    precision: str = "float32",
    plain: bool = False,
) -> dict[str, dict[str, Any]]:
    """Print and return each contender's seconds per step. `steps` are those of an epoch."""
    scratch = tempfile.TemporaryDirectory()
    keys, is_text = stock_models.entry(model, Path(scratch.name, "model"), image_size)
    batch = batch or (64 if is_text else 16)
    schedule = {"batch_size": batch, "epochs": epochs}
    study = {
        "tasks": "subject_verb_singular" if is_text else "inside_contact",
        "models": f"{model}_simclr" if job == "simclr" else keys,
        "precision": precision,
        "data": {"train": batch * steps, "val": 1, "test": 1, "image_size": image_size},
        "pretrain": schedule,
        "base": {"seeds": 0, "gate": 0, **schedule, **({"epochs": 0} if job == "mask" else {})},
        "masks": {"lr": 0.01, "init": 0.05, "penalty": 1e-8, "start": STARTS, **schedule},
    }
    contenders: dict[str, Callable[..., History]] = {"masksweep": ours}
    if job != "mask" or plain or model == "vit" or not importlib.util.find_spec("NeuroSurgeon"):
        contenders["plain PyTorch"] = peers.plain_mask if job == "mask" else peers.plain
    else:  # it cannot mask the packed weights of torch's attention
        contenders["NeuroSurgeon"] = peers.neurosurgeon
        if is_text and device == "cuda":
            contenders["NeuroSurgeon, padded to 50"] = partial(peers.neurosurgeon, padded_to=50)
    steps *= 6 if job == "simclr" else 1  # it takes two images a problem, from three tasks
    print(
        f"{job}, {model}, batch {batch}, {precision}, {device}, {torch.get_num_threads()} threads"
    )
    rows: dict[str, dict[str, Any]] = {}
    # On a CPU, a process's peak memory and its allocator's settings cannot be reset.
    spawn = multiprocessing.get_context("spawn")
    pool = (
        ThreadPoolExecutor(1)
        if device == "cuda"
        else ProcessPoolExecutor(1, spawn, max_tasks_per_child=1)
    )
    with scratch, pool:
        arguments, first = (study, Path(scratch.name), job, device), None
        pool.submit(contend, None, *arguments).result()
        for name, contender in contenders.items():
            histories, peak = pool.submit(contend, contender, *arguments).result()
            seconds = {s: np.median(h["train_seconds"][1:]) / steps for s, h in histories.items()}
            total, losses = sum(seconds.values()), [h["loss"] for h in histories.values()]
            first = first or (total, losses)
            gap = np.abs(np.subtract(losses, first[1])).max()
            rows[name] = {
                "seconds": seconds,
                "ratio": total / first[0],
                "peak_gb": peak,
                "loss_gap": gap,
            }
            print(
                f"  {name:27}", *(f"{start} {1000 * s:,.1f} ms," for start, s in seconds.items()),
                f"ratio {total / first[0]:.2f}, peak {peak:.2f} GB, losses within {gap:.0e}",
                flush=True,
            )  # fmt: skip
    return rows


if __name__ == "__main__":
    typer.run(compare)
