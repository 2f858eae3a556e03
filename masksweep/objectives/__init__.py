"""Objectives: how a model's outputs for an example become a loss and an accuracy."""

from typing import TYPE_CHECKING, Protocol

from masksweep.objectives import odd_one_out

if TYPE_CHECKING:
    from torch import Tensor


class Objective(Protocol):
    """A module with these names. Outputs have the shape (examples, ITEMS, width)."""

    ITEMS: int
    CHANCE: float

    def loss(self, outputs: "Tensor", /) -> "Tensor": ...

    def credits(self, outputs: "Tensor", /) -> "Tensor": ...

    def accuracy(self, outputs: "Tensor", /) -> float: ...


OBJECTIVES: dict[str, Objective] = {"odd_one_out": odd_one_out}
