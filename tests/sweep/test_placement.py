import json
import re
from dataclasses import replace
from pathlib import Path

import jsonschema
import pytest
import ray
import yaml

from masksweep.core.errors import MasksweepError
from masksweep.store.records import Record
from masksweep.study.loading import load_study
from masksweep.sweep.method.inputs import Inputs
from masksweep.sweep.method.plan import Forecast
from masksweep.sweep.ray import nodes as ray_nodes
from masksweep.sweep.ray import waiting
from masksweep.sweep.ray.placement import NodeShape, Placement, Share

CLUSTER_FILE = Path(__file__).parents[2] / "cluster.yaml"
LAPTOP, SERVER, GPU = NodeShape(8, 0, 16), NodeShape(64, 0, 128), NodeShape(16, 2, 64)


def place(model, nodes, **resources):
    task = "inside_contact" if "res" in model else "anaphora_plural"
    study = load_study({"tasks": task, "models": model, "resources": resources})
    return Placement(study, nodes).per_trial(study.experiments[0])[:2]


@pytest.mark.parametrize(
    ("model", "nodes", "expected"),
    [
        ("bert_tiny", [LAPTOP], (1, 0)),
        ("resnet50", [SERVER], (5, 0)),
        ("resnet50", [LAPTOP, GPU], (1, 1)),
        ("bert_small", [LAPTOP, GPU], (1, 1)),  # its cards are not known yet
        ("bert_small", [replace(GPU, card_bytes=16e9)], (1, 0.2)),
        ("bert_small", [replace(GPU, card_bytes=80e9)], (1, 0.125)),  # as many as it has cores
        ("resnet50", [replace(GPU, card_bytes=80e9)], (1, 0.1428)),
    ],
)
def test_automatic_resources_fit_the_model(model, nodes, expected):
    assert place(model, nodes) == expected


@pytest.mark.parametrize(
    ("resources", "message"),
    [
        ({"gpus_per_trial": 4}, "is 4, but no node has more than 2 GPUs"),
        ({"cpus_per_trial": 65, "gpus_per_trial": 0}, "is 65, but no node has more than 64 CPUs"),
        ({"cpus_per_trial": 32}, "is 32, but no node with a GPU has more than 16 CPUs"),
        ({"gpus_per_trial": 1.5}, "must be whole"),
    ],
)
def test_what_no_node_can_hold_is_refused_with_both_numbers(resources, message):
    with pytest.raises(MasksweepError, match=message):
        place("bert_tiny", [SERVER, GPU], **resources)


def test_a_cluster_that_scales_from_zero_counts_its_future_workers(tmp_path, monkeypatch):
    (tmp_path / "ray_bootstrap_config.yaml").write_text(CLUSTER_FILE.read_text())
    monkeypatch.setenv("HOME", str(tmp_path))
    nodes = [NodeShape(0, 0), *ray_nodes._startable_nodes()]
    assert place("resnet50", nodes) == (1, 1)
    with pytest.raises(MasksweepError, match="more than 1 GPUs"):
        place("resnet50", nodes, gpus_per_trial=2)


def test_the_cluster_file_is_valid_and_closed_to_the_world():
    config = yaml.safe_load(CLUSTER_FILE.read_text())
    schema = Path(ray.__file__).parent / "autoscaler" / "ray-schema.json"
    jsonschema.validate(config, json.loads(schema.read_text()))
    assert config["auth_mode"] == "token"
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]
    assert f"=={ray.__version__.rpartition('.')[0]}." in " ".join(config["setup_commands"])
    assert re.search(r"--python \d\.\d+\.\d+ .*--exclude-newer", " ".join(config["setup_commands"]))
    kinds = config["available_node_types"]
    assert all(kind["node_config"]["SecurityGroupIds"] for kind in kinds.values())
    assert kinds["gpu"]["min_workers"] == 0
    assert all((CLUSTER_FILE.parent / path).exists() for path in config["file_mounts"].values())


def test_a_users_model_gets_a_whole_card_until_its_kind_of_trial_is_measured():
    model = {"name": "mine", "huggingface": "someone/model"}
    study = load_study(
        {"tasks": "anaphora_plural", "models": model, "masks": {"start": ["all", "last"]}}
    )
    to_do, placement = Forecast.of(study, Inputs(None), {}).to_do, Placement(study, [GPU])
    base, by_start = to_do["base"][0], {r.labels["mask_start"]: r for r in to_do["search"]}
    first, last = by_start["all"], by_start["last"]

    def after(request, gigabytes, parts=1):
        facts = {"card_bytes": 24e9, "gpu_bytes": gigabytes * 1e9, "batch_parts": parts}
        placement.observe(replace(request, record=Record("finished", provenance=facts)))
        return [placement.per_trial(r.experiment, r.work).gpus for r in (base, first, last)]

    assert after(base, 2) == [0.1666, 1, 1]
    assert after(last, 1) == [0.1666, 1, 0.1666]
    assert after(first, 3) == [0.25] * 3
    assert after(first, 3, parts=2) == [0.5] * 3


def test_kuberay_with_no_gpu_up_never_falls_back_to_cpus():
    unknown = NodeShape(float("inf"), float("inf"))
    with pytest.raises(MasksweepError, match=r"Set resources\.gpus_per_trial"):
        place("bert_tiny", [LAPTOP, unknown])
    assert place("bert_tiny", [LAPTOP, unknown], gpus_per_trial=1) == (1, 1)


def test_a_job_runs_no_more_trials_than_its_affinity_has_cores():
    study = load_study({"tasks": "anaphora_plural", "models": "bert_tiny"})
    placement = Placement(study, [replace(SERVER, usable_cpus=8)])
    assert placement.summary() == "Trials run on CPUs, 8 at a time."
    assert placement.per_trial(study.experiments[0]).threads == 1


def test_waiting_is_told_and_ends_only_where_no_node_fits(monkeypatch):
    now, said, nodes = [0.0], [], [GPU]
    monkeypatch.setattr(waiting.time, "monotonic", lambda: now[0])
    watch = waiting.Waiting(5, lambda: nodes, said.append)
    for now[0] in (10, 70, 80, 1000):
        watch.go_on(Share(1, 1, 1))
    assert len(said) == 2 and "busy" in said[-1]
    nodes[0] = LAPTOP
    watch.end()
    now[0] += 100
    watch.go_on(Share(1, 1, 1))
    assert "waited for a node with 1 CPU and 1 GPUs" in said[-1]
    now[0] += 300
    with pytest.raises(MasksweepError, match="No node with"):
        watch.go_on(Share(1, 1, 1))
