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
    if not experiment.circuits:
        return f"{opening} {_mask_search(experiment)} {_modular(controls)}"
    controls = [name for name in controls if name in ("random_mask", "random_damage")]
    judged = _modular(controls) if len(experiment.subroutines) > 1 else _localised(controls)
    return f"{opening} {_circuit_search(experiment)} {judged}"


def _mask_search(experiment: Experiment) -> str:
    base, masks = experiment.base, experiment.masks
    sizes = ", with the penalty steered to each of several sizes" if masks.is_steered else ""
    intervals = (
        "come from resampling the problems' items and the repeats"
        if experiment.studies_one_network
        else "are t intervals over base models"
    )
    spare = (
        f" We added {len(base.added_seeds)} of the base models because the others left a verdict "
        "open, and did not adjust the intervals for that."
    )
    return (
        f"Of {counted(len(base.seeds), 'base model')}, we studied those that reached an accuracy "
        f"of {base.gate:g} on the odd-one-out task. For each subroutine we searched for a mask "
        f"over the {masks.unit}s by {masks.method.replace('_', ' ')}{sizes}. Among the candidates "
        f"that reached {masks.gate:g} on validation data, we chose the one whose ablation hurt its "
        "own subroutine most relative to the other, and measured "
        f"{counted(masks.repeats, 'repeat')} of it on test data. Intervals {intervals}."
    ) + spare * bool(base.added_seeds)


def _circuit_search(experiment: Experiment) -> str:
    circuits = experiment.circuits
    assert circuits is not None
    methods = {"learned": "a learned mask", "integrated_gradients": "integrated gradients"}
    units = {"head_and_mlp": "attention heads and MLP blocks"}.get(
        circuits.unit, f"{circuits.unit}s"
    )
    source = experiment.model_entry
    model = experiment.model if source.locations else source.arguments["pretrained"]
    return (
        f"For each behaviour we ranked the {units} of {model} by "
        f"{listed(methods.get(m, m) for m in circuits.method)}, with "
        f"{counted(circuits.repeats, 'seed')}, and took the smallest subnetwork that retained "
        f"{circuits.gate:.0%} of the behaviour on validation data. On test data we kept and "
        "removed each subnetwork, and removed only the units that no other subnetwork has. "
        "Intervals come from resampling groups of examples and the seeds."
    )


def _modular(controls: list[str]) -> str:
    names = listed(name.replace("_", " ") for name in controls)
    against = f" and each control ({names})" if controls else ""
    exceptions = {
        "random_network": " A random network whose masks miss the gate does not count.",
        "random_damage": " Random damage need not be beaten in a double dissociation.",
    }
    return (
        f"We call a subroutine modular if {rule.LEVEL:.0%} intervals show that its subnetwork "
        f"favours it, that the ablation hurts it selectively by more than {rule.SIZEABLE} beyond "
        f"the intact model{against}, and that the other subroutine keeps over {rule.SPARED:.0%} of "
        "its margin over chance." + "".join(exceptions.get(name, "") for name in controls)
    )


def _localised(controls: list[str]) -> str:
    against = (
        ", both by more than for a random one of its size, unless removing that costs half as well"
    ) * ("random_mask" in controls)
    return (
        f"We call a behaviour localised if {rule.LEVEL:.0%} intervals show that its subnetwork "
        f"alone retains over {rule.SPARED:.0%} of it, and that removing the subnetwork costs over "
        f"{rule.SIZEABLE:.0%}{against}."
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
