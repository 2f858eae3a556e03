"""From a task's behaviours to their rows, and to its entry in a study."""

from pathlib import Path
from typing import Any

import numpy as np

from masksweep.core.errors import MasksweepError
from masksweep.core.identity import derive_seed, fingerprint
from masksweep.core.settings import DataSettings, is_relative
from masksweep.datasets.behaviours.generators import GENERATORS
from masksweep.datasets.behaviours.spec import COLUMN_KEYS, Behaviour, Row
from masksweep.datasets.catalogue import TaskEntry
from masksweep.datasets.own.items import quote, text_fault
from masksweep.datasets.own.labels import Column
from masksweep.datasets.own.pictures import ENDINGS, Picture
from masksweep.datasets.own.rows import read_rows
from masksweep.datasets.own.splitting import given_splits

VERSION = 2  # raise it when the same file or generator gives other examples
MAX_BEHAVIOURS = 12
SIZES = {"train": 200, "val": 100, "test": 150}  # the most examples of each split that are used


def describe(behaviours: dict[str, Behaviour], root: Path) -> TaskEntry:
    contents, kinds = {}, set()
    for name, behaviour in behaviours.items():
        rows = [] if behaviour.builtin else read(behaviour, root)
        contents[name] = content_of(behaviour, rows)
        kinds.add(
            (
                "image" if rows and isinstance(rows[0].prompt, Picture) else "text",
                bool(behaviour.label),
            )
        )
    if len(kinds) > 1:
        raise MasksweepError(
            "the behaviours of a task must suit one model: all prompts and sentence pairs, all "
            "labelled texts, or all labelled images. Give each kind a task of its own."
        )
    [(kind, classifies)] = kinds
    return TaskEntry(
        "image" if kind == "image" else "text",
        tuple(behaviours),
        "behaviours",
        {
            "behaviours": {name: b.model_dump(exclude_none=True) for name, b in behaviours.items()},
            "contents": contents,
            "root": str(root.resolve()) if any(b.file for b in behaviours.values()) else "",
        },
        {"data": SIZES},
        objective="classification" if classifies else "next_token",
        content=fingerprint(sorted(contents.values())),
    )


def content_of(behaviour: Behaviour, rows: list[Row]) -> str:
    plain = [
        [each.digest if isinstance(each, Picture) else each for each in row[2:]] for row in rows
    ]
    return fingerprint(VERSION, behaviour.builtin, behaviour.scored_by, behaviour.token_ids, plain)


def rows_of(entry: TaskEntry, name: str, data: DataSettings) -> list[Row]:
    behaviour = Behaviour(**entry.arguments["behaviours"][name])
    if behaviour.builtin:
        rng = np.random.default_rng(derive_seed(behaviour.builtin, data.seed))
        drawn = (
            GENERATORS[behaviour.builtin](rng) for _ in range(data.train + data.val + data.test)
        )
        return [Row(n, f"{behaviour.builtin}, example {n}", *each) for n, each in enumerate(drawn)]
    rows = read(behaviour, Path(entry.arguments["root"]))
    if content_of(behaviour, rows) != entry.arguments["contents"][name]:
        raise MasksweepError(
            f"{behaviour.file} has changed since the study was read. Run it again."
        )
    return rows


def files_of(behaviour: Behaviour, root: Path) -> list[Path]:
    """Those that a job must bring."""
    if not (behaviour.file and is_relative(behaviour.file)):
        return []
    inputs = (each for row in read(behaviour, root) for each in (row.prompt, row.counterfactual))
    return [root / behaviour.file, *sorted({p.file for p in inputs if isinstance(p, Picture)})]


def read(behaviour: Behaviour, root: Path) -> list[Row]:
    file = root / Path(behaviour.file or "").expanduser()
    names = {key: column for key in COLUMN_KEYS if (column := getattr(behaviour, key))}
    numbers, values = zip(
        *read_rows(file, list(names.values()), behaviour.split is None), strict=True
    )
    cells = dict(zip(names, zip(*values, strict=True), strict=True))
    places, absent = [f"{file}, row {number}" for number in numbers], [None] * len(numbers)

    def labels(key: str) -> list[Any]:
        return Column(file, names[key], numbers, cells[key]).values if key in names else absent

    def inputs(key: str) -> list[Any]:
        texts = [
            _text(v, where, names[key])
            for v, where in zip(cells.get(key, ()), places, strict=False)
        ]
        if behaviour.label and 2 * sum(t.strip().lower().endswith(ENDINGS) for t in texts) > len(
            texts
        ):
            paths = (file.parent / text.strip().replace("\\", "/") for text in texts)
            return list(map(Picture.at, paths, places))
        return texts or absent

    def answers(key: str) -> list[list[Any]]:
        return [
            _answers(v, where, names[key], bool(behaviour.token_ids))
            for v, where in zip(cells[key], places, strict=True)
        ]

    own: tuple[list[Any], ...]
    if behaviour.label:
        own = (
            inputs("input"),
            inputs("counterfactual"),
            [[v] for v in Column(file, names["label"], numbers, cells["label"]).texts],
            [[] for _ in places],
        )
    elif behaviour.good:
        own = absent, absent, *([[text.strip()] for text in inputs(key)] for key in ("good", "bad"))
    else:
        own = inputs("prompt"), inputs("counterfactual"), answers("answer"), answers("wrong_answer")
    splits = given_splits(labels("split"), places.__getitem__) if behaviour.split else absent
    return [
        Row(n, *row)
        for n, row in enumerate(zip(places, *own, labels("group"), splits, strict=True))
    ]


def _text(value: Any, where: str, column: str) -> str:
    if fault := text_fault(value):
        raise MasksweepError(f"{where}: {column!r} {fault}")
    return value


def _answers(value: Any, where: str, column: str, are_numbers: bool) -> list[Any]:
    values = value if isinstance(value, list) else [value]
    is_written_list = isinstance(value, str) and len(value) > 2 and value[0] + value[-1] == "[]"
    if not values or is_written_list:
        raise MasksweepError(
            f"{where}: {column!r} is {quote(value)}. Give one answer, or in JSON Lines or Parquet "
            "a list of some."
        )
    if not are_numbers:
        if any(isinstance(each, int) for each in values):
            raise MasksweepError(
                f"{where}: {column!r} holds a number. Write it in quotes, or say `token_ids: true` "
                "if it is a token's number."
            )
        return [_text(each, where, column).rstrip(" ") for each in values]
    for each in (each for each in values if not str(each).strip().isdecimal()):
        raise MasksweepError(f"{where}: {column!r} is {quote(each)}, which is no token's number.")
    return list(map(int, values))
