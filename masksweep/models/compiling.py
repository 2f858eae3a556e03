"""Compiled kernels. Compiling costs tens of seconds once per worker, so short trials go without."""

import functools
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch

_wanted = ContextVar("compile", default=False)


@contextmanager
def compiling(wanted: bool) -> Iterator[None]:
    token = _wanted.set(wanted and shutil.which("c++") is not None)
    try:
        yield
    finally:
        _wanted.reset(token)


def is_compiling() -> bool:
    return _wanted.get()


@functools.cache
def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Shapes stay symbolic, so that one compilation serves every layer, batch and candidate."""
    return torch.compile(function, dynamic=True)
