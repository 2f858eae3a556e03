"""The Ray that a study runs on: the caller's, one at an address, or a local one of its own."""

import logging
import os
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import ray
from ray._private.runtime_env.constants import RAY_JOB_CONFIG_JSON_ENV_VAR
from ray.exceptions import AuthenticationError

from masksweep.core.errors import MasksweepError
from masksweep.sweep.ray.bundle import bundle
from masksweep.sweep.ray.local_ray import local_ray, token_path

CONNECT_SECONDS = 5


@contextmanager
def connected(
    address: str | None, code: Sequence[Path], say: Callable[[str], None]
) -> Iterator[bool]:
    """Yields whether this Ray is the run's own. `code` is the user's, which workers import."""
    if ray.is_initialized():
        if address not in (None, "auto", ray.get_runtime_context().gcs_address):
            raise MasksweepError(
                f"This process already uses another Ray than {address}. Call ray.shutdown() first, "
                "or leave the address out."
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
