import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from masksweep.objectives import odd_one_out


@given(seed=st.integers(0, 999))
def test_the_loss_follows_the_definition(seed):
    embeddings = torch.randn(5, 4, 3, generator=torch.Generator().manual_seed(seed))
    unit = embeddings / embeddings.norm(dim=-1, keepdim=True)
    logits = -(unit @ unit.mT).sum(-1)
    expected = torch.nn.functional.cross_entropy(logits, torch.full((5,), 3))
    torch.testing.assert_close(odd_one_out.loss(embeddings), expected)
    assert odd_one_out.accuracy(embeddings) == (logits.argmax(-1) == 3).sum().item() / 5


@pytest.mark.parametrize(
    ("problem", "credit"),
    [
        ([[1, 0], [1, 0], [1, 0], [0, 1]], 1),
        ([[0, 1], [1, 0], [1, 0], [1, 0]], 0),
        ([[1, 2], [1, 2], [2, 4], [1, 2]], 0.25),
        ([[0, 0], [0, 0], [0, 0], [0, 0]], 0.25),
        ([[1, 0], [1, 0], [1, 1], [1, -1]], 0.5),
        ([[1, 0], [1, 0], [1, 0], [1, 1e-7]], 0.25),  # rounding is no signal
        ([[1, 0], [1, 0], [1, 0], [1, 1e-4]], 1),  # but a faint one counts
    ],
)
def test_tied_items_share_the_credit(problem, credit):
    assert odd_one_out.accuracy(torch.tensor([problem] * 7, dtype=torch.float32)) == credit


def test_embeddings_that_are_not_numbers_have_no_accuracy():
    assert math.isnan(odd_one_out.accuracy(torch.full((2, 4, 3), math.nan)))
