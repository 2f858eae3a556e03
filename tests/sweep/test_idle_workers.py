from types import SimpleNamespace

import pytest
from ray.tune.execution.tune_controller import TuneController
from ray.tune.utils.object_cache import _ObjectCache

from masksweep.sweep.ray import idle_workers
from masksweep.sweep.ray.placement import Share

SMALL, LARGE = Share(1, 0, 1), Share(2, 0, 2)


@pytest.mark.parametrize(
    ("grace", "wanted", "ended"), [(1e9, SMALL, 0), (1e9, LARGE, 3), (0, SMALL, 3)]
)
def test_tune_keeps_idle_workers_until_their_time_is_up_or_they_are_in_the_way(
    grace, wanted, ended, monkeypatch
):
    monkeypatch.setattr(idle_workers, "_GRACE_SECONDS", grace)
    assert "_actor_cache" in TuneController.__init__.__code__.co_names
    controller, idle = SimpleNamespace(_actor_cache=_ObjectCache()), idle_workers.IdleWorkers()
    cache, config = controller._actor_cache, {"assignment": SimpleNamespace(share=SMALL)}
    for worker in range(3):
        idle.keep(controller, SimpleNamespace(placement_group_factory=SMALL, config=config))
        assert cache.cache_object(SMALL, worker)
    idle.release(wanted)
    assert len(list(cache.flush_cached_objects())) == ended
