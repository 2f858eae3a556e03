"""How numbers and lists read in verdicts, flags, figures and the page."""

import math
from collections.abc import Iterable

from masksweep.analysis.selection import ROUNDING

MINUS = "\N{MINUS SIGN}"
MAX_LISTED = 8


def signed(value: float) -> str:
    """Two decimals, or more where two would hide on which side of zero a value lies."""
    if math.isnan(value):
        return "none"
    value += math.copysign(ROUNDING, value)  # 0.365 reads 0.37, however its terms were rounded
    for decimals in (2, 3, 4):
        if round(value, decimals) != 0:
            return f"{value:+.{decimals}f}".replace("-", MINUS)
    return "0.00"


def number(value: float) -> str:
    """A setting, as short as it can be written."""
    return f"{value:.4g}".replace("e-0", "e-").replace("-", MINUS)


def interval(low: float, high: float) -> str:
    return "no interval" if math.isnan(low) else f"{signed(low)} to {signed(high)}"


def accuracy(value: float) -> str:
    """Rounded down, so that a value under a gate never reads as the gate."""
    return "none" if math.isnan(value) else f"{math.floor((value + ROUNDING) * 1000) / 1000:.3f}"


def p_value(value: float) -> str:
    if math.isnan(value):
        return ""
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Iterable[object], most: int = MAX_LISTED) -> str:
    words = [str(item) for item in items]
    if len(words) > most:
        words[most - 1 :] = [f"{len(words) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def base_models(seeds: Iterable[object]) -> str:
    distinct = list(dict.fromkeys(seeds))
    return f"base model{'' if len(distinct) == 1 else 's'} {listed(distinct)}"


def base_model_count(seeds: list[int]) -> str:
    if len(seeds) > 1 or not seeds[0]:
        return counted(len(seeds), "base model")
    return f"1 base model ({seeds[0]} is its seed; for more, write a list such as [0, 1, 2])"


def duration(seconds: float) -> str:
    unit, length = time_unit(seconds)
    return f"{seconds / length:,.{0 if length == 1 and seconds >= 3 else 1}f} {unit}"


def time_unit(seconds: float) -> tuple[str, int]:
    """The unit in which a time reads best, and its length in seconds."""
    units = [("hours", 3600), ("minutes", 60), ("seconds", 1)]
    return next((unit for unit in units if seconds >= 3 * unit[1]), units[-1])
