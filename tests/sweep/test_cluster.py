"""Studies on a cluster of two worker nodes and an S3 server, while things go wrong."""

import contextlib
import os
import re
import shutil
import signal
import time
from pathlib import Path

import psutil
import pytest
import requests
import torch
from ray.job_submission import JobStatus, JobSubmissionClient

import masksweep
from masksweep.store.run_folder import RunFolder
from tests import own
from tests.studies import assert_same_results, changed
from tests.sweep.processes import LONGER, Reader, finish, start, wait_for, write_study
from tests.sweep.servers import SECRET, lab

ON_GPUS = changed(LONGER, resources={"gpus_per_trial": 1, "pretend_gpus": True})


@pytest.fixture(scope="module")
def servers():
    with lab() as running:
        yield running


def busy_worker(node, model=""):
    """A process of this node that is past its first epochs of a trial."""
    raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
    for process in raylet.children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            if re.search(
                rf"done\): .* planted/{model}.*, epoch [5-9]$", " ".join(process.cmdline()).strip()
            ):
                return process
    return None


def test_a_submitted_job_outlives_its_client_and_a_stop(servers, undisturbed, tmp_path):
    nodes, store = servers
    study = write_study(tmp_path, changed(ON_GPUS, resources={"checkpoint_seconds": 1}))
    client = JobSubmissionClient(nodes.url)

    def submit():
        output = finish(start("submit", study, "--address", nodes.url, "--out", store.uri("job")))
        assert all(word in output for word in ("ray job logs", "ray job stop", "masksweep submit"))
        return re.search(r"masksweep-a-study-\w+", output)[0]

    with Reader(store.uri("job", direct=True)) as reader:
        first = submit()
        wait_for(lambda: len(reader.records) >= 3)
        client.stop_job(first)
        wait_for(lambda: client.get_job_status(first) == JobStatus.STOPPED, pause=0.5)
        assert masksweep.load(store.uri("job")).progress.state == "stopped"
        job = submit()
        metrics = f"http://127.0.0.1:{nodes.cluster.head_node.metrics_export_port}/metrics"
        wait_for(lambda: client.get_job_status(job).is_terminal(), pause=0.5)
    log = client.get_job_logs(job)
    assert client.get_job_status(job) == JobStatus.SUCCEEDED, log
    assert client.get_job_info(job).metadata["study"] == "a study"
    assert_same_results(masksweep.load(store.uri("job")), undisturbed)
    records = reader.folder.read_records().values()
    assert len({r.provenance["host"] for r in records if r.outcome == "finished"}) == 2

    token = {"Authorization": f"Bearer {(Path.home() / '.ray/auth_token').read_text().strip()}"}
    exported = requests.get(metrics, headers=token, timeout=30).text
    for gauge in ("trials", "best_score", "problems_per_second"):
        assert re.search(rf'ray_masksweep_{gauge}{{.*study="a study"', exported)

    assert "is finished" in finish(start("status", store.uri("job")))
    assert b"planted_modular" in reader.folder.read("report.html")
    for directory in ("", "records"):
        for name in reader.folder.list(directory):
            if name.endswith((".json", ".html")):
                assert SECRET.encode() not in reader.folder.read(f"{directory}/{name}".strip("/"))
    actors = requests.get(f"{nodes.url}/logical/actors", headers=token, timeout=30).text
    assert "Worker" in actors and "AWS_SECRET" not in actors
    assert SECRET not in log + str(client.get_job_info(job))


def test_a_killed_worker_a_lost_node_and_a_store_in_trouble_change_nothing(
    servers, undisturbed, tmp_path
):
    (nodes, store), study = servers, write_study(tmp_path, ON_GPUS)
    with Reader(store.uri("rough", direct=True)) as reader:
        driver = start("run", study, "--out", store.uri("rough"), "--address", nodes.address)
        # A trial that will finish, because a pruned one's record does not say that it resumed.
        wait_for(lambda: busy_worker(nodes.workers[0], "planted_modular")).kill()
        for trouble in ("full", "away"):
            store.trouble, store.refusals = trouble, 0
            wait_for(lambda: store.refusals > 12)
            store.trouble = None
            time.sleep(0.6)
        wait_for(lambda: busy_worker(nodes.workers[1]))
        nodes.cluster.remove_node(nodes.workers.pop(), allow_graceful=False)
        nodes.workers.append(nodes.add())
        output = finish(driver)
    assert output.count("Its worker or node died") >= 2
    assert any(r.provenance.get("resumed_at") for r in reader.folder.read_records().values())
    assert_same_results(masksweep.load(store.uri("rough")), undisturbed)


def test_a_killed_driver_and_a_truncated_checkpoint_change_nothing(servers, undisturbed, tmp_path):
    nodes, out, other = servers[0], tmp_path / "run", tmp_path / "neighbour"
    command = ["run", write_study(tmp_path, ON_GPUS), "--address", nodes.address]
    with Reader(out):
        driver = start(*command, "--out", out)
        worker = wait_for(lambda: busy_worker(nodes.workers[0]))
        wait_for(lambda: list(out.glob("checkpoints/*.safetensors")))
        driver.kill()
        finish(driver, code=-signal.SIGKILL)
        worker.wait(60)
        for checkpoint in out.glob("checkpoints/*.safetensors"):
            os.truncate(checkpoint, checkpoint.stat().st_size // 2)
        # Another study shares the cluster meanwhile.
        neighbour = start(*command, "--out", other, "--set", "models=planted_entangled")
        finish(start(*command, "--out", out))
        finish(neighbour)
    assert_same_results(masksweep.load(out), undisturbed)
    assert masksweep.load(other).candidates.model.tolist() == ["planted_entangled"] * 4
    assert RunFolder(out).list("checkpoints") == []


def test_a_job_brings_the_users_files_and_code_and_reports_their_errors(servers, tmp_path):
    nodes, home = servers[0], tmp_path / "laptop"
    study = own.write_study(home)
    (home / "mine.py").write_text(own.CODE.replace("# trouble", own.RAISE_IN_MASK_TRAINING))
    submitted = finish(start("submit", study, "--address", nodes.url, "--out", tmp_path / "run"))
    shutil.rmtree(home)
    client, job = JobSubmissionClient(nodes.url), re.search(r"masksweep-own-\w+", submitted)[0]
    wait_for(lambda: client.get_job_status(job).is_terminal(), pause=0.5)
    assert client.get_job_info(job).driver_exit_code == 1, client.get_job_logs(job)
    results = masksweep.load(tmp_path / "run")
    assert results.base_models.status.tolist() == ["passed"]
    assert set(results.candidates.status) == {"failed"}
    assert set(results.candidates.reason) == {"ValueError: no masks, please"}


def test_what_cannot_work_is_refused(servers, tmp_path):
    (nodes, store), study = servers, write_study(tmp_path)
    wrong_token = {"env": {**os.environ, "RAY_AUTH_TOKEN": "wrong"}}
    uri, nobody = store.uri("refused"), "127.0.0.1:1"
    cases = [
        ("Nothing answers", ["submit", "--address", f"http://{nobody}", "--out", uri], {}),
        ("Nothing answers", ["run", "--address", nobody, "--out", tmp_path / "a"], {}),
        ("needs its token", ["submit", "--address", nodes.url, "--out", uri], wrong_token),
        ("needs its token", ["run", "--address", nodes.address, "--out", uri], wrong_token),
        ("torch cannot", ["run", "--address", nodes.address, "--out", tmp_path / "b"], {}),
        ("absolute path", ["submit", "--address", nodes.url, "--out", "runs/here"], {}),
        ("Cannot write", ["run", "--out", uri.replace("//lab", "//no-such-bucket")], {}),
        (
            "is 2, but no node has more than 1 GPUs",
            ["submit", "--address", nodes.url, "--out", uri, "--set", "resources.gpus_per_trial=2"],
            {},
        ),
    ]
    for message, (command, *options), popen in cases:
        if message == "torch cannot" and torch.cuda.is_available():
            continue  # then the nodes' pretend GPU is a real one
        assert message in finish(start(command, study, *options, **popen), code=1)


def test_a_signal_during_an_upload_publishes_no_torn_object(servers):
    folder, content = RunFolder(servers[1].uri("signals")), os.urandom(3_000_000)
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for number in range(1, 30):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, number * 0.001)
                folder.write(str(number), content)
                time.sleep(5)
    finally:
        signal.signal(signal.SIGALRM, before)
    assert folder.list() and all(folder.read(name) == content for name in folder.list())
