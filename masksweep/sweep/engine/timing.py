"""How long trials will take: each kind is expected to go as fast as its kind has so far."""

from collections import defaultdict

from masksweep.core.work import BaseWork, MaskWork
from masksweep.sweep.method.request import Request
from masksweep.sweep.method.steps import STEPS

_FORWARD_SHARE = 1 / 3  # of a training step


def size(request: Request, epochs: float | None = None) -> float:
    """A trial's cost, in problems trained on. Those that are only evaluated count for less."""
    data, work = request.experiment.data, request.work
    validated = 0 if request.experiment.circuits else data.val
    if isinstance(work, MaskWork):
        validated = 2 * (min(data.val, MaskWork.GLANCE) if work.keep else data.val)
    per_epoch = request.train_problems + _FORWARD_SHARE * validated
    if epochs is not None:
        return epochs * per_epoch
    return request.epochs * per_epoch + _FORWARD_SHARE * STEPS[request.step].final_problems(data)


class Timing:
    def __init__(self) -> None:
        self._seconds: dict[object, float] = defaultdict(float)
        self._sizes: dict[object, float] = defaultdict(float)
        self._base_epochs: dict[str, list[int]] = defaultdict(list)

    def observe(self, request: Request, seconds: float, size: float) -> None:
        for kind in _kinds(request):
            self._seconds[kind] += seconds
            self._sizes[kind] += size

    def observe_ended(self, request: Request) -> None:
        assert request.record is not None
        unused = size(request, request.epochs - request.epochs_run)
        self.observe(request, request.record.seconds, size(request) - unused)
        if isinstance(request.work, BaseWork) and (
            unused or request.epochs == request.experiment.base.epochs
        ):
            self.expect_base_epochs(request.experiment.model, request.epochs_run)

    def expect_base_epochs(self, model: str, epochs: int) -> None:
        self._base_epochs[model].append(epochs)

    def seconds(self, request: Request) -> float | None:
        """None until an epoch of its kind has been seen, on its model."""
        kinds = _kinds(request)
        known = [k for k in (kinds[:-2] if request.epochs else kinds) if self._sizes.get(k)]
        if not known:
            return None if request.epochs else 0
        unused = 0.0
        if isinstance(request.work, BaseWork):  # most stop long before their last epoch
            if seen := self._base_epochs[request.experiment.model]:
                unused = max(request.epochs - sum(seen) / len(seen), 0)
            elif request.work.enough or request.work.patience < request.epochs:
                return None
        return (
            self._seconds[known[0]]
            / self._sizes[known[0]]
            * (size(request) - size(request, unused))
        )


def _kinds(request: Request) -> list[object]:
    """From the most alike to the least."""
    experiment, start = request.experiment, request.labels.get("mask_start")
    model, work = experiment.model, type(request.work)
    return [
        (experiment.task, model, work, start),
        (model, work, start),
        (model, work),
        (model, start),
        model,
    ]
