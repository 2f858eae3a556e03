"""Problems that a user has composed: JSON Lines of four texts, or folders of CVR strips."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from masksweep.datasets.catalogue import Input
from masksweep.datasets.own.items import SplitGuard, check_odd_one, identity, quote, text_fault
from masksweep.datasets.own.pictures import ENDINGS, Picture, square, upright_rgb
from masksweep.datasets.own.rows import json_lines
from masksweep.datasets.problems import (
    MASK_TASKS,
    PARTITIONS,
    SETS,
    Dataset,
    Problem,
    ProblemSet,
    known_cells,
)
from masksweep.datasets.task import Item, Split
from masksweep.errors import MasksweepError
from masksweep.identity import fingerprint
from masksweep.study.settings import MAX_PROBLEMS, DataSettings

_SIDE, _BORDER = 128, 4
_FRAME = _SIDE + 2 * _BORDER

Stored = list[str] | Picture


class ReadyMade:
    input: Input

    def __init__(self, folder: Path, subroutines: tuple[str, str]) -> None:
        self.subroutines = subroutines
        self.files: list[Path] = []
        places = _find_sets(folder, subroutines)
        self.input = "image" if places[SETS[0]].is_dir() else "text"
        guard = SplitGuard(self.input == "text", "Remove its problems from one of the two.")
        self._sets: dict[tuple[Dataset, Split], list[Stored]] = {}
        for (dataset, split), place in places.items():
            problems = self._sets[dataset, split] = []
            read = self._strips if self.input == "image" else self._lines
            for where, stored, items in read(place):
                identities = list(map(identity, items))
                check_odd_one(identities, where)
                guard.add(identities, split, where)
                problems.append(stored)
            if not 0 < len(problems) <= MAX_PROBLEMS:
                raise MasksweepError(
                    f"{place} has {len(problems):,} problems. Give 1 to {MAX_PROBLEMS:,}."
                )

        self.lengths = {"/".join(key): len(problems) for key, problems in self._sets.items()}
        self.sizes: dict[str, int] = {}
        # These only cap the sets, and a partition is by default no larger than its split.
        for (dataset, split), problems in self._sets.items():
            for key in [split, f"partition_{split}"] if dataset in PARTITIONS else [split]:
                self.sizes[key] = max(self.sizes.get(key, 0), len(problems))
        self.content = fingerprint(
            [
                fingerprint([p.digest if isinstance(p, Picture) else p for p in problems])
                for problems in self._sets.values()
            ]
        )

    def build(self, data: DataSettings) -> "ReadyMade":
        return self

    def problems(self, recipe: ProblemSet) -> Iterator[Problem]:
        cells, side = known_cells(recipe.dataset), recipe.data.image_size
        for stored in self._sets[recipe.dataset, recipe.split][: len(recipe)]:
            if isinstance(stored, Picture):
                yield Problem([square(Image.fromarray(t), side) for t in _tiles(stored)], cells)
            else:
                yield Problem(list(stored), cells)

    def _lines(self, file: Path) -> Iterator[tuple[str, Stored, Sequence[Item]]]:
        self.files.append(file)
        for number, texts in json_lines(file):
            where = f"{file}, row {number}"
            if not isinstance(texts, list) or len(texts) != 4:
                raise MasksweepError(
                    f"{where}: {quote(texts)} is no problem. Write a list of four texts, the odd "
                    "one last."
                )
            for place, text in enumerate(texts, 1):
                if fault := text_fault(text):
                    raise MasksweepError(f"{where}: item {place} {fault}")
            texts = [text.strip() for text in texts]
            yield where, texts, texts

    def _strips(self, folder: Path) -> Iterator[tuple[str, Stored, Sequence[Item]]]:
        for file in sorted(folder.iterdir()):
            # macOS leaves a hidden "._00001.png" beside each file that it copies.
            if file.name.lower().endswith(ENDINGS) and not file.name.startswith("."):
                self.files.append(file)
                strip = Picture.at(file, str(folder))
                yield str(file), strip, _tiles(strip)


def _find_sets(folder: Path, subroutines: tuple[str, str]) -> dict[tuple[Dataset, Split], Path]:
    names: dict[Dataset, str] = {"base": "base"}
    for mask_task, partition, name in zip(MASK_TASKS, PARTITIONS, subroutines, strict=True):
        names |= {mask_task: f"mask_{name}", partition: f"partition_{name}"}
    places: dict[tuple[Dataset, Split], Path] = {}
    for dataset, split in SETS:
        strips = folder / names[dataset] / split
        lines = strips.with_suffix(".jsonl")
        if not strips.parent.is_dir():
            raise MasksweepError(
                f"There is no folder {strips.parent}. `problems` names a folder, from the study "
                f"file, that holds {', '.join(sorted(names.values()))}."
            )
        if strips.is_dir() == lines.is_file():
            fault = "both {} and {}. Keep one" if lines.is_file() else "no {} and no {}. Add one"
            raise MasksweepError(
                f"{strips.parent} has {fault.format(lines.name, f'folder of strips {split}/')}."
            )
        place = places[dataset, split] = strips if strips.is_dir() else lines
        if place.is_dir() != places[SETS[0]].is_dir():
            raise MasksweepError(
                f"{place} and {places[SETS[0]]} mix texts and images. Give one kind throughout."
            )
    return places


def _tiles(strip: Picture) -> list[np.ndarray]:
    with strip.open() as image:
        if image.size != (4 * _FRAME, _FRAME):
            raise MasksweepError(
                f"{strip.file} is {image.width} x {image.height} px. Give strips of {4 * _FRAME} x "
                f"{_FRAME}: four {_SIDE} px images, each with a {_BORDER} px border."
            )
        pixels = np.asarray(upright_rgb(image))
    inner = slice(_BORDER, -_BORDER)
    return [frame[inner, inner] for frame in np.hsplit(pixels, 4)]
