"""The most that a trial could gain by dropping the neurons and heads that have closed for good.

python -m benchmarks.closing runs/quickstart

It trains a study's winners again. With hindsight, it counts a matrix's row or column as dropped
from the step after which its soft mask stays negligible, and takes the dropping itself to be free.
"""

import tempfile
from pathlib import Path

import numpy as np
import torch
import typer

import masksweep
from masksweep.core.work import MaskWork
from masksweep.store.node_cache import NodeCache
from masksweep.store.run_folder import RunFolder
from masksweep.trainables.mask import MaskTrainer
from masksweep.trainables.workspace import Workspace, prepare_process

NEGLIGIBLE = 1e-3


def share_of_products(trainer: MaskTrainer) -> float:
    """Those that are left, as a mean over the steps."""
    learner, rng, steps = trainer.learner, np.random.default_rng(0), []
    for _ in range(trainer.work.epochs):
        for batch in trainer.begin_epoch(rng):
            trainer.step(batch, rng)
            soft = learner.split((learner.scores * learner.method.temperature).sigmoid())
            steps.append(
                [[part.flatten(1).amax(axis) for axis in (0, 1)] for part in soft.values()]
            )
        trainer.history.setdefault("loss", []).append(0)
    left = whole = 0.0
    for matrix in zip(*steps, strict=True):
        sides = [torch.stack(side).flip(0).cummax(0).values for side in zip(*matrix, strict=True)]
        columns, rows = ((side > NEGLIGIBLE).sum(1) for side in sides)
        left += (columns * rows).double().mean().item()
        whole += sides[0].shape[1] * sides[1].shape[1]
    return left / whole


def main(out: str, winners: int = 4) -> None:
    prepare_process(torch.get_num_threads())
    folder, ids = RunFolder(out), masksweep.load(out).candidates.query("selected").id[:winners]
    with tempfile.TemporaryDirectory() as scratch:
        workspace = Workspace(folder, NodeCache(Path(scratch), 1))
        works = (MaskWork(**folder.read_record(id).provenance["work"]) for id in ids)
        share = np.mean([share_of_products(MaskTrainer(work, workspace)) for work in works])
    print(
        f"{share:.0%} of the products are left, so they could take {1 / share:.2f} times less time"
    )


if __name__ == "__main__":
    typer.run(main)
