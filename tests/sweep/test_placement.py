import json
from pathlib import Path

import jsonschema
import pytest
import ray
import yaml

from masksweep.core.errors import MasksweepError
from masksweep.study.loading import load_study
from masksweep.sweep.ray import cluster
from masksweep.sweep.ray.placement import NodeShape, Placement

CLUSTER_FILE = Path(__file__).parents[2] / "cluster.yaml"
LAPTOP, SERVER, GPU = NodeShape(8, 0, 16), NodeShape(64, 0, 128), NodeShape(16, 2, 64)


def place(model, nodes, **resources):
    task = "inside_contact" if "res" in model else "anaphora_plural"
    study = load_study({"tasks": task, "models": model, "resources": resources})
    return Placement(study, nodes).per_trial(study.experiments[0])


@pytest.mark.parametrize(
    ("model", "nodes", "expected"),
    [
        ("bert_tiny", [LAPTOP], (1, 0)),
        ("resnet50", [SERVER], (5, 0)),
        ("resnet50", [LAPTOP, GPU], (1, 1)),
        ("bert_small", [LAPTOP, GPU], (1, 0.25)),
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
    nodes = [NodeShape(0, 0), *cluster._startable_nodes()]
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
    kinds = config["available_node_types"]
    assert all(kind["node_config"]["SecurityGroupIds"] for kind in kinds.values())
    assert kinds["gpu"]["min_workers"] == 0
    assert all((CLUSTER_FILE.parent / path).exists() for path in config["file_mounts"].values())
