"""Show a task's problems, and check its partitions for shortcuts."""

from itertools import islice
from pathlib import Path
from typing import get_args

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from masksweep.core.errors import MasksweepError, suggestion
from masksweep.core.settings import DataSettings
from masksweep.datasets.behaviours.reading import rows_of
from masksweep.datasets.catalogue import TASKS, TaskEntry
from masksweep.datasets.own.table import TableTask
from masksweep.datasets.problems import PARTITIONS, Dataset, Problem, ProblemSet
from masksweep.datasets.shortcuts import LIMIT, CueAccuracy, check_shortcuts
from masksweep.datasets.task import Cell, Split
from masksweep.objectives.odd_one_out import CHANCE

SAMPLES_PER_DATASET = 3
_MIN_TILE = 128
_MARGIN = 4
_BETWEEN_PROBLEMS = 24
_LINE = 24

Samples = dict[str, list[Problem]]


def preview(task: str, data: DataSettings, out: Path | None, own: TaskEntry | None = None) -> None:
    """Save a sheet of images as `out` or `<task>.png`, or print sentences, then the check."""
    if own is None and task not in TASKS:
        raise MasksweepError(f"Unknown task {task!r}. {suggestion(task, TASKS)}")
    entry = own or TASKS[task]
    if entry.input != "image" and out is not None:
        raise MasksweepError(f"{task} has no images to save as {out}. Leave the file out.")
    titles = _titles(entry.subroutines)
    samples = {
        title: list(
            islice(ProblemSet(task, data, dataset, "test", own).generate(), SAMPLES_PER_DATASET)
        )
        for dataset, title in titles.items()
    }
    if entry.input != "image":
        _print_sentences(samples, entry.subroutines)
    else:
        _save(_sheet(samples, entry.subroutines, data.image_size), out or Path(f"{task}.png"))
    if own and isinstance(table := own.build(data), TableTask):
        _print_splits(table, entry.subroutines)

    print(f"\nHow often one number picks the odd one. Chance is {CHANCE:.0%}.")
    for dataset in PARTITIONS:
        problems = ProblemSet(task, data, dataset, "test", own)
        print(f"\n{titles[dataset]}, {len(problems):,} test problems")
        _print_check(check_shortcuts(problems.generate()))


def preview_behaviours(entry: TaskEntry, data: DataSettings) -> None:
    for name in entry.subroutines:
        rows = rows_of(entry, name, data)
        print(f"{name}: {len(rows):,} examples")
        for row in rows[:SAMPLES_PER_DATASET]:
            parts = {
                "prompt": row.prompt,
                "counterfactual": row.counterfactual,
                "right": row.right[:4],
                "wrong": row.wrong[:4],
            }
            print(
                *(f"  {key:15}{getattr(v, 'file', v)!r}" for key, v in parts.items() if v),
                "",
                sep="\n",
            )


def _titles(subroutines: tuple[str, ...]) -> dict[Dataset, str]:
    titles = [
        "Base task",
        *(f"Mask task for {name}" for name in subroutines),
        *(f"Partition that needs {name}" for name in subroutines),
    ]
    return dict(zip(get_args(Dataset), titles, strict=True))


def _label(cell: Cell, subroutines: tuple[str, ...]) -> str:
    signs = ({True: "+", False: "-", None: "?"}[follows] for follows in cell)
    return " ".join(sign + name for sign, name in zip(signs, subroutines, strict=True))


def _print_sentences(samples: Samples, subroutines: tuple[str, ...]) -> None:
    print("The odd one of each problem is last.")
    for title, problems in samples.items():
        print(f"\n{title}")
        for problem in problems:
            print()
            for sentence, cell in zip(problem.items, problem.cells, strict=True):
                print(f"  {_label(cell, subroutines)}  {sentence}")


def _print_splits(table: TableTask, subroutines: tuple[str, ...]) -> None:
    print("\nDistinct items")
    width, splits = len(_label(table.cells[0], subroutines)), get_args(Split)
    print(" " * (width + 2) + "".join(f"{split:>10}" for split in splits))
    for cell in table.cells:
        counts = "".join(f"{len(table.pools[split, cell]):10,}" for split in splits)
        print(f"  {_label(cell, subroutines)}{counts}")


def _print_check(check: dict[str, CueAccuracy]) -> None:
    width = max(map(len, check))
    print(" " * (width + 2) + "".join(f"{rule:>10}" for rule in CueAccuracy._fields))
    for cue, accuracies in check.items():
        verdict = f"  shortcut: over {LIMIT:.0%}" if max(accuracies) > LIMIT else ""
        print(f"  {cue:{width}}" + "".join(f"{value:10.1%}" for value in accuracies) + verdict)


def _sheet(samples: Samples, subroutines: tuple[str, ...], image_size: int) -> Image.Image:
    # A whole zoom keeps every pixel of an outline.
    tile = image_size * -(-_MIN_TILE // image_size)
    item_width = tile + 2 * _MARGIN
    problem_width = 4 * item_width + _BETWEEN_PROBLEMS
    band_height = tile + 2 * (_LINE + _MARGIN)
    size = (SAMPLES_PER_DATASET * problem_width, len(samples) * band_height)
    sheet = Image.new("RGB", size, "gainsboro")
    pen = ImageDraw.Draw(sheet)
    title_font, label_font = ImageFont.load_default(16), ImageFont.load_default(13)
    for row, (title, problems) in enumerate(samples.items()):
        top = row * band_height + _LINE + _MARGIN
        heading = f"{title} (the odd one is framed)"
        pen.text((_BETWEEN_PROBLEMS // 2, top - _LINE), heading, "black", title_font)
        for column, problem in enumerate(problems):
            for place, (item, cell) in enumerate(zip(problem.items, problem.cells, strict=True)):
                left = _BETWEEN_PROBLEMS // 2 + column * problem_width + place * item_width
                if place == len(problem.items) - 1:
                    pen.rectangle((left - 3, top - 3, left + tile + 2, top + tile + 2), "crimson")
                image = Image.fromarray(np.asarray(item))
                sheet.paste(image.resize((tile, tile), Image.Resampling.NEAREST), (left, top))
                label = _label(cell, subroutines)
                pen.text((left, top + tile + _MARGIN), label, "black", label_font)
    return sheet


def _save(sheet: Image.Image, path: Path) -> None:
    if path.suffix.lower() != ".png":
        raise MasksweepError(f"The sheet is a PNG image, so {path} should end in .png.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        sheet.save(path)
    except OSError as error:
        raise MasksweepError(f"Cannot write {path}: {error}. Choose another file.") from error
    print(f"Saved sample problems as {path}")
