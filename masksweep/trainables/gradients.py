"""A batch's gradients, whatever the memory at hand and whether or not the compiler works."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from masksweep.models import compiling
from masksweep.trainables.devices import is_out_of_memory


class Backpropagation:
    """Fills `grad` of some tensors. After running out of memory, it takes batches in parts."""

    def __init__(self, learned: Sequence[Tensor]) -> None:
        self._learned = list(learned)
        self.parts = 1

    def __call__(
        self, batch: Any, embed: Callable[[Any], Tensor], loss_of: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """The loss of the embedded batch. `embed` must also take a slice of the batch."""
        while True:
            for tensor in self._learned:
                tensor.grad = None
            try:
                return self._attempt(batch, embed, loss_of)
            except Exception as error:
                if batch_is_being_recorded():
                    raise
                if is_out_of_memory(error) and self.parts < len(batch):
                    self.parts *= 2
                elif compiling.is_compiling():  # any other fault comes again, and is raised then
                    compiling.give_up()
                else:
                    raise

    def _attempt(
        self, batch: Any, embed: Callable[[Any], Tensor], loss_of: Callable[[Tensor], Tensor]
    ) -> Tensor:
        if self.parts == 1:
            loss = loss_of(embed(batch))
            loss.backward(inputs=self._learned)
            return loss.detach()
        # A contrastive loss is no sum over parts, so it is taken of all the embeddings at once.
        size = -(-len(batch) // self.parts)
        parts = [batch[first : first + size] for first in range(0, len(batch), size)]
        with torch.no_grad():
            embeddings = torch.cat([embed(part) for part in parts])
        loss = loss_of(embeddings.requires_grad_())
        [gradient] = torch.autograd.grad(loss, embeddings)
        for part, own in zip(parts, gradient.split(size), strict=True):
            embed(part).backward(own, inputs=self._learned)
        return loss.detach()


def batch_is_being_recorded() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
