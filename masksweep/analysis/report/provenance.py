"""What a reader needs to repeat a study: its data, settings, libraries and method."""

import base64
import io
import json
from typing import Any

import numpy as np
from PIL import Image

from masksweep.analysis import paper, rule, settings
from masksweep.analysis.results import Results
from masksweep.analysis.wording import counted, listed
from masksweep.datasets.problems import subroutines_of
from masksweep.store.problem_files import ProblemFile
from masksweep.store.run_folder import RunFolder
from masksweep.study.resolved import Experiment

SAMPLES, MOST_EXPERIMENTS = 2, 31


def describe(results: Results) -> dict[str, Any]:
    study = results.study
    experiments = study.experiments[:MOST_EXPERIMENTS] if study else []
    folder = RunFolder(results.location) if results.location else None
    index = (folder.read_json("inputs.json") if folder else None) or {}
    return {
        "versions": json.loads((folder.read_intact("versions.json") if folder else None) or "{}"),
        "experiments": [
            {
                "name": f"{each.task} with {each.model}",
                "method": _method(each, study.controls if study else []),
                "settings": [
                    (key, settings.written(value)) for key, value in _settings(each).items()
                ],
                "samples": _samples(each, folder, index) if folder else [],
            }
            for each in experiments
        ],
    }


def _settings(experiment: Experiment) -> dict[str, Any]:
    model = experiment.model_entry.arguments
    given = {
        f"model.{k}": v for k, v in model.items() if v is not None and not experiment.builtin_model
    }
    if circuits := experiment.circuits:
        data = {
            f"data.{key}": getattr(experiment.data, key) for key in ("train", "val", "test", "seed")
        }
        own = {
            f"behaviours.{k}": v for k, v in experiment.task_entry.arguments["behaviours"].items()
        }
        return (
            given
            | own
            | data
            | {"base.gate": experiment.base.gate}
            | {f"masks.{k}": v for k, v in circuits}
        )
    return given | {"base.seeds": experiment.base.seeds} | settings.effective(experiment)


def _method(experiment: Experiment, controls: list[str]) -> str:
    opening = f"We used masksweep, which follows {paper.CITATION}."
    if circuits := experiment.circuits:
        controls = [name for name in controls if name in ("random_mask", "random_damage")]
        methods = {"learned": "a learned mask", "integrated_gradients": "integrated gradients"}
        units = {"head_and_mlp": "attention heads and MLP blocks"}.get(
            circuits.unit, f"{circuits.unit}s"
        )
        text = (
            f"For each behaviour we ranked the {units} of {experiment.model} by "
            f"{listed(methods.get(m, m) for m in circuits.method)}, with "
            f"{counted(circuits.repeats, 'seed')}, and "
            f"took the smallest subnetwork that retained {circuits.gate:.0%} of the "
            "behaviour on validation data. "
            "On test data we kept and removed each subnetwork, and removed the units "
            "that no other behaviour's shares. "
            "Intervals come from resampling groups of examples and the seeds."
        )
    else:
        masks = experiment.masks
        text = (
            f"On each of {counted(len(experiment.base.seeds), 'base model')} that "
            "reached an accuracy of "
            f"{experiment.base.gate:g} on the odd-one-out task, we searched for a mask "
            f"over the {masks.unit}s of each "
            f"subroutine by {masks.method.replace('_', ' ')}. Among the candidates that "
            f"reached {masks.gate:g} on validation "
            "data, we chose the one whose ablation hurt its own subroutine most "
            "relative to the other, and measured "
            f"{counted(masks.repeats, 'repeat')} of it on test data. "
            + (
                "Intervals come from resampling the problems' items and the repeats."
                if experiment.studies_one_network
                else "Intervals are t intervals over base models."
            )
        )
    against = (
        f" and each control ({listed(name.replace('_', ' ') for name in controls)})"
        if controls
        else ""
    )
    return (
        f"{opening} {text} We call a subroutine modular if {rule.LEVEL:.0%} intervals "
        "show that its subnetwork favours it, that "
        f"the ablation hurts it selectively by more than {rule.SIZEABLE} beyond the "
        f"intact model{against}, and that "
        f"the other subroutine keeps over {rule.SPARED:.0%} of its margin over chance."
    )


def _samples(
    experiment: Experiment, folder: RunFolder, index: dict[str, Any]
) -> list[dict[str, Any]]:
    """Test problems that need each subroutine, as texts or as pictures in base 64."""
    found = []
    for subroutine in [] if experiment.circuits else subroutines_of(experiment.subroutines):
        digest = index.get(experiment.problem_set(subroutine.target, "test").key, {}).get("digest")
        if not (digest and folder.read_intact(f"data/{digest}.parquet")):
            continue
        file = ProblemFile(folder, digest)
        items: Any = next(file.images()) if file.image_size else file.texts()
        for problem in file.index[:SAMPLES]:
            own = [items[number] for number in problem]
            found.append(
                {
                    "needs": subroutine.name,
                    "texts": [] if file.image_size else own,
                    "images": list(map(_png, own)) if file.image_size else [],
                }
            )
    return found


def _png(image: np.ndarray) -> str:
    Image.fromarray(image).save(buffer := io.BytesIO(), "png")
    return base64.b64encode(buffer.getvalue()).decode()
