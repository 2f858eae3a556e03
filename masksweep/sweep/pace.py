"""How long trials will take: each kind is expected to go as fast as its kind has so far."""

from collections import defaultdict

from masksweep.sweep.request import Request
from masksweep.trainables.work import MaskWork

_FORWARD_SHARE = 1 / 3  # of a training step


def size(request: Request) -> float:
    """In problems trained on. Those that are only evaluated count for less."""
    data = request.experiment.data
    # A mask is measured on both partitions: kept, zeroed and re-initialised.
    at_the_end = {
        "base": data.val + data.test + 2 * (data.partition_val + data.partition_test),
        "search": data.val + 6 * data.partition_val,
        "repeat": data.test + 6 * data.partition_test,
        "random_mask": 4 * data.partition_test,
    }
    like = {"sparsify": "base", "random_repeat": "repeat", "complement_mask": "random_mask"}
    evaluated = at_the_end.get(like.get(request.stage, request.stage), 1)
    evaluated += request.epochs * data.val * (2 if isinstance(request.work, MaskWork) else 1)
    return request.epochs * request.train_problems + _FORWARD_SHARE * evaluated


class Pace:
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
    model, trainer = experiment.model, request.work.trainer
    exact = (experiment.task, model, trainer, start)
    return [exact, (model, trainer, start), (model, start), model, None]
