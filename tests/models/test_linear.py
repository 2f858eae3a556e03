import pytest
import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from masksweep.models import linear
from tests.models.contract import assert_close


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN here")
@pytest.mark.parametrize("kind", ["with bias", "without", "as in GPT-2"])
@pytest.mark.parametrize("outputs", [130, 250])
def test_onednn_gives_torchs_output_and_gradients(kind, outputs, monkeypatch):
    monkeypatch.setattr(linear, "prefers_onednn", lambda: True)  # on any processor
    torch.manual_seed(0)
    layer = (
        Conv1D(outputs, 192) if "GPT" in kind else nn.Linear(192, outputs, bias=kind == "with bias")
    )
    rows = torch.randn(37, 7, 192, requires_grad=True)
    products, product = [], linear._product
    monkeypatch.setattr(linear, "_product", lambda *given: products.append(1) or product(*given))

    def results():
        output = layer(rows.transpose(0, 1).contiguous() if "GPT" in kind else rows.transpose(0, 1))
        return output, *torch.autograd.grad(output.sin().sum(), [rows, *layer.parameters()])

    expected = results()
    with linear.fast_linear():
        actual = results()
    assert len(products) == 3
    for ours, torchs in zip(actual, expected, strict=True):
        assert_close(ours, torchs, 1e-5)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN here")
@pytest.mark.parametrize("outputs", [130, 250])
def test_slices_with_gaps_never_reach_onednns_reference_kernel(outputs, monkeypatch, capfd):
    monkeypatch.setattr(linear, "prefers_onednn", lambda: True)
    states = torch.randn(256, 3, 192, requires_grad=True)
    weight = torch.randn(outputs, 2, 192, requires_grad=True)
    with torch.backends.mkldnn.verbose(torch.backends.mkldnn.VERBOSE_ON):
        output = linear.linear(states[:, :1], weight[:, 0])
        output.backward(torch.randn(256, 2, outputs)[:, :1])
    kernels = [line for line in capfd.readouterr().out.splitlines() if ",exec," in line]
    assert len(kernels) >= 3 and not [line for line in kernels if ",ref" in line]
