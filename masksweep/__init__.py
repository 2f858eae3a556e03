"""Find out whether a neural network solves a task in separable parts."""

import importlib
from typing import TYPE_CHECKING, Any

from masksweep.core.errors import MasksweepError

if TYPE_CHECKING:
    from masksweep.analysis.results import Results, load
    from masksweep.cli.planning import plan
    from masksweep.cli.running import run
    from masksweep.masks.masker import Masker

__version__ = "0.2.0"

# Imported on first use, so that `--help` and reading results stay quick.
_MODULE_OF = {
    "Masker": "masks.masker",
    "Results": "analysis.results",
    "load": "analysis.results",
    "plan": "cli.planning",
    "run": "cli.running",
}

__all__ = ["Masker", "MasksweepError", "Results", "load", "plan", "run"]


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
