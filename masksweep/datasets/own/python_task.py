"""A task that a user has written as a Python class, held to the rules that built-in tasks keep."""

import hashlib
import inspect
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from masksweep.core import user_code
from masksweep.core.errors import MasksweepError
from masksweep.core.identity import fingerprint
from masksweep.core.settings import DataSettings
from masksweep.datasets.catalogue import Input
from masksweep.datasets.own.items import SplitGuard, check_odd_one, identity, quote, text_fault
from masksweep.datasets.own.pictures import square
from masksweep.datasets.problems import SETS, Dataset, Problem, ProblemSet, compose
from masksweep.datasets.task import CELLS, NEITHER, Cell, Item, Split

_TRIAL_PROBLEMS = 25  # of each set, drawn on reading
_DECLARATIONS = {
    "input": 'input = "text" or "image"',
    "subroutines": 'subroutines = ("first name", "second name")',
    "cells": "cells = (BOTH, ONLY_A, ONLY_B), with or without NEITHER",
    "files": 'files = ["words.txt"], with paths from the study file',
    "draw": "def draw(self, cells, split, rng)",
}


class PythonSource:
    input: Input

    def __init__(self, path: str, root: Path) -> None:
        self._path, self._root = path, root
        self._factory = user_code.resolve(path, root)
        data = DataSettings()
        task = self._task(data)
        self.input, self.subroutines = task.input, task.subroutines
        self.files = [*user_code.code_files(path, root), *task.files]
        self.content = fingerprint(
            user_code.code_digest(path, root), [self._digest(file) for file in task.files]
        )
        self.sizes: dict[str, int] = {}
        self._held_out: tuple[DataSettings, SplitGuard] | None = None
        self._try_out(data)

    def build(self, data: DataSettings) -> "PythonSource":
        return self

    def problems(self, recipe: ProblemSet) -> Iterator[Problem]:
        """Each training set is checked against all the held-out ones, also in a resumed run."""
        problems = recipe.drawn_from(self._task(recipe.data))
        if recipe.split != "train":
            return problems
        if self._held_out is None or self._held_out[0] != recipe.data:
            guard = self._new_guard()
            for dataset, split in SETS:
                if split != "train":
                    other = self.problems(replace(recipe, dataset=dataset, split=split))
                    for _ in self._guarded(other, dataset, split, guard):
                        pass
            self._held_out = (recipe.data, guard)
        return self._guarded(problems, recipe.dataset, "train", self._held_out[1])

    def _try_out(self, data: DataSettings) -> None:
        guard, drawn = self._new_guard(), []
        for seed, (dataset, split) in [*enumerate(SETS), (0, SETS[0])]:
            problems = compose(self._task(data), dataset, split, seed, _TRIAL_PROBLEMS)
            checked = self._guarded(problems, dataset, split, guard)
            drawn.append([identity(item) for problem in checked for item in problem.items])
        if drawn[0] != drawn[-1]:
            raise MasksweepError(
                f"{self._path} draws other items from the same seed, so no run could be repeated. "
                "Take every random choice in `draw` from its `rng`."
            )

    def _new_guard(self) -> SplitGuard:
        fix = "Make `draw` keep to its `split`"
        if self.input == "text":
            fix += ", such as by `masksweep.datasets.task.split_of(text.lower(), data.seed)`"
        return SplitGuard(self.input == "text", fix + ".")

    def _guarded(
        self, problems: Iterable[Problem], dataset: Dataset, split: Split, guard: SplitGuard
    ) -> Iterator[Problem]:
        where = f"{self._path}, dataset {dataset}"
        for problem in problems:
            guard.add(list(map(identity, problem.items)), split, where)
            yield problem

    def _task(self, data: DataSettings) -> "_Checked":
        if not callable(self._factory):
            raise MasksweepError(f"{self._path} is {quote(self._factory)}. Name a class.")
        with user_code.blamed(self._path, self._root):
            takes_data = inspect.signature(self._factory).parameters
            task = self._factory(data) if takes_data else self._factory()
            return _Checked(task, self._path, self._root, data.image_size)

    def _digest(self, file: Path) -> str:
        try:
            with file.open("rb") as stream:
                return hashlib.file_digest(stream, "sha256").hexdigest()
        except OSError as error:
            raise MasksweepError(
                f"{self._path}: cannot read {file}: {error.strerror}. Write "
                f"{_DECLARATIONS['files']}."
            ) from None


class _Checked:
    """A user's task, whose declarations and items are checked before use."""

    def __init__(self, task: Any, path: str, root: Path, side: int) -> None:
        self._task, self._path, self._root, self._side = task, path, root, side
        kind, names, cells = (self._declared(key) for key in ("input", "subroutines", "cells"))
        files = self._declared("files") or ()
        self._require("input", kind in ("text", "image"))
        self._require("subroutines", _all_are(names, str) and len(names) == len(set(names)) == 2)
        self._require("cells", _all_are(cells, tuple) and {*cells, NEITHER} == set(CELLS))
        self._require("files", _all_are(files, str | Path))
        self._require("draw", callable(self._declared("draw")))
        self.input: Input = kind
        self.subroutines: tuple[str, str] = (names[0], names[1])
        self.cells = [cell for cell in CELLS if cell in cells]
        self.files: list[Path] = [root / file for file in files]

    def draw(self, cells: Sequence[Cell], split: Split, rng: np.random.Generator) -> list[Item]:
        with user_code.blamed(self._path, self._root):
            drawn = self._task.draw(list(cells), split, rng)
        if not isinstance(drawn, list | tuple) or len(drawn) != len(cells):
            raise MasksweepError(
                f"{self._path}: `draw` returned {quote(drawn)}. Return a list of {len(cells)} "
                "items, one for each cell."
            )
        items = list(map(self._item, drawn))
        check_odd_one(list(map(identity, items)), f"{self._path}, a problem from `draw`")
        return items

    def _item(self, item: Any) -> Item:
        if self.input == "text":
            if fault := text_fault(item):
                raise MasksweepError(f"{self._path}: an item from `draw` {fault}")
            return str(item)
        is_array = isinstance(item, np.ndarray)
        if not (is_array and item.dtype == np.uint8 and item.shape[2:] == (3,) and item.size):
            got = f"an array of {item.dtype} with shape {item.shape}" if is_array else quote(item)
            raise MasksweepError(
                f"{self._path}: `draw` returned {got}. Return each image as a NumPy array of "
                "uint8 with shape (height, width, 3)."
            )
        return square(Image.fromarray(item), self._side)

    def _declared(self, name: str) -> Any:
        return getattr(self._task, name, None)

    def _require(self, name: str, holds: bool) -> None:
        if not holds:
            value = self._declared(name)
            raise MasksweepError(
                f"{self._path}: `{name}` is {'missing' if value is None else quote(value)}. "
                f"Write {_DECLARATIONS[name]}."
            )


def _all_are(values: Any, kind: Any) -> bool:
    return isinstance(values, list | tuple) and all(isinstance(value, kind) for value in values)
