"""Number agreement in English, from templates after Marvin and Linzen (2018).

Every word is one piece in BERT's vocabulary, so pretrained and from-scratch models see the
same tokens.
"""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from masksweep.core.settings import DataSettings
from masksweep.datasets.task import BOTH, ONLY_A, ONLY_B, Cell, Item, Split, split_of

T = TypeVar("T")


def _nouns(words: str) -> list[tuple[str, str]]:
    """(singular, plural), so that a flag for plural indexes it."""
    return [(word, word + "s") for word in words.split()]


def _verbs(phrases: str) -> list[tuple[str, str]]:
    """(agrees with a singular, agrees with a plural). Each phrase begins with its verb."""
    parts = [phrase.partition(" ") for phrase in phrases.split(", ")]
    return [(f"{verb}s{space}{rest}", f"{verb}{space}{rest}") for verb, space, rest in parts]


def _copulas(adjectives: str) -> list[tuple[str, str]]:
    return [(f"is {word}", f"are {word}") for word in adjectives.split()]


PEOPLE = _nouns(
    "nurse lawyer sailor painter doctor student soldier singer driver banker priest actor editor "
    "hunter neighbor engineer"
)
THINGS = _nouns("letter poem map bridge garden recipe engine film")
PEOPLE_DO = _copulas("tired busy clever honest") + _verbs(
    "sing, wait, travel, sleep, speak, win, walk to work, play the piano, "
    "want to learn to swim, write to the council every week"
)
THINGS_DO = _copulas("long famous strange simple useful") + _verbs(
    "exist, remain, seem very old, belong to the town"
)
ATTITUDES = _verbs("trust, know, need, remember, want, see, prefer")
PLACES = ["beside", "opposite", "with", "close to", "far from", "ahead of", "away from"]
DID_TO_SELF = (
    "blamed praised defended introduced taught surprised amused prepared excused protected"
).split()


def _pick(options: Sequence[T], rng: np.random.Generator) -> T:
    return options[int(rng.random() * len(options))]


def _clause_about(rng: np.random.Generator) -> str:
    """As in "the nurses trust": an embedded verb always agrees with its own subject."""
    plural = _pick((0, 1), rng)
    return f"the {_pick(PEOPLE, rng)[plural]} {_pick(ATTITUDES, rng)[plural]}"


class _Agreement:
    # (-A, -B) is left out, because it is grammatical too.
    cells = (BOTH, ONLY_A, ONLY_B)

    def __init__(self, data: DataSettings, number: str) -> None:
        self._seed = data.seed
        self._rule_is_plural = number == "plural"

    def draw(self, cells: Sequence[Cell], split: Split, rng: np.random.Generator) -> list[Item]:
        return [self._draw_within(cell, split, rng) for cell in cells]

    def _draw_within(self, cell: Cell, split: Split, rng: np.random.Generator) -> str:
        first_plural, second_plural = (follows == self._rule_is_plural for follows in cell)
        while True:
            sentence = self._sentence(first_plural, second_plural, rng)
            if split_of(sentence, self._seed) == split:
                return sentence

    def _sentence(self, first_plural: bool, second_plural: bool, rng: np.random.Generator) -> str:
        raise NotImplementedError


class SubjectVerb(_Agreement):
    """A is the subject's number, and B the main verb's."""

    def _sentence(self, first_plural: bool, second_plural: bool, rng: np.random.Generator) -> str:
        subjects, predicates = PEOPLE, PEOPLE_DO
        other = f"the {_pick(_pick(PEOPLE, rng), rng)}"
        construction = rng.random()
        if construction < 0.005:
            between = ""
        elif construction < 0.295:
            between = f"{_pick(PLACES, rng)} {other} "
        elif construction < 0.445:
            between = f"that {_pick(ATTITUDES, rng)[first_plural]} {other} "
        else:
            between = f"{_pick(('that ', ''), rng)}{_clause_about(rng)} "
            subjects, predicates = _pick([(PEOPLE, PEOPLE_DO), (THINGS, THINGS_DO)], rng)
        subject, verb = _pick(subjects, rng)[first_plural], _pick(predicates, rng)[second_plural]
        return f"the {subject} {between}{verb}"


class Anaphora(_Agreement):
    """A is the antecedent's number, and B the reflexive pronoun's."""

    def _sentence(self, first_plural: bool, second_plural: bool, rng: np.random.Generator) -> str:
        between = "" if rng.random() < 0.01 else f"that {_clause_about(rng)} "
        pronoun = "themselves" if second_plural else _pick(("herself", "himself"), rng)
        return (
            f"the {_pick(PEOPLE, rng)[first_plural]} {between}{_pick(DID_TO_SELF, rng)} {pronoun}"
        )
