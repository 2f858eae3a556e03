"""Two constructed networks that a careless rule would call modular.

Their outputs saturate, so a subroutine that is computed many times over outlives the removal of
any one subnetwork. In the uneven network both are, but the first mistakes one symbol, and so always
scores lower. In the fragile one the first has few paths, which random damage cuts as a mask does.
"""

import torch
from torch import Tensor

from masksweep.datasets.planted import RANGES, SYMBOLS
from masksweep.models.planted import FIRST, IDLE, SECOND, Planted, connect


class PlantedTrap(Planted):
    units = 96

    @torch.no_grad()
    def construct(self) -> None:
        (w1, b1), (w2, b2), (w3, b3) = (layer.parameters() for layer in self.layers)
        for tensor in (w1, b1, w2, b2, w3, b3):
            tensor.zero_()
        early, late = (
            [torch.where(layer == m)[0] for m in (FIRST, SECOND, IDLE)] for layer in self.module_of
        )
        a, b, idle = torch.arange(len(SYMBOLS)).tensor_split([RANGES["a"], 2 * RANGES["a"]])
        connect(w1, early[IDLE], idle, 0, 0.5)
        connect(w2, late[IDLE], early[IDLE], 0, 0.05)
        connect(w3, torch.arange(3, len(w3)), late[IDLE], -0.1, 0.1)
        b3[2] = 0.5
        is_fragile, half = self.blueprint["trap"] == "fragile", RANGES["a"] // 2
        for module, symbols in ((FIRST, a[: half + (not is_fragile)]), (SECOND, b[:half])):
            if module == FIRST and is_fragile:
                w1[early[module][:half], symbols] = 2
                w2[late[module][:half], early[module][:half]] = 2
                w3[module, late[module][:half]] = 2
            else:
                connect(w1, early[module], symbols, 0.1, 1)
                connect(w2, late[module], early[module], 0.1, 1)
                connect(w3, torch.tensor([module]), late[module], 0.1, 1)

    def read(self, output: Tensor) -> Tensor:
        return output.tanh()
