"""From a preset's name, a file or a mapping to a resolved study."""

import os
from collections.abc import Iterable, Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from masksweep.core.errors import MasksweepError, suggestion
from masksweep.core.settings import is_relative
from masksweep.datasets.catalogue import TASKS
from masksweep.study import document
from masksweep.study.pairing import pair
from masksweep.study.resolved import Code, Experiment, Study
from masksweep.study.written import ModelChoice, TaskChoice, WrittenStudy, validate

MAX_TRIALS = 100_000

StudySource = str | os.PathLike[str] | Mapping[str, Any]


def _presets() -> dict[str, Any]:
    files = resources.files("masksweep.study") / "presets"
    return {file.name.removesuffix(".yaml"): file for file in files.iterdir()}


def preset_text(name: str) -> str:
    if name not in (presets := _presets()):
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
    written, origin, root = _written(source, overrides or {})
    try:
        experiments = pair(written, root, set(overrides or ()))
    except MasksweepError as error:
        raise MasksweepError(f"{origin}: {error}") from error.__cause__
    trials = sum(map(_most_trials, experiments))
    if trials > MAX_TRIALS:
        raise MasksweepError(
            f"{origin} has up to {trials:,} trials, and the limit is {MAX_TRIALS:,}. "
            "Shorten the lists under `masks` or `base`, or split the study."
        )
    code_files = [file for model in written.models for file in model.code_files(root)]
    code_files += [
        root / f for model in written.models for f in model.files or () if is_relative(f)
    ]
    return Study(
        name=written.name or "study",
        experiments=experiments,
        controls=written.controls,
        resources=written.resources,
        code=Code(root=root, files=code_files) if code_files else None,
    )


def named_files(source: str, overrides: Mapping[str, Any]) -> tuple[Path | None, list[Path]]:
    """The study's own file, unless it is a preset, and the files that it names."""
    written, _, root = _written(source, overrides)
    choices: list[TaskChoice | ModelChoice] = [*written.tasks, *written.models]
    files = [file for choice in choices for file in choice.shipped_files(root)]
    return (None if _is_preset(source) else root / Path(source).name), files


def experiment_with(source: str, overrides: Mapping[str, Any]) -> Experiment:
    """What `masksweep data` shows: a built-in task, or the first task of a study or preset."""
    if not _is_preset(source) or (source in _presets() and source not in TASKS):
        return load_study(source, overrides).experiments[0]
    least_demanding = {"text": "bert_tiny", "image": "resnet_tiny", "symbol": "planted_modular"}
    model = least_demanding[TASKS[source].input if source in TASKS else "text"]
    return load_study({"tasks": source, "models": model}, overrides).experiments[0]


def default_out(study: Study) -> str:
    if "/" in study.name or study.name in (".", ".."):
        raise MasksweepError(f"The study's name {study.name!r} is no folder name. Give --out.")
    return f"runs/{study.name}"


def _is_preset(source: str | os.PathLike[str]) -> bool:
    path = Path(source)
    return path.name == source and not path.suffix and not path.is_file()


def _written(source: StudySource, overrides: Mapping[str, Any]) -> tuple[WrittenStudy, str, Path]:
    """The study, what errors call it, and the folder that its paths are relative to."""
    content: Any
    if isinstance(source, Mapping):
        content, path = _from_python(source), Path("study")
    else:
        path = Path(source).expanduser()
        text = preset_text(path.name) if _is_preset(source) else _read(path)
        content = document.parse(text, str(path))
    if not isinstance(content, dict):
        raise MasksweepError(
            f"{path} should hold keys such as `tasks:` and `models:`. `masksweep init quickstart` "
            "prints an example."
        )
    content.setdefault("name", path.stem[:100])
    for key, value in overrides.items():
        _assign(
            content, key, value if type(value) in (str, int, float, bool) else _from_python(value)
        )
    origin = f"{path} with --set" if overrides else str(path)
    return validate(WrittenStudy, content, origin), origin, path.parent.resolve()


def _from_python(value: Any) -> Any:
    from masksweep.study.objects import as_written  # a study file need not wait for pandas

    return as_written(value)


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(document.MAX_BYTES + 1)
    except OSError as error:
        raise MasksweepError(
            f"Cannot read the study file {path}: {error.strerror}. Give a YAML file or a preset."
        ) from None


def _assign(content: dict[str, Any], key: str, value: Any) -> None:
    *sections, last = key.split(".")
    for section in sections:
        inner = content.get(section) or {}
        if not isinstance(inner, dict):
            raise MasksweepError(f"--set {key}: {section} has no keys. Set it as a whole.")
        content[section] = dict(inner)  # a copy, because YAML aliases share mappings
        content = content[section]
    content[last] = value


def _most_trials(experiment: Experiment) -> int:
    if circuits := experiment.circuits:
        return len(experiment.subroutines) * (circuits.repeats + 2) * (len(circuits.method) + 1)
    base, masks = experiment.base, experiment.masks
    per_seed = (2 + base.sparsify) * (masks.trial_count + masks.refinements) + 8 * masks.repeats + 3
    return base.trial_count + len(base.seeds) * per_seed
