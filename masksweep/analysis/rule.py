"""The rule that turns intervals into a verdict, and its thresholds. docs/report.md has it in words.

It knows nothing of where the intervals come from: base models, or one model's examples.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from masksweep.analysis.selection import ROUNDING
from masksweep.analysis.wording import listed, signed

MODULAR = "modular"
SPECIALISED = "specialised, no ablation effect"
REVERSED = "reversed"
NOT_SELECTIVE = "not selective"
TOO_FEW = "too few models to say"
NO_EVIDENCE = "no evidence"
NOT_TESTED = "not tested"

LEVEL = 0.95
SIZEABLE = 0.1  # the least harm that counts
SPARED = 0.5  # the share of its margin over chance that the other subroutine must keep
DAMAGE = "random_damage"


class Interval(NamedTuple):
    mean: float = math.nan
    low: float = math.nan
    high: float = math.nan

    def is_above(self, bound: float) -> bool:
        return self.low > bound + ROUNDING

    def may_be_above(self, bound: float) -> bool:
        return self.mean > bound + ROUNDING

    def reversed(self) -> "Interval":
        return Interval(-self.mean, -self.high, -self.low)


def t_interval(values: Sequence[float], minus: Sequence[float] | None = None) -> Interval:
    """Of a mean, or by Welch of the difference of two. Equal values are their own interval."""
    from scipy.special import stdtrit

    samples = [np.asarray(each, float) for each in (values, minus) if each is not None]
    if not all(map(len, samples)):
        return Interval()
    mean = float(samples[0].mean() - sum(each.mean() for each in samples[1:]))
    if min(map(len, samples)) < 2:
        return Interval(mean)
    variances = [each.var(ddof=1) / len(each) for each in samples]
    if (error := math.sqrt(sum(variances))) < ROUNDING:
        return Interval(mean, mean, mean)
    spread = sum(v**2 / (len(each) - 1) for v, each in zip(variances, samples, strict=True))
    margin = float(stdtrit(error**4 / spread, (1 + LEVEL) / 2)) * error
    return Interval(mean, mean - margin, mean + margin)


@dataclass(frozen=True)
class Evidence:
    """All that the rule reads of one subroutine. In each, modularity predicts a high value."""

    favours: Interval  # the subnetwork, on its own subroutine minus on the other
    selective: Interval  # the ablation's harm to its own subroutine minus that to the other
    harm: Interval  # to its own subroutine alone
    other_keeps: Interval  # the share of its margin over chance
    beyond: dict[str, Interval] = field(default_factory=dict)  # `selective` minus each control's
    failed: tuple[str, ...] = ()  # controls that missed their own gate, and count for nothing
    control_deltas: dict[str, float] = field(default_factory=dict)  # reported, and not judged

    @property
    def dissociates(self) -> bool:
        """Whether the ablation is shown to be selective, fragility aside."""
        margins = [self.selective, self.harm, *(v for k, v in self.beyond.items() if k != DAMAGE)]
        return all(margin.is_above(SIZEABLE) for margin in margins) and self.other_keeps.is_above(
            SPARED
        )


def decide(evidence: Evidence, other_dissociates: bool, more: str) -> tuple[str, str]:
    """A verdict and its reason. `more` is the sentence that says how to narrow an interval."""
    favours, selective, other_keeps = evidence.favours, evidence.selective, evidence.other_keeps
    wrecks_both = evidence.harm.may_be_above(SIZEABLE) and other_keeps.mean <= SPARED
    wrecked = (
        "Removing the subnetwork hurts both subroutines: the other one keeps only "
        f"{max(other_keeps.mean, 0):.0%} of its margin over chance."
    )
    opposite = selective.reversed()
    if (
        opposite.is_above(0)
        and opposite.may_be_above(SIZEABLE)
        and not (wrecks_both and evidence.harm.mean > opposite.mean)
    ):
        return REVERSED, (
            "Removing the subnetwork hurts the other subroutine more than its own, by "
            f"{opposite.mean:.2f}."
        )
    if not favours.may_be_above(SIZEABLE):
        return NO_EVIDENCE, "The subnetwork is not reliably better at its own subroutine."
    if wrecks_both and other_keeps.high <= SPARED:
        return NOT_SELECTIVE, wrecked
    if not favours.is_above(0):
        return TOO_FEW, (
            "On average the subnetwork favours its own subroutine, but the interval of delta_sub "
            f"includes zero. {more}"
        )

    specialised = "The subnetwork is better at its own subroutine than at the other"
    if opposite.may_be_above(SIZEABLE):
        return TOO_FEW, (
            f"{specialised}. On average removing it hurts the other one more, but not reliably. "
            f"{more}"
        )
    if wrecks_both and not selective.may_be_above(SIZEABLE):
        return NOT_SELECTIVE, wrecked
    if not (selective.may_be_above(SIZEABLE) and evidence.harm.may_be_above(SIZEABLE)):
        text = f"{specialised}, but removing it does not hurt that subroutine much more."
        if selective.high > SIZEABLE > selective.mean:
            text += f" An effect as strong as {signed(-selective.high)} is not ruled out."
        return SPECIALISED, text

    # Two opposite effects cannot both come from one subroutine's being the more fragile.
    needed = {k: v for k, v in evidence.beyond.items() if k != DAMAGE or not other_dissociates}
    rivals = [k for k, v in needed.items() if v.mean <= SIZEABLE]
    if rivals == [DAMAGE]:
        return SPECIALISED, (
            f"{specialised}, but random damage of equal harm spares the other subroutine as well, "
            "and the other does not dissociate. This one may only be the more fragile."
        )
    if rivals:
        return SPECIALISED, (
            f"{specialised}, but the ablation effect is hardly stronger than {named(rivals)}, so "
            "it does not show learned structure."
        )
    both = f"{specialised}, and removing it hurts that subroutine more"
    if missing := [name for name, margin in needed.items() if math.isnan(margin.mean)]:
        return TOO_FEW, f"{both}. But there is no result from {named(missing)} to compare with."
    unshown = ["the effect"] * (
        not (selective.is_above(SIZEABLE) and evidence.harm.is_above(SIZEABLE))
    )
    unshown += [
        f"its lead over {named([k])}" for k, v in needed.items() if not v.is_above(SIZEABLE)
    ]
    doubts = [f"{listed(unshown)} may be under {SIZEABLE}"] if unshown else []
    doubts += ["the other subroutine may not be spared"] * (not other_keeps.is_above(SPARED))
    if doubts:
        return TOO_FEW, f"{both} on average. But the intervals are wide: {listed(doubts)}. {more}"
    text = (
        f"{both}, while the other keeps {min(other_keeps.mean, 1):.0%} of its margin over chance."
    )
    if beaten := [name for name, margin in evidence.beyond.items() if margin.is_above(SIZEABLE)]:
        text += f" The ablation effect is stronger than in {named(beaten)}."
    if DAMAGE in evidence.beyond.keys() - beaten:
        text += " Random damage may do the same, but cannot explain that both dissociate."
    return (
        MODULAR,
        text if evidence.beyond or evidence.failed else f"{text} No control was run.",
    )


def named(controls: list[str]) -> str:
    names = listed(control.replace("_", "-") for control in controls)
    return f"the {names} control{'s' if len(controls) > 1 else ''}"


def columns(evidence: Evidence, deltas: bool = False) -> dict[str, float]:
    """Its part of a row of `verdicts`. With `deltas`, those two come from it as well."""
    intervals = {"selective_harm": evidence.selective, "other_keeps": evidence.other_keeps}
    row = {f"{control}_delta_abl": delta for control, delta in evidence.control_deltas.items()}
    if deltas:
        intervals |= {"delta_sub": evidence.favours, "delta_abl": evidence.selective.reversed()}
    for name, interval in intervals.items():
        row |= interval_columns(name, interval)
    return row


def interval_columns(name: str, interval: Sequence[float]) -> dict[str, float]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), interval, strict=True))
