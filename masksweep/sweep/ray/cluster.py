"""The Ray that a study runs on: the caller's, one at an address, or a local one of its own."""

import logging
import math
import os
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import ray
import yaml
from ray._private.runtime_env.constants import RAY_JOB_CONFIG_JSON_ENV_VAR
from ray.exceptions import AuthenticationError, GetTimeoutError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from masksweep.core.errors import MasksweepError
from masksweep.store.lease import check_shared
from masksweep.sweep.ray.bundle import bundle
from masksweep.sweep.ray.local_ray import local_ray, token_path
from masksweep.sweep.ray.placement import NodeShape

CONNECT_SECONDS = 5
NODE_CHECK_SECONDS = 180


@contextmanager
def connected(
    address: str | None, code: Sequence[Path], say: Callable[[str], None]
) -> Iterator[bool]:
    """Yields whether this Ray is the run's own. `code` is the user's, which workers import."""
    if ray.is_initialized():
        if address not in (None, "auto", ray.get_runtime_context().gcs_address):
            raise MasksweepError(
                f"This process already uses another Ray than {address}. "
                "Call ray.shutdown() first, or leave the address out."
            )
        yield False
    elif address in (None, "local"):
        with local_ray():
            _announce_dashboard(say)
            yield True
    else:
        with _attached(str(address), code):
            _announce_dashboard(say)
            yield False


def _announce_dashboard(say: Callable[[str], None]) -> None:
    if url := ray._private.worker.get_dashboard_url():
        token = "$RAY_AUTH_TOKEN" if "RAY_AUTH_TOKEN" in os.environ else token_path()
        say(f"Ray dashboard: http://{url} (to sign in, paste the token from {token})")


@contextmanager
def _attached(address: str, code: Sequence[Path]) -> Iterator[None]:
    if "://" in address:
        raise MasksweepError(
            "--address takes the head node's HOST:PORT (usually port 6379), or auto. "
            "For a dashboard's http:// address, use `masksweep submit`."
        )
    if address != "auto":
        require_listening(f"//{address}", "the head node's HOST:PORT, usually port 6379")
    with ExitStack() as stack:
        # Workers run this very code, which a submitted job has brought along already.
        if RAY_JOB_CONFIG_JSON_ENV_VAR in os.environ:
            runtime_env = {}
            # A second node on this machine would unpack the job's folder anew.
            stack.enter_context(chdir("/"))
        else:
            runtime_env = {"working_dir": str(stack.enter_context(bundle(code)))}
        try:
            ray.init(
                address, runtime_env=runtime_env, logging_level=logging.ERROR, log_to_driver=False
            )
        except AuthenticationError:
            raise refused_token(address) from None
        except (ConnectionError, RuntimeError) as error:
            cause = " ".join(str(error).split())
            raise MasksweepError(f"Cannot join a Ray cluster at {address}: {cause}") from None
        stack.callback(ray.shutdown)
        yield


def require_listening(url: str, expected: str) -> None:
    """Ray's own clients keep trying for minutes."""
    try:
        parts = urlsplit(url)
        port = parts.port or {"http": 80, "https": 443}[parts.scheme]
        socket.create_connection((parts.hostname, port), CONNECT_SECONDS).close()
    except (OSError, ValueError, KeyError):
        raise MasksweepError(
            f"Nothing answers at {url.lstrip('/')}. Check that the cluster is up, and that "
            f"--address is {expected}."
        ) from None


def refused_token(address: str) -> MasksweepError:
    return MasksweepError(
        f"The cluster at {address} needs its token, and this machine has none or another. Put it "
        "in ~/.ray/auth_token or RAY_AUTH_TOKEN. `ray get-auth-token` on the head node prints it."
    )


def node_shapes(may_scale: bool) -> list[NodeShape]:
    """The nodes that are up, and the kinds that an autoscaler could add."""
    live = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    shapes = [_shape(resources, 1) for resources in live]
    if may_scale:
        on_head = ray.remote(num_cpus=0, resources={"node:__internal_head__": 0.001})
        shapes += ray.get(on_head(_startable_nodes).remote())
    return shapes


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


def check_storage(location: str, lease: str) -> None:
    """Nodes that join later check for themselves, before their first trial."""
    check = ray.remote(num_cpus=0)(check_shared)
    calls = {
        check.options(scheduling_strategy=NodeAffinitySchedulingStrategy(n["NodeID"], soft=False))
        .remote(location, lease): n["NodeManagerHostname"]
        for n in ray.nodes()
        if n["Alive"] and n["Resources"].get("CPU")
    }  # fmt: skip
    for call, host in calls.items():
        try:
            ray.get(call, timeout=NODE_CHECK_SECONDS)
        except ray.exceptions.RayTaskError as error:
            raise MasksweepError(f"On the node {host}: {error.cause}") from None
        except (GetTimeoutError, RayError):
            continue  # it is slow or has just left
