"""Errors that a user can act on. The command line prints them without a traceback."""

import difflib
from collections.abc import Iterable, Mapping
from typing import TypeVar

T = TypeVar("T")


class MasksweepError(Exception):
    """Its message names the key or file, the value and the fix."""


class FatalError(MasksweepError):
    """Every trial would meet it, so it stops the study and is not retried."""


class StoreError(FatalError):
    """The run folder cannot be read or written."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """The sentence that follows "unknown name"."""
    known = list(known)
    nearest = difflib.get_close_matches(name, known, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(known)}."


def look_up(kind: str, name: str, registered: Mapping[str, T]) -> T:
    """What is registered under a name. An unknown name is an error, and never a default."""
    if name not in registered:
        raise MasksweepError(f"Unknown {kind} {name!r}. {suggestion(str(name), registered)}")
    return registered[name]
