"""Which settings to try: every point of a grid, or Optuna's choices where an axis is a range."""

import functools
import itertools
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any

from masksweep.core.identity import derive_seed
from masksweep.core.settings import Range, SearchSettings
from masksweep.sweep.method.request import SUPPOSED, Request

# Optuna is asked for this many trials at a time, and told of them in order once all have ended,
# so its choices depend neither on the number of workers nor on which trial ends first.
BATCH = 4

Settings = dict[str, Any]
Axes = dict[str, list[Any] | Range]


@dataclass(frozen=True)
class _Told:
    point: tuple[Any, ...]
    state: str
    value: float | None = None
    shortfall: float | None = None  # how far under the gate; at most zero for a pass


def search(
    axes: Axes,
    options: SearchSettings,
    seed: int,
    make: Callable[[Settings], Request],
    carry_out: Callable[[list[Request]], Iterator[list[Request]]],
) -> Generator[list[Request], None, list[Request]]:
    """Part of a branch. It returns the distinct requests that it made, all answered."""
    if all(isinstance(values, list) for values in axes.values()):
        points = itertools.product(*axes.values())
        yield from carry_out(grid := [make(dict(zip(axes, p, strict=True))) for p in points])
        return grid

    space = tuple((name, a if isinstance(a, Range) else tuple(a)) for name, a in axes.items())
    made: dict[tuple[Any, ...], Request] = {}
    asked: list[tuple[Any, ...]] = []
    for first in range(0, options.trial_count, BATCH):
        # A forecast has nothing to learn from, and needs only the count.
        is_blind = options.sampler == "random" or any(r.record is SUPPOSED for r in made.values())
        history = () if is_blind else tuple(_told(point, made[point]) for point in asked)
        batch = _ask(space, history, derive_seed(seed, first))[: options.trial_count - first]
        new = {p: make(dict(zip(axes, p, strict=True))) for p in batch if p not in made}
        asked += batch
        made |= new
        yield from carry_out(list(new.values()))
    return list(made.values())


def _told(point: tuple[Any, ...], request: Request) -> _Told:
    assert request.record is not None
    if request.record.outcome == "failed":
        return _Told(point, "FAIL")
    column, gate = request.gate
    shortfall = gate - request.metrics.get(column, 0.0)
    if not request.finished:  # a diverged trial is a place to avoid, too
        return _Told(point, "PRUNED", shortfall=max(shortfall, 1e-6))
    return _Told(
        point, "COMPLETE", request.objective, 0.0 if request.may_win else max(shortfall, 1e-6)
    )


@functools.lru_cache(maxsize=2**14)  # each forecast walks the searches again
def _ask(
    space: tuple[tuple[str, Any], ...], history: tuple[_Told, ...], seed: int
) -> list[tuple[Any, ...]]:
    """The next batch. With no history, it is drawn at random."""
    import optuna  # a grid need not wait for it

    distributions: dict[str, optuna.distributions.BaseDistribution] = {}
    for name, axis in space:
        if not isinstance(axis, Range):
            distributions[name] = optuna.distributions.CategoricalDistribution(axis)
        elif isinstance(axis.low, int):
            distributions[name] = optuna.distributions.IntDistribution(
                axis.low, axis.high, axis.log
            )
        else:
            distributions[name] = optuna.distributions.FloatDistribution(
                axis.low, axis.high, axis.log
            )
    sampler = optuna.samplers.TPESampler(n_startup_trials=1, multivariate=True, seed=seed % 2**32)
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    optuna.logging.set_verbosity(verbosity)
    study.add_trials(
        optuna.trial.create_trial(
            state=optuna.trial.TrialState[told.state],
            value=told.value,
            params=dict(zip(distributions, told.point, strict=True)),
            distributions=distributions,
            constraints=None if told.shortfall is None else {"gate": told.shortfall},
        )
        for told in history
    )
    trials = [study.ask(distributions) for _ in range(BATCH)]
    return [tuple(_tidy(trial.params[name], axis) for name, axis in space) for trial in trials]


def _tidy(value: Any, axis: Any) -> Any:
    """Four digits can be typed back into a study file, and are the same on every machine."""
    if isinstance(axis, Range) and isinstance(value, float):
        return min(max(float(f"{value:.4g}"), axis.low), axis.high)
    return value
