"""Problems that a user has composed: JSON Lines of four texts, or folders of CVR strips."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from masksweep.core.errors import MasksweepError
from masksweep.core.identity import fingerprint
from masksweep.core.settings import MAX_PROBLEMS, DataSettings
from masksweep.datasets.catalogue import Input
from masksweep.datasets.own.items import SplitGuard, check_odd_one, identity, quote, text_fault
from masksweep.datasets.own.pictures import ENDINGS, Look, Picture, square, upright_rgb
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
from masksweep.datasets.task import Split

_SIDE, _BORDER = 128, 4
_FRAME = _SIDE + 2 * _BORDER

# Decoding a strip takes far longer than checking its file, and every `plan` reads the task.
_STRIPS_COMPARED_ON_READING = 100  # of each set


class Line(NamedTuple):
    where: str
    texts: list[str]


class ReadyMade:
    input: Input

    def __init__(self, folder: Path, subroutines: tuple[str, str]) -> None:
        self.subroutines = subroutines
        places = _find_sets(folder, subroutines)
        self.input = "image" if places[SETS[0]].is_dir() else "text"
        self.files: list[Path] = []
        self._sets: dict[tuple[Dataset, Split], list[Line | Picture]] = {}
        for key, place in places.items():
            self.files += (files := _strip_files(place) if place.is_dir() else [place])
            problems = self._sets[key] = [
                *(map(_strip, files) if place.is_dir() else _lines(place))
            ]
            if not 0 < len(problems) <= MAX_PROBLEMS:
                raise MasksweepError(
                    f"{place} has {len(problems):,} problems. Give 1 to {MAX_PROBLEMS:,}."
                )
        self._all_compared = False
        self._compare(_STRIPS_COMPARED_ON_READING if self.input == "image" else MAX_PROBLEMS)

        self.lengths = {"/".join(key): len(problems) for key, problems in self._sets.items()}
        self.sizes: dict[str, int] = {}
        # These only cap the sets, and a partition is by default no larger than its split.
        for (dataset, split), problems in self._sets.items():
            for name in [split, f"partition_{split}"] if dataset in PARTITIONS else [split]:
                self.sizes[name] = max(self.sizes.get(name, 0), len(problems))
        self.content = fingerprint(
            [
                fingerprint([p.digest if isinstance(p, Picture) else p.texts for p in problems])
                for problems in self._sets.values()
            ]
        )

    def build(self, data: DataSettings) -> "ReadyMade":
        return self

    def problems(self, recipe: ProblemSet) -> Iterator[Problem]:
        if recipe.split == "train" and not self._all_compared:
            self._compare(MAX_PROBLEMS)
        cells, side = known_cells(recipe.dataset), recipe.data.image_size
        for stored in self._sets[recipe.dataset, recipe.split][: len(recipe)]:
            if isinstance(stored, Picture):
                yield Problem([square(Image.fromarray(t), side) for t in _tiles(stored)], cells)
            else:
                yield Problem(list(stored.texts), cells)

    def _compare(self, count: int) -> None:
        """Refuse items that cross splits, among the first `count` problems of each set."""
        guard = SplitGuard(self.input == "text", "Remove its problems from one of the two.")
        for (_, split), problems in self._sets.items():
            for stored in problems[:count]:
                items = _tiles(stored) if isinstance(stored, Picture) else stored.texts
                identities = [identity(item) for item in items]
                check_odd_one(identities, stored.where)
                guard.add(identities, split, stored.where)
        self._all_compared = count >= max(map(len, self._sets.values()))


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


def _lines(file: Path) -> Iterator[Line]:
    for number, texts in json_lines(file):
        where = f"{file}, row {number}"
        if not isinstance(texts, list) or len(texts) != 4:
            raise MasksweepError(
                f"{where}: {quote(texts)} is no problem. Write a list of four texts, the odd one "
                "last."
            )
        for place, text in enumerate(texts, 1):
            if fault := text_fault(text):
                raise MasksweepError(f"{where}: item {place} {fault}")
        yield Line(where, [text.strip() for text in texts])


def _strip_files(folder: Path) -> list[Path]:
    # macOS leaves a hidden "._00001.png" beside each file that it copies.
    files = (file for file in folder.iterdir() if not file.name.startswith("."))
    return sorted(file for file in files if file.name.lower().endswith(ENDINGS))


def _strip(file: Path) -> Picture:
    strip = Picture.at(file, str(file.parent))._replace(where=str(file))
    if strip.size != (4 * _FRAME, _FRAME):
        raise MasksweepError(
            f"{file} is {strip.size[0]} x {strip.size[1]} px. Give strips of {4 * _FRAME} x "
            f"{_FRAME}: four {_SIDE} px images, each with a {_BORDER} px border."
        )
    return strip


def _tiles(strip: Picture) -> list[np.ndarray]:
    with strip.open() as image:
        pixels = np.asarray(upright_rgb(image, Look.of([strip])))
    inner = slice(_BORDER, -_BORDER)
    return [frame[inner, inner] for frame in np.hsplit(pixels, 4)]
