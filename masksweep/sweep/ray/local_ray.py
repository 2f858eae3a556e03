"""A Ray on this machine that listens on loopback only and contacts nothing outside.

By default Ray finds its address by way of a public one, binds every interface, reports usage, and
asks the cloud metadata addresses. These settings rest on its internals, so its version is bounded
and a test watches the sockets.
"""

import logging
import os
import shutil
import site
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
import ray
from ray._private import ray_constants
from ray._private.utils import get_num_cpus

from masksweep.core.machine import usable_cpus
from masksweep.sweep.ray.environment import environment
from masksweep.sweep.ray.worker import cache_directory

_LONGEST_TEMPORARY_PATH = 32


def token_path() -> str:
    return os.environ.get("RAY_AUTH_TOKEN_PATH") or str(Path.home() / ".ray" / "auth_token")


@contextmanager
def private_ray() -> Iterator[dict[str, str]]:
    """Lasts as long as a private Ray does. It yields the environment to start its nodes in."""
    settings = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled",
        "RAY_GRAFANA_HOST": os.environ.get("RAY_GRAFANA_HOST", "DISABLED"),
        "RAY_PROMETHEUS_HOST": os.environ.get("RAY_PROMETHEUS_HOST", "disabled"),
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    }
    # This process has read these two already, on importing Ray.
    constants = {"ENABLE_RAY_CLUSTER": False, "RAY_ENABLE_UV_RUN_RUNTIME_ENV": False}
    before = {name: getattr(ray_constants, name) for name in constants}
    vars(ray_constants).update(constants)
    try:
        with environment(settings), tempfile.TemporaryDirectory(prefix="masksweep-") as home:
            # Only this file in its home keeps a head from asking the metadata addresses.
            Path(home, "ray_bootstrap_config.yaml").write_text("{}")
            for_nodes = {"HOME": home, "PYTHONUSERBASE": site.getuserbase()}
            if "RAY_AUTH_TOKEN" not in os.environ:
                ray._raylet.AuthenticationTokenLoader.instance().create_token_if_missing()
                for_nodes["RAY_AUTH_TOKEN_PATH"] = token_path()
            yield for_nodes
    finally:
        vars(ray_constants).update(before)


@contextmanager
def local_ray(**options: Any) -> Iterator[None]:
    """Start Ray, and at the end stop it with all its processes. `options` go to `ray.init`."""
    ours, home = psutil.Process(), str(Path.home())
    earlier = set(ours.children(recursive=True))
    with private_ray() as for_nodes, _short_temporary_paths() as temporary:
        options = {"num_cpus": min(usable_cpus(), get_num_cpus()), **options}
        cache = None
        try:
            with environment(for_nodes | temporary):
                ray.init(
                    address="local",
                    runtime_env={"env_vars": {"HOME": home}},
                    logging_level=logging.ERROR,
                    log_to_driver=False,
                    object_store_memory=100 * 2**20,  # only small reports pass through it
                    **options,
                )
            started = set(ours.children()) - earlier
            cache = cache_directory().parent
            yield
        finally:
            family = _with_descendants(started if cache else set(ours.children()) - earlier)
            ray.shutdown()
            for process in psutil.wait_procs(family, timeout=0.5)[1]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            if cache:
                shutil.rmtree(cache, ignore_errors=True)


@contextmanager
def _short_temporary_paths() -> Iterator[dict[str, str]]:
    """Ray and its dashboard keep sockets in these folders, and a socket's path has 107 bytes."""
    folders = {"TMPDIR": tempfile.gettempdir()}
    folders["RAY_TMPDIR"] = os.environ.get("RAY_TMPDIR") or folders["TMPDIR"]
    with ExitStack() as stack:
        for name, folder in folders.items():
            if len(os.fsencode(folder)) > _LONGEST_TEMPORARY_PATH:
                # Only a link lies in /tmp, because the cache belongs on the user's chosen disk.
                short = stack.enter_context(tempfile.TemporaryDirectory(prefix="ms-", dir="/tmp"))
                folders[name] = f"{short}/t"
                Path(folders[name]).symlink_to(Path(folder).resolve())
        yield folders


def _with_descendants(processes: set[psutil.Process]) -> list[psutil.Process]:
    family = list(processes)
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            family += process.children(recursive=True)
    return family
