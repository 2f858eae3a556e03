"""The mask methods by name. Importing this loads no torch."""

import pkgutil
from dataclasses import dataclass, field
from typing import Any

from masksweep.core.errors import look_up


@dataclass(frozen=True)
class MethodEntry:
    code: str  # a `Method` if it is learned, and else a function of a weight, its units and `keep`
    is_learned: bool = True
    defaults: dict[str, Any] = field(default_factory=dict)
    steered: dict[str, Any] = field(default_factory=dict)  # its defaults where `keep` steers it
    ignores: tuple[str, ...] = ()  # settings that have no effect with it
    prunable: bool = False  # whether the pruning rule has been measured on its curves


METHODS = {
    "continuous_sparsification": MethodEntry(
        "continuous_sparsification:ContinuousSparsification",
        steered={"final_temperature": 50, "lr": [0.015], "init": [0.05]},
        prunable=True,
    ),
    "hard_concrete": MethodEntry(
        "hard_concrete:HardConcrete",
        defaults={"lr": [0.1, 0.03], "init": [3, 1]},  # log odds need larger steps
        steered={"lr": [0.5], "init": [1]},
        ignores=("final_temperature", "early_pruning"),
    ),
    "magnitude": MethodEntry(
        "magnitude:magnitude_mask",
        is_learned=False,
        defaults={"repeats": 1},
        ignores=("epochs", "batch_size", "final_temperature", "early_pruning"),
    ),
}


def code_of(method: str) -> Any:
    return pkgutil.resolve_name(f"{__name__}.{look_up('method', method, METHODS).code}")
