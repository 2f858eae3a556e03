import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from masksweep.core import user_code
from masksweep.models import convolution
from masksweep.models.own import OwnModel
from masksweep.models.sources import make_source
from masksweep.store.node_cache import NodeCache
from tests.models.contract import assert_close, check_base_gradients, check_fast_path
from tests.models.test_own import IMAGES

NORMED = """
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.before, self.a, self.b, self.c = (nn.BatchNorm2d(4) for _ in range(4))
        self.alone, self.reread, self.twice = (nn.Conv2d(4, 4, 3, padding=1) for _ in range(3))

    def forward(self, x):
        x = self.reread(self.a(self.alone(input=self.before(x).tanh())).tanh())
        return self.twice(self.c(self.twice(self.b(input=x) + x)).tanh())


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.first, self.second = nn.Conv2d(3, 4, 8, 8), Block(), Block()

    def forward(self, x):
        return self.second(self.first(self.stem(x))).flatten(1)
"""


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


def test_a_norm_joins_only_a_convolution_that_nothing_else_reads(tmp_path):
    (tmp_path / "normed.py").write_text(NORMED)
    entry = OwnModel(python="normed:Net").entry(tmp_path, "image")
    with user_code.trusting(tmp_path):
        encoder, _ = make_source(entry, None, IMAGES)
    joined = [layer for layer, _ in encoder.shortcuts["normed"]]
    assert joined == ["stem", "first.alone", "second.alone"]
    torch.manual_seed(0)
    for name, tensor in encoder.state_dict().items():  # a new norm changes nothing, a trained does
        if tensor.ndim == 1:
            tensor.uniform_(*((0.5, 2) if name.endswith(("var", "weight")) else (-0.3, 0.3)))
    assert all(map(encoder.splits_at, range(3)))
    check_fast_path(encoder, IMAGES, range(3), NodeCache(tmp_path, 1))
    check_base_gradients(encoder, IMAGES)
