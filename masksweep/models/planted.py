"""Two networks whose answer is known, because they are built and not trained.

Each has two hidden layers and a read-out. A third of the hidden units pass on the symbols that
mean nothing. In the modular network, a third compute A and a third B. In the entangled one, those
two thirds fire only when both hold. Faint random weights connect everything else.
"""

import numpy as np
import torch
from torch import Tensor, nn

from masksweep.datasets.planted import RANGES, SYMBOLS
from masksweep.models.batch import Batch
from masksweep.models.encoder import Blueprint, Encoder, Items

WIDTH = 8
FIRST, SECOND, IDLE = 0, 1, 2  # what a hidden unit belongs to
_FAINT = 0.002


class Planted(Encoder):
    is_replayable = True
    units = 36
    module_of: Tensor  # shape (hidden layers, units)

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        sizes = [(len(SYMBOLS), self.units), (self.units, self.units), (self.units, WIDTH)]
        self.layers = nn.ModuleList(nn.Linear(*size) for size in sizes)
        self.register_buffer(
            "module_of", torch.stack([torch.randperm(self.units) % 3 for _ in "12"])
        )

    @torch.no_grad()
    def construct(self) -> None:
        (w1, b1), (w2, b2), (w3, b3) = (layer.parameters() for layer in self.layers)
        for weight, bias in ((w1, b1), (w2, b2), (w3, b3)):
            weight.normal_(0, _FAINT)
            bias.zero_()
        early, late = (
            [torch.where(layer == module)[0] for module in (FIRST, SECOND, IDLE)]
            for layer in self.module_of
        )
        a, b, idle = torch.arange(len(SYMBOLS)).tensor_split([RANGES["a"], 2 * RANGES["a"]])
        outputs = torch.randperm(WIDTH)
        connect(w1, early[IDLE], idle, 0, 0.5)
        connect(w2, late[IDLE], early[IDLE], 0, 0.2)
        connect(w3, outputs[3:], late[IDLE], -0.1, 0.1)
        b3[outputs[2]] = 0.5  # a fixed reference, so that the strength of a signal matters

        if self.blueprint["modular"]:
            for module, symbols in ((FIRST, a), (SECOND, b)):
                # A unit for each symbol, then units for "follows the rule" and for "breaks it".
                w1[early[module], symbols] = torch.empty(len(symbols)).uniform_(0.8, 1.2)
                halves = zip(early[module].chunk(2), late[module].chunk(2), (1, -1), strict=True)
                for detectors, sums, sign in halves:
                    connect(w2, sums, detectors, 0.8, 1.2)
                    connect(w3, outputs[[module]], sums, 0.1, 0.2, sign)
        else:
            both, sums = torch.cat(early[:IDLE]), torch.cat(late[:IDLE])
            connect(w1, both, torch.cat([a.chunk(2)[0], b.chunk(2)[0]]), 0.9, 1.1)
            b1[both] = -1.2  # neither input suffices alone
            connect(w2, sums, both, 0.02, 0.08)
            connect(w3, outputs[:1], sums, 0.05, 0.12)
            b3[outputs[0]] = -1

    @property
    def stages(self) -> list[list[nn.Module]]:
        return [[layer] for layer in self.layers]

    def encode(self, items: Items) -> Batch:
        present = np.zeros((len(items), len(SYMBOLS)), dtype=np.float32)
        columns = [[SYMBOLS.index(symbol) for symbol in str(item).split()] for item in items]
        np.put_along_axis(present, np.array(columns), 1, axis=1)
        return Batch(torch.from_numpy(present))

    def forward(self, items: Items) -> Tensor:
        first, second, read_out = self.layers
        hidden = second(first(self.encode(items).values.to(self.device)).relu()).relu()
        return self.read(read_out(hidden))

    def read(self, output: Tensor) -> Tensor:
        """The embedding, from the read-out's output."""
        return output

    def run_stage(self, stage: int, batch: Batch) -> Batch:
        output = self.layers[stage](batch.values)
        return Batch(self.read(output) if stage == len(self.layers) - 1 else output.relu())


def connect(
    weight: Tensor, rows: Tensor, columns: Tensor, low: float, high: float, sign: int = 1
) -> None:
    weight[rows[:, None], columns] = sign * torch.empty(len(rows), len(columns)).uniform_(low, high)
