"""The mask learner alone, for any torch module and any loss. It needs no study and no Ray."""

import copy
import inspect
from collections.abc import Iterable, Iterator
from typing import Any, get_args

import torch
from torch import Tensor, nn

from masksweep.core.errors import MasksweepError, look_up
from masksweep.masks import ablation
from masksweep.masks.learner import MaskLearner
from masksweep.masks.matrices import assign, maskable, plain_view
from masksweep.masks.methods import METHODS, code_of
from masksweep.masks.modes import steady
from masksweep.masks.settings import Unit
from masksweep.masks.units import units_of

_NEGLIGIBLE = 1e-20


class Masker:
    """Learns a mask over a module's weight matrices. The module never changes.

    Call it as you would the module, and hand your loss to `step`. `layers` names the submodules to
    mask; by default all are. Give `keep`, the share of their weights that is to stay, or a fixed
    `penalty` for each weight that stays.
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
        penalty: float | None = None,
        keep: float | None = None,
        final_temperature: float = 200.0,
    ) -> None:
        look_up("method", method, {name: e for name, e in METHODS.items() if e.is_learned})
        look_up("unit", unit, dict.fromkeys(get_args(Unit)))
        if keep is not None and (penalty is not None or not 0 < keep < 1):
            raise MasksweepError("Give `keep` as a share between 0 and 1, and without `penalty`.")
        if keep is None and penalty is None:
            penalty = 1e-5
        # A copy holds the masked weights for good, because checkpointing calls its layers again
        # during the backward pass.
        self._plain, self._masked = plain_view(module), plain_view(module)
        known = dict(self._plain.named_modules())
        if any(inspect.isfunction(vars(layer).get("forward")) for layer in known.values()):
            raise MasksweepError(
                "A layer's `forward` was replaced by a function, which would go on using the "
                "unmasked weights. Define it in a class, or bind it with types.MethodType."
            )
        names = [layers] if isinstance(layers, str) else list(layers or [""])
        self._weights = maskable(self._plain, [look_up("layer", name, known) for name in names])
        units = units_of(self._plain, self._weights, unit)
        how = code_of(method)(final_temperature)
        self._learner = MaskLearner(self._weights, units, how, lr, init, penalty, keep)
        for name, masked in self._learner.masked.items():
            path, _, attribute = name.rpartition(".")
            setattr(self._masked.get_submodule(path), attribute, masked)
        steady(self._masked)
        self._progress = self._per_step = 0.0
        self._steps = 0

    def epochs(self, count: int, steps: int | None = None) -> Iterator[int]:
        """Counts from 1, and raises the temperature on the way.

        With `keep`, the mask shrinks by the step. Unless you give the `steps` of an epoch, the
        first epoch is spent on counting them.
        """
        learner = self._learner
        for epoch in range(1, count + 1):
            self._progress, self._steps = (epoch - 1) / count, 0
            self._per_step = 1 / (count * steps) if steps else 0
            seed = int(torch.randint(2**62, ()))
            learner.anneal(self._progress if learner.steering else epoch / count, seed)
            yield epoch
            steps = self._steps
        if learner.steering:
            learner.steering.steer(learner.scores, 1)
            learner.anneal(1)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """The module's output under the soft mask, with dropout off and batch norm frozen."""
        # A study flushes denormals for its whole process. Here they are kept out of the weights.
        for masked in self._learner.masked.values():
            masked.data.masked_fill_(masked.abs() < _NEGLIGIBLE, 0)
        return self._masked(*arguments, **options)

    def step(self, loss: Tensor) -> None:
        masked = self._learner.masked.values()
        loss.backward()
        gradients = [weight.grad for weight in masked if weight.grad is not None]
        if not (gradients and all(t.isfinite().all() for t in (loss, *gradients))):
            self._masked.zero_grad()
            raise MasksweepError(
                "The loss or its gradient is not finite, so the mask was left as it was. "
                "Check the inputs and the loss."
                if gradients
                else "The loss does not depend on the mask. Compute it from masker(...)."
            )
        self._steps += 1
        self._learner.update(min(self._progress + self._steps * self._per_step, 1))

    @property
    def mask(self) -> ablation.Mask:
        """For each masked weight, which of its values are kept."""
        return self._learner.hard_mask()

    def subnetwork(self) -> nn.Module:
        return self._copy_with(ablation.keep(self._weights, self.mask))

    def ablated(self) -> nn.Module:
        return self._copy_with(ablation.ablate(self._weights, self.mask))

    def _copy_with(self, weights: dict[str, Tensor]) -> nn.Module:
        module = copy.deepcopy(self._plain)
        assign(module, weights)
        return module.requires_grad_()
