"""The built-in behaviours. Each draws a prompt, its counterfactual, and right and wrong answers."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Drawn = tuple[str, str, list[str], list[str]]

_NAMES = (
    "Mary John Tom Anna Paul Kate Mark Laura David Sarah James Emma Peter Alice Daniel Rachel "
    "Simon Lucy Adam Helen Eric Jane Frank Susan Henry Linda Jack Karen Kevin Amy Luke Nancy"
).split()
_PLACES = "shop park station office school garden market library beach hospital".split()
_THINGS = "pen book ring drink ball letter gift key ticket sandwich".split()
_MEETINGS = [
    "When {first} and {second} went to the {place}, {giver} gave a {thing} to",
    "After {first} and {second} arrived at the {place}, {giver} handed a {thing} to",
    "While {first} and {second} were at the {place}, {giver} passed a {thing} to",
    "Then {first} and {second} walked to the {place}. {giver} gave a {thing} to",
]
_EVENTS = (
    "war siege reign voyage famine dynasty treaty rebellion expedition dispute truce drought "
    "feud occupation alliance trial project marriage journey conflict epidemic strike friendship "
    "construction"
).split()
_PEOPLE = (
    "teacher farmer doctor pilot singer writer lawyer student driver painter officer dancer "
    "manager soldier player worker"
).split()
_SITES = "car window table door garden building road desk".split()
_PREPOSITIONS = ["near", "behind", "beside", "next to"]
_VERBS = [("is", "are"), ("has", "have"), ("was", "were")]


def _one(options: Sequence[Any], rng: np.random.Generator) -> Any:
    return options[int(rng.integers(len(options)))]


def ioi(rng: np.random.Generator) -> Drawn:
    """Indirect object identification (Wang et al., 2022). A third name replaces the giver."""
    receiver, giver, stranger = rng.choice(_NAMES, 3, replace=False)
    first, second = rng.permutation([receiver, giver])
    template = _one(_MEETINGS, rng)
    words = {"place": _one(_PLACES, rng), "thing": _one(_THINGS, rng)}
    prompt, other = (
        template.format(first=first, second=second, giver=name, **words)
        for name in (giver, stranger)
    )
    return prompt, other, [f" {receiver}"], [f" {giver}"]


def greater_than(rng: np.random.Generator) -> Drawn:
    """A span ends after it starts (Hanna et al., 2023). The counterfactual starts in year 01."""
    event, century, year = _one(_EVENTS, rng), rng.integers(11, 18), rng.integers(2, 99)
    prompt, other = (
        f"The {event} lasted from the year {century}{start:02} to the year {century}"
        for start in (year, 1)
    )
    years = [f"{end:02}" for end in range(100)]
    return prompt, other, years[year + 1 :], years[: year + 1]


def agreement(rng: np.random.Generator) -> Drawn:
    """A verb agrees with its subject across another noun. The counterfactual changes the number."""
    person, is_plural, verb = _one(_PEOPLE, rng), int(rng.integers(2)), _one(_VERBS, rng)
    rest = f"{_one(_PREPOSITIONS, rng)} the {_one(_SITES, rng)}{'s' * int(rng.integers(2))}"
    prompt, other = (f"The {person}{'s' * plural} {rest}" for plural in (is_plural, 1 - is_plural))
    return prompt, other, [f" {verb[is_plural]}"], [f" {verb[1 - is_plural]}"]


GENERATORS: dict[str, Callable[[np.random.Generator], Drawn]] = {
    "ioi": ioi,
    "greater_than": greater_than,
    "agreement": agreement,
}
