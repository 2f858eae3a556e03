"""The mask learner alone, for any torch module and any loss. It needs no study and no Ray."""

import copy
from collections.abc import Iterable, Iterator
from typing import Any, get_args

import torch
from torch import Tensor, nn

from masksweep.core.errors import MasksweepError, suggestion
from masksweep.masks.ablation import Mask, ablate, keep
from masksweep.masks.learner import MaskLearner
from masksweep.masks.methods import METHODS, code_of
from masksweep.masks.modes import steadied
from masksweep.masks.settings import Unit
from masksweep.masks.units import maskable, units_of

_NEGLIGIBLE = 1e-20


class Masker:
    """Learns a mask over a module's linear and convolution weights. The module never changes.

    Call it as you would the module, and hand your loss to `step`. `layers` names the submodules to
    mask; by default all are.
    """

    def __init__(
        self,
        module: nn.Module,
        layers: Iterable[str] | None = None,
        *,
        method: str = "continuous_sparsification",
        unit: Unit = "weight",
        lr: float = 0.01,
        init: float = 0.05,
        penalty: float = 1e-5,
        final_temperature: float = 200.0,
    ) -> None:
        known = dict(module.named_modules())
        layers = [layers] if isinstance(layers, str) else list(layers or [""])
        for kind, given, choices in [
            ("method", method, [name for name, entry in METHODS.items() if entry.is_learned]),
            ("unit", unit, get_args(Unit)),
            *(("layer", layer, known) for layer in layers),
        ]:
            if given not in choices:
                raise MasksweepError(f"Unknown {kind} {given!r}. {suggestion(given, choices)}")
        self._module = module
        self._weights = maskable(module, [known[layer] for layer in layers])
        units = units_of(module, self._weights, unit)
        how = code_of(method)(final_temperature)
        self._learner = MaskLearner(self._weights, units, how, lr, init, penalty)

    def epochs(self, count: int) -> Iterator[int]:
        """Counts from 1, and raises the temperature on the way."""
        for epoch in range(1, count + 1):
            self._learner.anneal(epoch / count, seed=int(torch.randint(2**62, ())))
            yield epoch

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """The module's output under the soft mask, with dropout off and batch norm frozen."""
        # A study flushes denormals for its whole process. Here they are kept out of the weights.
        for masked in self._learner.masked.values():
            masked.data.masked_fill_(masked.abs() < _NEGLIGIBLE, 0)
        with steadied(self._module):
            return torch.func.functional_call(
                self._module, self._learner.masked, arguments, options, tie_weights=False
            )

    def step(self, loss: Tensor) -> None:
        self._learner.step(loss)

    @property
    def mask(self) -> Mask:
        """For each masked weight, which of its values are kept."""
        return self._learner.hard_mask()

    def subnetwork(self) -> nn.Module:
        return self._copy_with(keep(self._weights, self.mask))

    def ablated(self) -> nn.Module:
        return self._copy_with(ablate(self._weights, self.mask))

    def _copy_with(self, weights: dict[str, Tensor]) -> nn.Module:
        module = copy.deepcopy(self._module).eval()
        for name, weight in weights.items():
            path, _, attribute = name.rpartition(".")
            # A new parameter, so that an embedding tied to this weight stays whole.
            setattr(module.get_submodule(path), attribute, nn.Parameter(weight.detach()))
        return module
