"""Rows as one model sees them: tokens or pixels, in splits that share no group."""

import string
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, takewhile
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from masksweep.core.errors import MasksweepError, suggestion
from masksweep.core.identity import derive_seed
from masksweep.core.settings import DataSettings
from masksweep.datasets.behaviours.spec import Row
from masksweep.datasets.own import splitting
from masksweep.datasets.own.items import quote
from masksweep.datasets.own.labels import canonical

SPLITS = ("train", "val", "test")
LEAST_GROUPS = 2  # in each split
_FIRST_UNSPACED_SCRIPT = 0x0E00  # Thai, and after it the scripts of East Asia

Tokens = list[int]


@dataclass(frozen=True)
class Example:
    prompt: Tokens  # or an image's bytes
    counterfactual: Tokens | None = None
    right: list[Tokens] = field(default_factory=list)  # a classifier's is [[its label's number]]
    wrong: list[Tokens] = field(default_factory=list)
    row: int = 0
    group: int = 0
    split: str = "test"
    used: bool = True  # false past the study's count for its split


class Reader:
    """Turns texts into a model's tokens. `blueprint` is the model's."""

    def __init__(self, blueprint: dict[str, Any]) -> None:
        self._blueprint = blueprint
        self._tokenizer = Tokenizer.from_str(blueprint["tokenizer"])
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()

    def prompt(self, text: str) -> Tokens:
        if self._blueprint["objective"] == "classification":
            return self._tokenizer.encode(text.strip()).ids
        return self._blueprint["opening"] + self._plain(text.rstrip(" "))

    def answer(self, prompt: str, answer: str | int) -> Tokens:
        if isinstance(answer, int):
            return [answer]
        stem = prompt.rstrip(" ")
        if not answer[0].isspace() and (stem != prompt or _needs_space(stem, answer)):
            answer = f" {answer}"
        before, alone, joint = self._plain(stem), self._plain(answer), self._plain(stem + answer)
        # Alone, some tokenizers put a space in front. Jointly, the prompt's last token can change.
        reads_right = self._tokenizer.decode(before + alone) == self._tokenizer.decode(joint)
        return alone if reads_right or joint[: len(before)] != before else joint[len(before) :]

    def _plain(self, text: str) -> Tokens:
        return self._tokenizer.encode(text, add_special_tokens=False).ids


def common_start(first: Tokens, second: Tokens) -> int:
    """How many tokens the two begin with alike. The last token of either never counts."""
    pairs = zip(first[:-1], second[:-1], strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _needs_space(prompt: str, answer: str) -> bool:
    last, first = prompt[-1], answer[0]
    if last.isspace() or last in "([{$#@/-'\"" or (last.isdigit() and first.isdigit()):
        return False
    return (first not in string.punctuation or first in "([$") and not (
        first.isalpha() and ord(first) >= _FIRST_UNSPACED_SCRIPT
    )


def examples_of(
    rows: Sequence[Row], blueprint: dict[str, Any], data: DataSettings, pixels: Any
) -> list[Example]:
    """`pixels` gives a picture's bytes as the model takes them."""
    reader = Reader(blueprint) if "tokenizer" in blueprint else None
    _check_spacing([row for row in rows if row.prompt and row.wrong])
    examples = []
    for row in rows:
        if reader and row.prompt is None:
            example = _pair(row, reader)
        else:
            encode = reader.prompt if reader else pixels
            prompt, other = (each and encode(each) for each in (row.prompt, row.counterfactual))  # type: ignore[arg-type]
            example = Example(prompt, other)  # type: ignore[arg-type]
            if reader and row.wrong:
                right, wrong = (
                    [reader.answer(str(row.prompt), a) for a in side]
                    for side in (row.right, row.wrong)
                )
                example = replace(example, right=right, wrong=wrong)
            else:
                example = replace(example, right=[[_label(row, blueprint["config"]["id2label"])]])
        if reader:
            _check(example, row, blueprint)
        examples.append(replace(example, row=row.number))
    return _in_splits(examples, rows, data)


def _check_spacing(rows: Sequence[Row]) -> None:
    """Beside answers with a leading space, one without could be a slip or the end of a word."""
    texts = [(row, a) for row in rows for a in row.right + row.wrong if isinstance(a, str)]
    if spaced := next((answer for _, answer in texts if answer.startswith(" ")), None):
        for row, answer in texts:
            if not answer[0].isspace() and _needs_space(str(row.prompt), answer):
                raise MasksweepError(
                    f"{row.where}: the answer {answer!r} has no leading space, and {spaced!r} has "
                    "one. Write all with it or all without. For the end of a word, use `token_ids`."
                )


def _pair(row: Row, reader: Reader) -> Example:
    """What the two sentences begin with alike has the same probability in both."""
    good, bad = reader.prompt(row.right[0]), reader.prompt(row.wrong[0])
    shared = common_start(good, bad)
    if not shared:
        raise MasksweepError(
            f"{row.where}: the sentences differ in their first token, which has no probability "
            "without a beginning-of-text token. Remove the row, or the model's `bos: false`."
        )
    return Example(good[:shared], None, [good[shared:]], [bad[shared:]])


def _label(row: Row, names: dict[str, str]) -> int:
    label = str(row.right[0]).strip()
    # "yes" is spelled as 1 too, but a label that is written as 1 is the class of that number.
    named = {canonical(v): k for k, v in names.items() if label.isalpha() or not v.isalpha()}
    numbers = {number: number for number in names} | named
    if canonical(label) not in numbers:
        raise MasksweepError(
            f"{row.where}: the model has no label {label!r}. "
            f"{suggestion(label, list(names.values())[:20])}"
        )
    return int(numbers[canonical(label)])


def _check(example: Example, row: Row, blueprint: dict[str, Any]) -> None:
    answers, limit = example.right + example.wrong, blueprint["token_limit"]
    longest = (
        max(len(example.prompt), len(example.counterfactual or ())) + max(map(len, answers)) - 1
    )
    fault = None
    if not (example.prompt and all(answers)):
        fault = "a prompt or an answer has no tokens"
    elif limit and longest > limit:
        fault = f"it has {longest} tokens, and the model takes {limit}"
    elif set(map(tuple, example.right)) & set(map(tuple, example.wrong)):
        fault = f"a right answer ({quote(row.right)}) and a wrong one are the same tokens"
    elif example.prompt == example.counterfactual:
        fault = "the prompt and its counterfactual are the same tokens"
    elif (
        len({str(text).startswith(" ") for text in (row.prompt, row.counterfactual) if text}) > 1
        and example.wrong
    ):
        fault = "only one of the prompt and its counterfactual begins with a space"
    elif max(map(max, answers)) >= blueprint["config"]["vocab_size"] and example.wrong:
        fault = "a token's number lies beyond the model's vocabulary"
    if fault:
        raise MasksweepError(f"{row.where}: {fault}. Mend or remove the row.")


def _in_splits(examples: list[Example], rows: Sequence[Row], data: DataSettings) -> list[Example]:
    """A prompt, its duplicates, its counterfactual and its group stay together."""
    keys = [
        [e.prompt + e.right[0], e.prompt + e.wrong[0]]
        if row.prompt is None
        else [e.prompt, e.counterfactual]
        for e, row in zip(examples, rows, strict=True)
    ]
    names = [[str(derive_seed(repr(key))) for key in own if key] for own in keys]
    ties = [(n, name) for n, own in enumerate(names) for name in own]
    groups = splitting.link(
        len(rows), ties + [(n, f"group {r.group}") for n, r in enumerate(rows) if r.group]
    )
    sizes, first_names = Counter(groups), dict[int, str]()
    for number, name in ties:
        first_names[groups[number]] = min(name, first_names.get(groups[number], name))
    # By content, so that the order of the rows does not matter.
    order = sorted(sizes, key=lambda group: derive_seed(data.seed, first_names[group]))
    wanted = np.array([data.train, data.val, data.test])
    split_of: dict[int, int] = {}
    if rows[0].split is not None:
        given = [row.split or 0 for row in rows]
        if 2 not in given:
            raise MasksweepError(
                f"{rows[0].where.rpartition(', ')[0]}: the column of splits has no `test` rows. "
                "Mark some, or say `split: false` to have the rows dealt anew."
            )
        split_of = dict(
            enumerate(splitting.splits_of_units(groups, given, lambda n: rows[n].where).tolist())
        )
    if not split_of or 1 not in split_of.values():  # validation rows then come from training's
        open_splits, held = [0, 1] if split_of else [0, 1, 2], np.zeros(3)
        for group in [group for group in order if not split_of.get(group)]:
            split_of[group] = min(open_splits, key=lambda split: held[split] / wanted[split])
            held[split_of[group]] += sizes[group]
    counts = Counter(split_of.values())
    for place in (place for place in range(3) if counts[place] < LEAST_GROUPS):
        raise MasksweepError(
            f"{rows[0].where.rpartition(', ')[0]}: the {SPLITS[place]} split gets {counts[place]} "
            f"of the {len(sizes)} groups, and needs {LEAST_GROUPS}. Rows that share a prompt, a "
            "counterfactual or a `group` are one group. Add rows that differ."
        )
    places = {group: n for n, group in enumerate(order)}
    ranked = sorted(
        range(len(rows)), key=lambda n: (places[groups[n]], names[n], examples[n].right)
    )
    # Where a split has more rows than are wanted, its groups take turns, so that all have a say.
    turns = dict(zip(ranked, _counting([groups[n] for n in ranked]), strict=True))
    in_turn = sorted(ranked, key=turns.__getitem__)
    arrivals = dict(zip(in_turn, _counting([split_of[groups[n]] for n in in_turn]), strict=True))
    return [
        replace(
            examples[n],
            group=places[groups[n]],
            split=SPLITS[split_of[groups[n]]],
            used=bool(arrivals[n] < wanted[split_of[groups[n]]]),
        )
        for n in ranked
    ]


def _counting(values: list[int]) -> list[int]:
    """For each value, how often it came before."""
    counters = defaultdict[int, Iterator[int]](count)
    return [next(counters[value]) for value in values]
