"""Compiled kernels. Compiling costs tens of seconds once per worker, so short trials go without."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch

_wanted = ContextVar("compile", default=False)
_works = True


@contextmanager
def compiling(wanted: bool) -> Iterator[None]:
    token = _wanted.set(wanted)
    try:
        yield
    finally:
        _wanted.reset(token)


def is_compiling() -> bool:
    return _works and _wanted.get()


def give_up() -> None:
    """A compiler or a header is missing, so this process goes on without compiled kernels."""
    global _works
    _works = False


@functools.cache
def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Shapes stay symbolic, so that one compilation serves every layer, batch and candidate."""
    return torch.compile(function, dynamic=True)
