import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from masksweep.models import convolution
from tests.models.contract import assert_close


def with_gradients(output, tensors):
    return output, *torch.autograd.grad(output.sin().sum(), tensors)


@given(
    shape=st.tuples(st.integers(1, 3), st.integers(1, 5), st.integers(1, 13), st.integers(1, 13)),
    outputs=st.integers(1, 5),
)
def test_winograds_method_is_a_convolution_at_any_size(shape, outputs):
    torch.manual_seed(0)
    sizes = shape, (outputs, shape[1], 3, 3)
    inputs = [torch.randn(size, dtype=torch.float64, requires_grad=True) for size in sizes]
    torch.testing.assert_close(
        with_gradients(convolution.winograd(*inputs), inputs),
        with_gradients(functional.conv2d(*inputs, padding=1), inputs),
    )


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"stride": 2},
        {"padding": 0},
        {"dilation": 2},
        {"groups": 2},
        {"padding_mode": "reflect"},
    ],
)
def test_a_wide_layer_gives_torchs_result_in_float32(form, monkeypatch):
    torch.manual_seed(0)
    layer = nn.Conv2d(128, 128, 3, **{"padding": 1} | form)
    features = torch.randn(21, 128, 7, 7).to(memory_format=torch.channels_last).requires_grad_()
    calls, winograd = [], convolution.winograd
    monkeypatch.setattr(convolution, "winograd", lambda *x: calls.append(1) or winograd(*x))
    tensors = [features, *layer.parameters()]
    ours = with_gradients(convolution.convolve(layer, features), tensors)
    for actual, expected in zip(ours, with_gradients(layer(features), tensors), strict=True):
        assert_close(actual, expected, 2e-5)
    assert bool(calls) == (not form)


@pytest.mark.parametrize("learned", [[], ["bias"], ["weight", "bias"]])
def test_a_batch_norm_gives_torchs_result(learned):
    torch.manual_seed(0)
    layer = nn.BatchNorm2d(5).eval().requires_grad_(False)
    for tensor in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
        tensor.uniform_(0.5, 2)
    features = torch.randn(3, 5, 4, 6, requires_grad=True)
    tensors = [features, *(getattr(layer, name).requires_grad_() for name in learned)]
    torch.testing.assert_close(
        with_gradients(convolution.normalise(layer, features), tensors),
        with_gradients(layer(features), tensors),
    )
