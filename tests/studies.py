"""Tiny studies, and ways to run and compare them."""

import copy

import pandas as pd

import masksweep
from masksweep.core.settings import Resources
from masksweep.store.node_cache import NodeCache
from masksweep.store.run_folder import RunFolder
from masksweep.store.schemas import SCHEMAS
from masksweep.study.loading import load_study
from masksweep.sweep.method.inputs import Inputs
from masksweep.sweep.method.plan import Forecast, Plan
from masksweep.trainables.trial import Trial
from masksweep.trainables.workspace import Workspace

PLANTED = {
    "tasks": "planted",
    "models": "planted_modular",
    "data": {"train": 128, "val": 48, "test": 48},
    "base": {"seeds": [0]},
    "masks": {"lr": 0.05, "init": [0.05, 0], "start": "all", "penalty": 1e-4, "epochs": 6},
    "resources": {"cpus_per_trial": 1},
}
PLANTED["masks"] |= {"repeats": 2}

LANGUAGE = {
    "tasks": "subject_verb_singular",
    "models": "bert_tiny",
    "data": {"train": 24, "val": 12, "test": 12},
    "base": {"seeds": [0], "epochs": 2, "lr": 1e-3, "batch_size": 8, "gate": 0},
    "masks": {"lr": 0.01, "init": 0.01, "start": ["all", "last"], "epochs": 3, "batch_size": 8},
    "resources": {"cpus_per_trial": 1},
}
LANGUAGE["masks"] |= {"penalty": 1e-8, "gate": 0, "repeats": 1}
PLANTED["controls"] = LANGUAGE["controls"] = ["random_network", "random_mask"]

VISION = {**LANGUAGE, "tasks": "inside_contact", "models": "resnet_tiny"}
VISION["data"] = {**LANGUAGE["data"], "image_size": 32}


def changed(study, **sections):
    """A copy, with mappings merged into their sections and other values replaced."""
    study = copy.deepcopy(study)
    for name, value in sections.items():
        study[name] = {**study.get(name, {}), **value} if isinstance(value, dict) else value
    return study


def run_here(study, out):
    return masksweep.run(study, out, address="none", quiet=True, report=False)


def assert_same_results(first, second):
    for name in SCHEMAS:
        left, right = (
            getattr(results, name).drop(columns=["seconds", "train_seconds"], errors="ignore")
            for results in (first, second)
        )
        pd.testing.assert_frame_equal(left, right, check_exact=True, obj=name)


class Bench:
    """A study's plan and a workspace, for carrying out trials by hand."""

    def __init__(self, study, path, cache_gb=1, device="cpu"):
        self.folder = RunFolder(path / "run")
        self.folder.create()
        study, inputs = load_study(study), Inputs(self.folder)
        Forecast.of(study, inputs, {})
        inputs.prepare(self.folder, lambda line: None)
        self.workspace = Workspace(self.folder, NodeCache(path / "cache", cache_gb), device)
        self.plan = Plan(study, inputs, self.folder.read_records())

    def work(self, step, **labels):
        """The first such work. Whatever it depends on is carried out."""
        while True:
            for request in self.plan.requests:
                if request.step == step and labels.items() <= request.labels.items():
                    return request.work
            request = self.plan.take()
            self.plan.answer(request, self.trial(request.work).run())

    def trial(self, work, **resources):
        return Trial(work, self.workspace, Resources(**resources))
