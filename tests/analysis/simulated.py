"""Studies made of random numbers, in the declared schemas, with effects of a chosen size."""

import hashlib
import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from masksweep.analysis import ablation_score, delta, estimate_effects, select_configurations
from masksweep.analysis.results import Results
from masksweep.analysis.selection import AXES
from masksweep.analysis.statistics import MASK_CONTROLS
from masksweep.core.settings import Range
from masksweep.models.catalogue import MODELS
from masksweep.store.progress import Progress
from masksweep.store.run_folder import RunFolder
from masksweep.store.schemas import SCHEMAS
from masksweep.study.controls import CONTROLS
from masksweep.study.resolved import Experiment, Study
from masksweep.study.stored import write_study

GRID = {"lr": [0.01, 0.003], "init": [0.05, 0.0], "start": ["all", "last"], "epochs": 10}
RANGES = {
    "lr": [0.01],
    "init": {"low": -0.1, "high": 0.1},
    "penalty": {"low": 1e-7, "high": 1e-3, "log": True},
    "trials": 10,
}
MAGNITUDE = {"method": "magnitude", "keep": [0.4, 0.2, 0.1], "repeats": 1}
PARTITIONS = ["sub_target_acc", "sub_other_acc", "abl_target_acc", "abl_other_acc"]
TENSOR_SIZE = 50_000
# Mean accuracies on those partitions.
TYPICAL = {
    "trained": [0.97, 0.33, 0.45, 0.92],
    "random": [0.9, 0.35, 0.34, 0.3],
    "random_mask": [np.nan, np.nan, 0.95, 0.95],
    "complement_mask": [np.nan, np.nan, 0.95, 0.85],
    "random_damage": [np.nan, np.nan, 0.45, 0.45],
}


def simulate(
    tasks=("subject_verb_singular",),
    models=("bert_tiny_pretrained",),
    subroutines=("subject", "verb"),
    seeds=(0, 1, 2),
    masks=None,
    tensors=12,
    controls=("random_network", "random_mask"),
) -> Results:
    experiments = [
        Experiment(
            task=task,
            model=model,
            builtin_task=task,
            builtin_model=model if model in MODELS else "bert_tiny_pretrained",
            subroutines=subroutines,
            data={},
            pretrain={},
            base={"seeds": list(seeds), "epochs": 8},
            masks=GRID | (masks or {}),
        )
        for task in tasks
        for model in models
    ]
    rows = {name: [] for name in SCHEMAS}
    for experiment, seed in itertools.product(experiments, seeds):
        _BaseModel(experiment, seed, tensors, controls, rows).add_rows()
    frames = {name: pd.DataFrame(rows[name], columns=SCHEMAS[name].names) for name in SCHEMAS}

    candidates, runs = frames["candidates"], frames["runs"]
    candidates["score"] = ablation_score(candidates.abl_target_acc, candidates.abl_other_acc)
    candidates["selected"] = candidates.index.isin(select_configurations(candidates).index)
    runs["delta_sub"] = delta(runs.sub_target_acc, runs.sub_other_acc)
    runs["delta_abl"] = delta(runs.abl_target_acc, runs.abl_other_acc)
    frames["effects"] = estimate_effects(runs)
    frames["epochs"] = pd.concat(
        [_epochs(frames["base_models"], "val_acc"), _epochs(candidates, "subroutine_acc")]
    ).reindex(columns=SCHEMAS["epochs"].names)

    return Results(
        **{name: _arrow(name, frame).to_pandas() for name, frame in frames.items()},
        study=Study(name="simulated", experiments=experiments, controls=controls, resources={}),
        progress=Progress(state="finished", updated=0),
    )


def emptied(results, *names):
    return replace(results, **{name: getattr(results, name).iloc[:0] for name in names})


def changed(results, name, where, **values):
    """With new values in the rows of one table that a query matches."""
    table = getattr(results, name).copy()
    matches = table.eval(where)
    assert matches.any()
    for column, value in values.items():
        table[column] = table[column].mask(matches, value)
    return replace(results, **{name: table})


def with_settings(results, **sections):
    """With other settings in its study, and the same tables."""
    experiments = []
    for each in results.study.experiments:
        settings = each.model_dump()
        for name, value in sections.items():
            settings[name] = settings[name] | value if isinstance(value, dict) else value
        experiments.append(Experiment(**settings))
    return replace(results, study=results.study.model_copy(update={"experiments": experiments}))


def nothing_passed(results):
    results = changed(results, "candidates", "status != 'pruned'", status="below_gate")
    results = changed(results, "candidates", "index >= 0", selected=False, subroutine_acc=0.62)
    return emptied(results, "runs", "layers", "overlap", "effects")


def unfinished(results):
    return replace(results, progress=Progress(state="stopped", updated=0))


def write_run_folder(results, path):
    folder = RunFolder(path)
    folder.create()
    write_study(folder, results.study)
    folder.write_progress(results.progress)
    for name in SCHEMAS:
        folder.write_table(name, _arrow(name, getattr(results, name)))
    return path


def _arrow(name, frame):
    if frame.empty:
        return SCHEMAS[name].empty_table()
    return pa.Table.from_pandas(frame, SCHEMAS[name]).replace_schema_metadata()


def _id(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


class _BaseModel:
    def __init__(self, experiment, seed, tensors, controls, rows):
        self.experiment, self.rows = experiment, rows
        self.controls = ["trained", *(CONTROLS[name] for name in controls)]
        self.key = {"task": experiment.task, "model": experiment.model, "base_model": seed}
        self.random = np.random.default_rng(int(_id(self.key), 16))
        names = ["attention.self.query", "attention.self.value", "intermediate.dense"]
        self.tensors = [
            f"bert.encoder.layer.{i // 3}.{names[i % 3]}.weight" for i in range(tensors)
        ]

    def add_rows(self):
        first, second = self.experiment.subroutines
        accuracies = [name for name in SCHEMAS["base_models"].names if name.endswith("_acc")]
        self.rows["base_models"].append(
            self.key
            | {"id": _id(self.key), "stage": "base", "lr": 1e-4, "batch_size": 32, "seconds": 20.0}
            | {"status": "passed", "selected": True, "epochs": 8, "epochs_run": 8}
            | {"subroutine_a": first, "subroutine_b": second}
            | dict(zip(accuracies, self.random.uniform(0.96, 1, len(accuracies)), strict=True))
        )
        for subroutine in (first, second):
            self.add_search(subroutine)
        for comparison, subroutine in [("within", first), ("within", second), ("between", None)]:
            level = 0.5 if subroutine else 0.1
            self.rows["overlap"] += [
                self.key
                | {"comparison": comparison, "subroutine": subroutine, "tensor": tensor}
                | {"position": position, "iou": self.near(level, 0.05), "chance_iou": 0.01}
                for position, tensor in enumerate(self.tensors)
            ]

    def add_search(self, subroutine):
        masks = self.experiment.masks
        candidates = []
        for settings in self.points():
            row = self.trial(subroutine, settings, "trained", noise=0.15)
            status = ["passed", "below_gate", "pruned"][max(len(candidates) % 5 - 2, 0)]
            if status == "pruned" and masks.method == "magnitude":
                status = "below_gate"
            if status != "passed":
                row |= {"status": status, "subroutine_acc": self.near(0.55, 0.1)}
            if status == "pruned":
                row |= dict.fromkeys(PARTITIONS, np.nan) | {"epochs_run": masks.epochs // 2}
            candidates.append(row | {"seconds": 1.1 * row["epochs_run"]})
        self.rows["candidates"] += candidates

        best = select_configurations(pd.DataFrame(candidates)).iloc[0]
        settings = best[list(masks.axes)].to_dict()
        for control, repeat in itertools.product(self.controls, range(masks.repeats)):
            which = {"control": control, "repeat": repeat}
            run = self.trial(subroutine, settings | which, control, noise=0.04)
            if control in MASK_CONTROLS:
                run |= {"subroutine_acc": np.nan, "epochs": 0, "epochs_run": 0}
            self.rows["runs"].append(run | {"seconds": 0.1 + 1.1 * run["epochs_run"]})
            self.rows["layers"] += [
                run | {"tensor": tensor, "position": position, "masked_weights": TENSOR_SIZE}
                | {"kept_weights": kept, "kept_share": kept / TENSOR_SIZE}
                for position, tensor in enumerate(self.tensors)
                for kept in [int(TENSOR_SIZE * 10 ** self.random.uniform(-3, -1))]
            ]  # fmt: skip

    def points(self):
        masks = self.experiment.masks
        axes = {name: masks.axes[name] for name in AXES if name in masks.axes}
        if masks.has_range:
            return [{n: self.draw(a) for n, a in axes.items()} for _ in range(masks.trial_count)]
        return [dict(zip(axes, point, strict=True)) for point in itertools.product(*axes.values())]

    def draw(self, axis):
        if not isinstance(axis, Range):
            return axis[self.random.integers(len(axis))]
        space = np.geomspace if axis.log else np.linspace
        return self.random.choice(space(axis.low, axis.high, 1000))

    def trial(self, subroutine, settings, control, noise):
        masks, masked = self.experiment.masks, TENSOR_SIZE * len(self.tensors)
        epochs = 0 if masks.method == "magnitude" else masks.epochs
        return (
            self.key
            | settings
            | {"method": masks.method, "unit": masks.unit}
            | {"id": _id(self.key, subroutine, settings), "subroutine": subroutine}
            | {"status": "passed", "ablation": "zero", "epochs": epochs, "epochs_run": epochs}
            | {"subroutine_acc": self.random.uniform(0.92, 1), "masked_weights": masked}
            | {"kept_weights": int(masked * 10 ** self.random.uniform(-2.5, -0.5))}
            | {c: self.near(m, noise) for c, m in zip(PARTITIONS, TYPICAL[control], strict=True)}
        )

    def near(self, mean, noise):
        return round(min(max(mean + noise * self.random.normal(), 0), 1), 3)


def _epochs(trials, final):
    rows = trials[["id", "epochs_run", final]].loc[trials.index.repeat(trials.epochs_run)]
    epoch = rows.groupby(level=0).cumcount() + 1
    accuracy = 0.25 + (rows[final] - 0.25) * (epoch / rows.epochs_run) ** (1 / (2 + rows.index % 5))
    columns = {"val_acc": accuracy} if final == "val_acc" else {"hard_acc": accuracy}
    if final != "val_acc":
        columns |= {"soft_acc": accuracy**0.5, "temperature": 200 ** (epoch / rows.epochs_run)}
    return rows[["id"]].assign(epoch=epoch, loss=1 - accuracy, train_seconds=1.0, **columns)
