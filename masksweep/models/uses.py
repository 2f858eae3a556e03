"""Watching which tensors a forward pass computes with."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves


class Uses(TorchFunctionMode):
    """Tells of each tensor that is computed with."""

    def __init__(self, tell: Callable[[Tensor], None]) -> None:
        super().__init__()
        self._tell = tell

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor | tuple) and not isinstance(result, torch.Size):
            for leaf in tree_leaves((args, kwargs)):
                self._tell(leaf)
        return result
