"""The Ray that a study runs on: the caller's, one at an address, or a local one of its own."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import ray

from masksweep.sweep.local_ray import local_ray, token_path
from masksweep.sweep.placement import NodeShape


@contextmanager
def connected(address: str | None, say: Callable[[str], None]) -> Iterator[None]:
    if ray.is_initialized():
        yield
        return
    with local_ray():
        if url := ray._private.worker.get_dashboard_url():
            token = "$RAY_AUTH_TOKEN" if "RAY_AUTH_TOKEN" in os.environ else token_path()
            say(f"Ray dashboard: http://{url} (to sign in, paste the token from {token})")
        yield


def node_shapes() -> list[NodeShape]:
    return [
        NodeShape(r.get("CPU", 0), r.get("GPU", 0), r.get("memory", 0) / 1e9 or None)
        for r in (node["Resources"] for node in ray.nodes() if node["Alive"])
    ]
