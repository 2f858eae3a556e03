"""Time loading, selection and the report on simulated studies of ten times the paper's size.

From the repository's root: python -m benchmarks.report_scale [SHAPE]...
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import masksweep
from masksweep.analysis import select_configurations
from masksweep.masks.settings import MaskSettings
from masksweep.store.folder import Folder

PAPER_GRID = MaskSettings().model_dump()
# Each has 27,360 candidates of 90 epochs: tasks, base seeds, and the penalties in the grid.
SHAPES = {"more_tasks": (190, 3, 1), "more_seeds": (19, 30, 1), "wider_grid": (19, 3, 10)}
RESNET_50_TENSORS = 55


def write_study(shape: str, folder: Path) -> None:
    from tests.analysis.simulated import simulate, write_run_folder

    tasks, seeds, penalties = SHAPES[shape]
    results = simulate(
        tasks=[f"task_{number}" for number in range(tasks)],
        seeds=range(seeds),
        masks=PAPER_GRID | {"penalty": [1e-8 * 2**power for power in range(penalties)]},
        tensors=RESNET_50_TENSORS,
    )
    write_run_folder(results, folder)


def measure(shape: str, folder: Path) -> None:
    def clocks() -> tuple[float, float]:
        return time.perf_counter(), time.process_time()

    def since(start: tuple[float, float]) -> str:
        wall, cpu = (now - then for now, then in zip(clocks(), start, strict=True))
        return f"{wall:.2f} s ({cpu:.2f} s of CPU)"

    start = clocks()
    results = masksweep.load(folder)
    select_configurations(results.candidates)
    loading = since(start)

    start = clocks()
    from masksweep.analysis import write_report

    page = Path(write_report(results, Folder(folder)))
    reporting = since(start)
    figures = len(list(folder.glob("figures/*.pdf")))
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    print(
        f"{shape}: {len(results.candidates):,} candidates, {len(results.epochs):,} epochs\n"
        f"  load and select {loading}, report {reporting}, peak {peak / 1e9:.2f} GB\n"
        f"  {figures} figures, page {page.stat().st_size / 1e6:.0f} MB"
    )


def in_fresh_process(step: Callable[[str, Path], None], shape: str, folder: Path) -> None:
    process = multiprocessing.get_context("spawn").Process(target=step, args=(shape, folder))
    process.start()
    process.join()
    if process.exitcode:
        sys.exit(process.exitcode)


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - SHAPES.keys():
        sys.exit(f"Unknown shape {unknown.pop()!r}. Choose from: {', '.join(SHAPES)}.")
    for name in sys.argv[1:] or SHAPES:
        with tempfile.TemporaryDirectory() as directory:
            in_fresh_process(write_study, name, Path(directory))
            in_fresh_process(measure, name, Path(directory))
