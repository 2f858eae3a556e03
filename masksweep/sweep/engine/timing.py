"""How long trials will take: each kind is expected to go as fast as its kind has so far."""

from collections import defaultdict

from masksweep.core.work import MaskWork
from masksweep.sweep.method.request import Request
from masksweep.sweep.method.steps import STEPS

_FORWARD_SHARE = 1 / 3  # of a training step


def size(request: Request) -> float:
    """A trial's cost, in problems trained on. Those that are only evaluated count for less."""
    data = request.experiment.data
    evaluated = STEPS[request.step].final_problems(data)
    evaluated += request.epochs * data.val * (2 if isinstance(request.work, MaskWork) else 1)
    return request.epochs * request.train_problems + _FORWARD_SHARE * evaluated


class Timing:
    def __init__(self) -> None:
        self._seconds: dict[object, float] = defaultdict(float)
        self._sizes: dict[object, float] = defaultdict(float)

    def __bool__(self) -> bool:
        return bool(self._sizes)

    def observe(self, request: Request, seconds: float, size: float) -> None:
        for kind in _kinds(request):
            self._seconds[kind] += seconds
            self._sizes[kind] += size

    def seconds(self, request: Request) -> float:
        kind = next(kind for kind in _kinds(request) if kind in self._sizes)
        return self._seconds[kind] / self._sizes[kind] * size(request)


def _kinds(request: Request) -> list[object]:
    """From the most alike to any trial at all."""
    experiment, start = request.experiment, request.labels.get("mask_start")
    model, work = experiment.model, type(request.work)
    exact = (experiment.task, model, work, start)
    return [exact, (model, work, start), (model, start), model, None]
