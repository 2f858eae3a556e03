"""From a preset's name, a file or a mapping to a resolved study."""

import copy
import os
from collections.abc import Iterable, Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from masksweep.datasets.catalogue import TASKS
from masksweep.errors import MasksweepError, suggestion
from masksweep.models.catalogue import MODELS
from masksweep.study import document
from masksweep.study.resolved import Experiment, Study
from masksweep.study.settings import DataSettings
from masksweep.study.written import Choice, Overrides, WrittenStudy, validate

MAX_TRIALS = 100_000

StudySource = str | os.PathLike[str] | Mapping[str, Any]


def preset_text(name: str) -> str:
    files = resources.files("masksweep.study") / "presets"
    presets = {file.name.removesuffix(".yaml"): file for file in files.iterdir()}
    if name not in presets:
        raise MasksweepError(f"There is no preset {name!r}. {suggestion(name, sorted(presets))}")
    return presets[name].read_text(encoding="utf-8")


def parse_overrides(assignments: Iterable[str]) -> dict[str, Any]:
    """Read the command line's KEY=VALUE pairs."""
    overrides: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, value = (part.strip() for part in assignment.partition("="))
        if not (key and equals):
            raise MasksweepError(f"--set {assignment!r}: write KEY=VALUE, such as masks.epochs=10.")
        if key in overrides:
            raise MasksweepError(f"--set {key} is given twice. Keep one.")
        overrides[key] = document.parse(value, f"--set {key}")
    return overrides


def load_study(source: StudySource, overrides: Mapping[str, Any] | None = None) -> Study:
    content, origin, name = _read(source)
    if not isinstance(content, dict):
        raise MasksweepError(
            f"{origin} should hold keys such as `tasks:` and `models:`. "
            "`masksweep init quickstart` prints an example."
        )
    for key, value in (overrides or {}).items():
        _assign(content, key, value)
    written = validate(content, origin + (" with --set" if overrides else ""))
    study = Study(
        name=written.name or name,
        experiments=_pair(written, set(overrides or ()), origin),
        controls=written.controls,
        resources=written.resources,
    )
    trials = sum(map(_most_trials, study.experiments))
    if trials > MAX_TRIALS:
        raise MasksweepError(
            f"{origin} has up to {trials:,} trials, and the limit is {MAX_TRIALS:,}. "
            "Shorten the lists under `masks` or `base`, or split the study."
        )
    return study


def named_files(source: str, overrides: Mapping[str, Any]) -> list[Path]:
    """The study file, and the files that it names by relative paths. A preset has none."""
    path = Path(source).expanduser()
    return [path] if path.is_file() else []


def default_out(study: Study) -> str:
    if "/" in study.name or study.name in (".", ".."):
        raise MasksweepError(f"The study's name {study.name!r} is no folder name. Give --out.")
    return f"runs/{study.name}"


def data_settings(task: str, overrides: Mapping[str, Any]) -> DataSettings:
    """A task's data settings, as a study with these overrides would have them."""
    least_demanding = {"text": "bert_tiny", "image": "resnet_tiny", "symbol": "planted_modular"}
    study = {
        "tasks": task,
        "models": least_demanding[TASKS[task].input if task in TASKS else "text"],
    }
    return load_study(study, overrides).experiments[0].data


def _read(source: StudySource) -> tuple[Any, str, str]:
    """The content, what errors call it, and the study's default name."""
    if isinstance(source, Mapping):
        return copy.deepcopy(dict(source)), "study", "study"
    path = Path(source).expanduser()
    if path.name == source and not path.suffix and not path.is_file():
        return document.parse(preset_text(path.name), path.name), path.name, path.name
    try:
        with path.open("rb") as file:
            text = file.read(document.MAX_BYTES + 1)
    except OSError as error:
        raise MasksweepError(
            f"Cannot read the study file {path}: {error.strerror}. Give a YAML file or a preset."
        ) from None
    return document.parse(text, str(path)), str(path), path.stem


def _assign(content: dict[str, Any], key: str, value: Any) -> None:
    *sections, last = key.split(".")
    for section in sections:
        inner = content.get(section) or {}
        if not isinstance(inner, dict):
            raise MasksweepError(f"--set {key}: {section} has no keys. Set it as a whole.")
        content[section] = dict(inner)  # a copy, because YAML aliases share mappings
        content = content[section]
    content[last] = value


def _pair(written: WrittenStudy, forced: set[str], origin: str) -> list[Experiment]:
    tasks = _checked(written.tasks, TASKS, "task", origin)
    models = _checked(written.models, MODELS, "model", origin)
    experiments = [
        _resolve(written, task, model, forced, origin)
        for task in tasks
        for model in models
        if TASKS[task.builtin].input == MODELS[model.builtin].input
    ]
    for kind, other, choices in (("task", "model", tasks), ("model", "task", models)):
        for choice in choices:
            if all(getattr(experiment, kind) != choice.name for experiment in experiments):
                input_kind = (TASKS if kind == "task" else MODELS)[choice.builtin].input
                raise MasksweepError(
                    f"{origin}: the {kind} {choice.name!r} needs a {other} for {input_kind} "
                    f"input, and the study has none. Add one, or remove the {kind}."
                )
    return experiments


def _checked(choices: list[Choice], known: Iterable[str], kind: str, origin: str) -> list[Choice]:
    by_name: dict[str, Choice] = {}
    for choice in choices:
        if choice.builtin not in known:
            raise MasksweepError(
                f"{origin}: unknown {kind} {choice.builtin!r}. {suggestion(choice.builtin, known)}"
            )
        if by_name.setdefault(choice.name, choice) != choice:
            raise MasksweepError(
                f"{origin}: the {kind} {choice.name!r} is given twice with different settings. "
                f"Name one anew, as {{name: my_{kind}, extends: {choice.builtin}}}."
            )
    return list(by_name.values())


def _resolve(
    written: WrittenStudy, task: Choice, model: Choice, forced: set[str], origin: str
) -> Experiment:
    task_entry, model_entry = TASKS[task.builtin], MODELS[model.builtin]
    sections = {}
    for section in Overrides.model_fields:
        of_study, of_task, of_model = (
            getattr(layer, section).model_dump(exclude_unset=True)
            for layer in (written, task, model)
        )
        sections[section] = {
            **task_entry.defaults.get(section, {}),
            **model_entry.defaults.get(section, {}),
            **of_study,
            **of_task,
            **of_model,
            **{k: v for k, v in of_study.items() if {section, f"{section}.{k}"} & forced},
        }
    experiment = Experiment(
        task=task.name,
        model=model.name,
        builtin_task=task.builtin,
        builtin_model=model.builtin,
        subroutines=task_entry.subroutines,
        **sections,
    )
    data, masks = experiment.data, experiment.masks
    if model_entry.input == "image" and not model_entry.takes_image_size(data.image_size):
        raise MasksweepError(
            f"{origin}: data.image_size is {data.image_size}, but {model.name} needs "
            f"{model_entry.image_size_rule}."
        )
    chosen = {key for layer in (written, task, model) for key in layer.data.model_fields_set}
    partitions = {
        key: min(getattr(data, key), size)
        for key, size in (("partition_val", data.val), ("partition_test", data.test))
        if key not in chosen
    }
    starts = {model_entry.start_stage(start): start for start in sorted(masks.start, reverse=True)}
    return experiment.model_copy(
        update={
            "data": data.model_copy(update=partitions),
            "masks": masks.model_copy(update={"start": [starts[s] for s in sorted(starts)]}),
        }
    )


def _most_trials(experiment: Experiment) -> int:
    base, masks = experiment.base, experiment.masks
    per_seed = (2 + base.sparsify) * masks.candidates + 6 * masks.repeats + 3
    return len(base.lr) * len(base.batch_size) + len(base.seeds) * per_seed
