"""Find out whether a neural network solves a task in separable parts."""

import importlib
from typing import TYPE_CHECKING, Any

from masksweep.core.errors import MasksweepError

if TYPE_CHECKING:
    from masksweep.cli.running import run
    from masksweep.masks.masker import Masker
    from masksweep.results import Results, load

# Imported on first use, so that `--help` and reading results stay quick.
_MODULE_OF = {
    "Masker": "masks.masker",
    "Results": "results",
    "load": "results",
    "run": "cli.running",
}

__all__ = ["Masker", "MasksweepError", "Results", "load", "run"]


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
