"""`masksweep run` on the Ray that it starts by itself."""

import contextlib
import ipaddress
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil

import masksweep
from tests.studies import LANGUAGE, assert_same_results, run_here
from tests.sweep.processes import Reader, finish, is_alive, start, wait_for, write_study


def watched(tmp_path):
    site = Path(__file__).with_name("watched_site")
    return {**os.environ, "PYTHONPATH": str(site), "SOCKET_LOG": str(tmp_path / "sockets.log")}


def addresses(processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            for connection in process.net_connections():
                for end in filter(None, (connection.laddr, connection.raddr)):
                    address = ipaddress.ip_address(end.ip)
                    yield getattr(address, "ipv4_mapped", None) or address


def test_it_stays_on_loopback_and_survives_ctrl_c_and_kill(undisturbed, tmp_path):
    out, env = tmp_path / "my run", watched(tmp_path)
    command = ["run", write_study(tmp_path), "--out", out]
    with Reader(out) as reader:
        driver = start(*command, env=env, start_new_session=True)
        wait_for(lambda: len(reader.records) >= 3)
        family = driver.children(recursive=True)
        in_use = set(addresses([driver, *family]))
        os.killpg(driver.pid, signal.SIGINT)  # as a terminal does
        output = finish(driver, code=130)
        assert in_use and all(address.is_loopback for address in in_use)
        assert "Ray dashboard: http://127.0.0.1:" in output and "token" in output
        assert not list(filter(is_alive, family))
        assert masksweep.load(out).progress.state == "stopped"

        so_far = len(reader.folder.list("records"))
        driver = start(*command, env=env)
        wait_for(lambda: reader.folder.list("leases"))
        assert "A study is running" in finish(start(*command), code=1)
        wait_for(lambda: len(reader.folder.list("records")) > so_far)
        family = driver.children(recursive=True)
        driver.kill()
        finish(driver, code=-signal.SIGKILL)
        assert "is stopped" in finish(start("status", out))

        output = finish(start(*command, env=env))
    wait_for(lambda: not any(map(is_alive, family)))  # Ray's own take a minute to give up
    assert f"Report: {out}/report.html" in output and "planted with planted_modular" in output
    assert_same_results(masksweep.load(out), undisturbed)
    assert not list(out.glob("checkpoints/*")) and not list(out.glob("leases/*.json"))
    assert set(Path(env["SOCKET_LOG"]).read_text().splitlines()) == {"local"}


def test_python_runs_it_twice_and_in_the_callers_ray(tmp_path):
    script = f"""
import os, ray, masksweep
from masksweep.sweep.ray.local_ray import local_ray
study, before = {LANGUAGE!r}, dict(os.environ)
try:
    masksweep.run(study, "refused", overrides={{"resources.cpus_per_trial": 9999}})
except masksweep.MasksweepError as error:
    print(error)
assert not ray.is_initialized() and os.environ["HOME"] == before["HOME"]
with local_ray(num_cpus=1, include_dashboard=False):
    first = masksweep.run(study, "run", overrides={{"controls": []}}, quiet=True, report=False)
    second = masksweep.run(study, "run", quiet=True, report=False)
    assert ray.is_initialized()
print(first.progress.trained, second.progress.trained)
"""
    (long_path := tmp_path / ("scratch" * 12)).mkdir()
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env=watched(tmp_path) | {"TMPDIR": str(long_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "Ray dashboard: http://127.0.0.1:" in done.stderr  # in spite of the long path
    refusal, counts = done.stdout.splitlines()
    assert "cpus_per_trial is 9999, but no node" in refusal
    assert counts == "8 5"
    results = masksweep.load(tmp_path / "run")
    assert_same_results(results, run_here(LANGUAGE, tmp_path / "without ray"))
    workers = {
        r.provenance["process"] for r in Reader(tmp_path / "run").folder.read_records().values()
    }
    assert len(workers) == 2  # one for each call, reused by all its trials
    assert set((tmp_path / "sockets.log").read_text().splitlines()) == {"local"}
