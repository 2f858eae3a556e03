"""Starting a study as a Ray job, which outlives the shell."""

import logging
import re
import shlex
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import requests
from ray.exceptions import AuthenticationError
from ray.job_submission import JobStatus, JobSubmissionClient

from masksweep.core.errors import MasksweepError
from masksweep.store.folder import locate
from masksweep.study.loading import load_study, named_files, parse_overrides
from masksweep.sweep.engine.watcher import CHECKS_PASSED
from masksweep.sweep.ray.bundle import bundle, place
from masksweep.sweep.ray.cluster import refused_token, require_listening
from masksweep.sweep.ray.environment import environment

WATCH_SECONDS = 120
_EXPECTED = "the dashboard's address, such as http://127.0.0.1:8265"


def submit(
    study: str, address: str, out: str, assignments: Sequence[str], say: Callable[[str], None]
) -> str:
    """Returns the job's id, once it has passed its checks or they have taken long."""
    overrides = parse_overrides(assignments)
    name = load_study(study, overrides).name
    if "://" in out:
        out = locate(out)
    elif not Path(out).is_absolute():
        raise MasksweepError(
            f"--out {out} would vanish with the job's temporary folder. Give an absolute path on "
            "storage that every node shares, or a URI such as s3://bucket/study."
        )
    client = _client(address)
    study_file, files = named_files(study, overrides)
    options = ["--out", out, *(part for a in assignments for part in ("--set", a))]
    shipped = str(place(study_file)) if study_file else study
    if files and not study_file:
        raise MasksweepError("To ship files, name them in a study file, and not with --set.")
    with bundle([*files, *filter(None, [study_file])]) as directory, _explained(address):
        job = client.submit_job(
            entrypoint=shlex.join(
                ["python", "-m", "masksweep", "run", shipped, *options, "--address", "auto"]
            ),
            submission_id=f"masksweep-{re.sub(r'[^A-Za-z0-9]+', '-', name)}-{uuid.uuid4().hex[:6]}",
            metadata={"study": name, "out": out},
            runtime_env={
                "working_dir": str(directory),
                # Long enough for a stopped driver to publish its tables and free its lease.
                "env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": "30"},
            },
        )
    say(f"Submitted {job}. Waiting for its checks; it goes on if you leave.")
    if not _passed_checks(client, job):
        say("Its checks have not ended yet. Follow its log to see that they pass.")
    commands = {
        "Follow": ["ray", "job", "logs", job, "--address", address, "--follow"],
        "Status": ["masksweep", "status", out],
        "Stop": ["ray", "job", "stop", job, "--address", address],
        "Resume": ["masksweep", "submit", study, "--address", address, *options],
    }
    say(f"Watch:  {address}/#/jobs/{job}")
    for purpose, command in commands.items():
        say(f"{purpose + ':':<7} {shlex.join(command)}")
    return job


@contextmanager
def _explained(address: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, requests.RequestException) as error:
        cause = str(error).strip().rpartition("\n")[2]
        raise MasksweepError(f"The cluster at {address} did not take the job: {cause}") from None


def _client(address: str) -> JobSubmissionClient:
    if not address.startswith(("http://", "https://")):
        raise MasksweepError(f"--address is {address}, but it should be {_EXPECTED}.")
    require_listening(address, _EXPECTED)
    for noisy in ("ray.dashboard.modules.dashboard_sdk", "ray._private.runtime_env.packaging"):
        logging.getLogger(noisy).setLevel(logging.ERROR)
    try:
        # Otherwise an address in the environment would win over the one given.
        with environment({"RAY_API_SERVER_ADDRESS": address}):
            client = JobSubmissionClient(address, timeout=60)
        client.list_jobs()
    except AuthenticationError:
        raise refused_token(address) from None
    except (OSError, RuntimeError, ValueError, KeyError, requests.RequestException):
        raise MasksweepError(f"No Ray dashboard answers at {address}. Give {_EXPECTED}.") from None
    return client


def _passed_checks(client: JobSubmissionClient, job: str) -> bool:
    deadline = time.monotonic() + WATCH_SECONDS
    while time.monotonic() < deadline:
        try:
            info, log = client.get_job_info(job), client.get_job_logs(job)
        except (RuntimeError, requests.RequestException):
            break  # the job goes on, and the user needs its commands
        if CHECKS_PASSED in log:
            return True
        if info.status in (JobStatus.FAILED, JobStatus.STOPPED):
            _, has_error, cause = log.rpartition("Error: ")
            cause = cause.strip() if has_error else info.message
            raise MasksweepError(f"The job {job} did not start: {cause}")
        time.sleep(1)
    return False
