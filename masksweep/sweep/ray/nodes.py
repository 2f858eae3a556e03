"""The nodes of a cluster: what they offer, and whether they are fit to run this study's trials."""

import math
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
import yaml
from ray.exceptions import GetTimeoutError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from masksweep.core import machine
from masksweep.core.errors import FatalError, MasksweepError
from masksweep.store.folder import Folder
from masksweep.store.lease import check_shared
from masksweep.study.resolved import Study
from masksweep.sweep.ray.placement import NodeShape

CHECK_SECONDS = 180


def shapes(may_scale: bool) -> list[NodeShape]:
    """The nodes that are up, and the kinds that an autoscaler could add."""
    found = [
        replace(_shape(node["Resources"], 1), id=node["NodeID"], host=node["NodeManagerHostname"])
        for node in ray.nodes()
        if node["Alive"]
    ]
    if may_scale:
        on_head = ray.remote(num_cpus=0, resources={"node:__internal_head__": 0.001})
        found += ray.get(on_head(_startable_nodes).remote())
    return found


def inspected(
    nodes: list[NodeShape], study: Study, folder: Folder, lease: str, is_own: bool
) -> list[NodeShape]:
    """With what each live node reports of itself. One that joins later checks itself then."""
    uses_gpus = study.resources.gpus_per_trial != 0 and not study.resources.pretend_gpus
    calls = {
        node: ray.remote(_inspect)
        .options(
            num_cpus=0,
            num_gpus=0.001 if node.gpus and uses_gpus else 0,
            scheduling_strategy=NodeAffinitySchedulingStrategy(node.id, soft=False),
        )
        .remote(folder.location, lease, machine.versions(), bool(node.gpus and uses_gpus))
        for node in nodes
        if node.id and node.cpus and (node.gpus or not is_own)
    }
    facts = {}
    for node, call in calls.items():
        try:
            facts[node] = ray.get(call, timeout=CHECK_SECONDS)
        except RayTaskError as error:
            raise MasksweepError(f"On the node {node.host}: {error.cause}") from None
        except (GetTimeoutError, RayError):
            ray.cancel(call)  # it is busy or has just left
    return [replace(node, **facts.get(node, {})) for node in nodes]


def check_fit(
    location: str, lease: str, drivers: dict[str, str | None], patience: float | None = None
) -> None:
    """This node must share the run folder, and compute as the driver's libraries would."""
    check_shared(location, lease, patience)
    if differences := machine.differences(machine.versions(), drivers):
        raise FatalError(
            f"A node has {'; '.join(differences)} on the driver, so a result would depend on "
            "where its trial ran. Install the same versions everywhere."
        )


def _inspect(
    location: str, lease: str, drivers: dict[str, str | None], has_gpu: bool
) -> dict[str, Any]:
    check_fit(location, lease, drivers)
    facts: dict[str, Any] = {"usable_cpus": machine.usable_cpus()}
    if has_gpu:
        from masksweep.trainables.devices import claim_gpu, describe

        card = describe(claim_gpu())
        facts |= {"card": card["card"], "card_bytes": card["card_bytes"]}
    return facts


def _shape(resources: dict[str, Any], count: int) -> NodeShape:
    memory_gb = resources.get("memory", 0) / 1e9 or None
    return NodeShape(resources.get("CPU", 0), resources.get("GPU", 0), memory_gb, count)


def _startable_nodes() -> list[NodeShape]:
    if "KUBERAY_GEN_RAY_START_CMD" in os.environ:
        return [NodeShape(math.inf, math.inf)]  # its worker groups are known to Kubernetes alone
    file = Path.home() / "ray_bootstrap_config.yaml"  # where Ray's launcher leaves them
    config = yaml.safe_load(file.read_bytes()) if file.exists() else {}
    return [
        _shape(kind.get("resources", {}), count)
        for name, kind in config.get("available_node_types", {}).items()
        if name != config["head_node_type"]
        and (count := kind.get("max_workers", config.get("max_workers", 1)))
    ]
