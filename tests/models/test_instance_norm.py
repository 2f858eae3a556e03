import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from masksweep.models.instance_norm import norm
from tests.models.contract import assert_close


@given(
    shape=st.tuples(st.integers(1, 9), st.sampled_from([1, 3, 64]), st.sampled_from([2, 5, 32])),
    form=st.sampled_from(["plain", "relu", "residual"]),
    layout=st.sampled_from([torch.channels_last, torch.contiguous_format]),
)
def test_it_matches_the_definition(shape, form, layout):
    torch.manual_seed(0)
    x, residual, pull = (
        (3 * torch.randn(*shape, shape[-1]) + 2).to(memory_format=layout) for _ in range(3)
    )
    inputs = [x.requires_grad_(), residual.requires_grad_()]
    expected = (x - x.mean((2, 3), True)) / (x.var((2, 3), False, True) + 1e-5).sqrt()
    torch.testing.assert_close(expected, functional.instance_norm(x.contiguous()))
    expected = expected + (residual if form == "residual" else 0)
    expected = expected if form == "plain" else expected.relu()
    actual = norm(x.clone(), residual if form == "residual" else None, relu=form != "plain")
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    gradients = [
        torch.autograd.grad(y, inputs, pull.clone(), materialize_grads=True)
        for y in (actual, expected)
    ]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_in_bfloat16_it_loses_little_more_than_the_rounding_of_its_input():
    torch.manual_seed(0)
    x, residual, pull = (torch.randn(4, 16, 32, 32).bfloat16() + 1 for _ in range(3))

    def results(dtype):
        features = x.to(dtype, copy=True).requires_grad_()
        output = norm(features.clone(), residual.to(dtype) + 9)  # clear of the ReLU's corner
        assert output.dtype == dtype
        return output, *torch.autograd.grad(output, features, pull.to(dtype))

    for lowered, exact in zip(results(torch.bfloat16), results(torch.float32), strict=True):
        assert_close(lowered, exact, 2**-7)
