"""Linear layers by way of oneDNN, on the processors where torch's own choice is slow.

torch multiplies float32 matrices with MKL, which leaves AVX-512 unused on AMD. oneDNN, which torch
ships for its convolutions, uses it, and is twice as fast there.
"""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_LEAST_MULTIPLICATIONS = 2**22  # below this, setting the product up costs more than it saves


@functools.cache
def prefers_onednn() -> bool:
    processor = Path("/proc/cpuinfo")
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return has_avx512 and processor.exists() and "AuthenticAMD" in processor.read_text()


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As `functional.linear`."""
    is_float32 = input.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    is_large = input.ndim > 1 and input.numel() * len(weight) >= _LEAST_MULTIPLICATIONS
    if input.is_cpu and is_float32 and is_large and prefers_onednn():
        rows = input.flatten(0, -2)
        output = _Linear.apply(rounded(rows), weight, bias)
        if len(output) > len(rows):
            output = output[: len(rows)]
        return output.unflatten(0, input.shape[:-1])
    return functional.linear(input, weight, bias)


def rows_short(count: int) -> int:
    """How many more make a round number, because oneDNN builds a kernel for each shape it sees."""
    return -count % 16 if prefers_onednn() else 0


def rounded(rows: Tensor) -> Tensor:
    more = rows_short(len(rows))
    return torch.cat([rows, rows.new_zeros(more, *rows.shape[1:])]) if more else rows


def fast_linear() -> AbstractContextManager:
    """While it is entered, stock modules call `linear`."""
    return _Redirect() if prefers_onednn() else nullcontext()


class _Redirect(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is torch.addmm and not kwargs and args[0].shape == args[2].shape[1:]:  # as in GPT-2
            return linear(args[1], args[2].T, args[0])
        return (linear if func is functional.linear else func)(*args, **(kwargs or {}))


def _product(rows: Tensor, columns: Tensor, bias: Tensor | None = None) -> Tensor:
    """rows @ columns.T + bias"""
    if not columns.T.is_contiguous():  # with gaps in memory, oneDNN is a hundred times slower
        columns = columns.contiguous()
    return torch.ops.mkldnn._linear_pointwise(rows, columns, bias, "none", [], "")


def _summed_outer(left: Tensor, right: Tensor) -> Tensor:
    """left.T @ right. oneDNN copies a transposed first factor, so that is the narrower one."""
    if left.shape[1] > right.shape[1]:
        return _product(right.T, left.T).T
    return _product(left.T, right.T)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(rows := rows.contiguous(), weight)
        return _product(rows, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = ctx.saved_tensors
        for_rows, for_weight, for_bias = ctx.needs_input_grad
        return (
            _product(gradient, weight.T) if for_rows else None,
            _summed_outer(gradient, rows) if for_weight else None,
            gradient.sum(0) if for_bias else None,
        )
