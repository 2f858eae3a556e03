"""Instance norm, a residual sum and ReLU as one step, on channels-last features.

Convolutions are fastest with channels last, where torch's own instance norm is slow. On a CPU this
one works in place on a few images at a time, so that they stay in the processor's cache.
"""

from typing import Any

import torch
from torch import Tensor

from masksweep.models.compiling import compiled, is_compiling

_EPSILON = 1e-5  # as in nn.InstanceNorm2d
_VALUES_IN_CACHE = 2**17


def norm(features: Tensor, residual: Tensor | None = None, relu: bool = True) -> Tensor:
    """It overwrites `features`, which must be a convolution's output that nothing else reads."""
    if is_compiling() and torch.is_grad_enabled():
        return compiled(_by_definition)(features, residual, relu)
    return _Norm.apply(features, residual, relu)


def _by_definition(features: Tensor, residual: Tensor | None, relu: bool) -> Tensor:
    variance, mean = torch.var_mean(features.float(), (2, 3), correction=0, keepdim=True)
    out = (features - mean) * (variance + _EPSILON).rsqrt() + (0 if residual is None else residual)
    return out.relu() if relu else out


def _rows(features: Tensor) -> Tensor:
    """Shape (images, pixels, channels). It is a view of features that are channels-last."""
    return features.permute(0, 2, 3, 1).flatten(1, 2).contiguous()


def _features(rows: Tensor, shape: torch.Size) -> Tensor:
    return rows.unflatten(1, shape[2:]).permute(0, 3, 1, 2)


def _blocks(rows: Tensor) -> list[slice]:
    values = _VALUES_IN_CACHE * torch.get_num_threads()
    step = max(1, values // rows[0].numel()) if rows.is_cpu else len(rows)
    return [slice(first, first + step) for first in range(0, len(rows), step)]


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, residual: Tensor | None, relu: bool) -> Tensor:
        # Detached data, because a convolution's backward pass never needs its own output.
        normed = _rows(features.data)
        added = None if residual is None else _rows(residual)
        out = torch.empty_like(normed) if relu and any(ctx.needs_input_grad) else normed
        scales = normed.new_empty(len(normed), 1, normed.shape[2])
        for block in _blocks(normed):
            x, scale = normed[block], scales[block]
            x.sub_(x.mean(1, keepdim=True))
            torch.mean(x * x, 1, keepdim=True, out=scale).add_(_EPSILON).rsqrt_()
            x.mul_(scale)
            if added is not None:
                torch.add(x, added[block], out=out[block]).relu_()
            elif relu:
                torch.clamp(x, min=0, out=out[block])
        # With no residual, the ReLU passed what is positive in `normed`, which is read anyway.
        ctx.save_for_backward(normed, scales, normed if residual is None else out)
        ctx.relu, ctx.has_residual = relu, residual is not None
        return _features(out, features.shape)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None]:
        normed, scales, out = ctx.saved_tensors
        incoming, result = _rows(gradient), torch.empty_like(normed)
        passed = torch.empty_like(normed) if ctx.has_residual else result
        for block in _blocks(normed):
            g, x = incoming[block], normed[block]
            if ctx.relu:
                g = torch.ops.aten.threshold_backward(g, out[block], 0, grad_input=passed[block])
            along = (g * x).mean(1, keepdim=True)
            torch.sub(g, g.mean(1, keepdim=True), out=result[block])
            result[block].addcmul_(x, along, value=-1).mul_(scales[block])
        for_residual = _features(passed, gradient.shape) if ctx.has_residual else None
        return _features(result, gradient.shape), for_residual, None
