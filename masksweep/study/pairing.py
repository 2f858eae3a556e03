"""Each task with each model that takes its input, and the settings that hold for the pair."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from masksweep.core.errors import MasksweepError, suggestion
from masksweep.core.settings import Range
from masksweep.datasets.behaviours.generators import GENERATORS
from masksweep.datasets.catalogue import TASKS, TaskEntry
from masksweep.masks.methods import METHODS
from masksweep.masks.settings import MaskSettings
from masksweep.models.catalogue import MODELS, ModelEntry
from masksweep.objectives import OBJECTIVES
from masksweep.study import defaults
from masksweep.study.behaviours import behaviour_experiment
from masksweep.study.resolved import Experiment
from masksweep.study.written import Choice, ModelChoice, Overrides, WrittenStudy, validate

Entry = TypeVar("Entry", TaskEntry, ModelEntry)
C = TypeVar("C", bound=Choice)

_OTHER_SOURCE = {
    "model": " For one from Hugging Face, write {{name: mine, huggingface: {}}}.",
    "task": " A behaviour is written {{name: mine, behaviours: {{first: {}}}}}.",
}
_PAPERS_TASKS = TASKS.keys() - {"planted"}
_PAPERS_MODELS = (
    "bert_small bert_small_pretrained resnet50 wide_resnet50 resnet50_simclr vit".split()
)


@dataclass(frozen=True)
class _Side(Generic[Entry]):
    choice: Choice
    entry: Entry
    builtin: str  # empty for a user's own


def pair(written: WrittenStudy, root: Path, forced: set[str]) -> list[Experiment]:
    """`forced` has the dotted keys given with --set, which win over every other setting."""
    tasks = [
        _Side(task, task.entry(root), "")
        if task.is_own
        else _Side(task, TASKS[task.builtin], task.builtin)
        for task in _checked(written.tasks, TASKS, "task")
    ]
    kinds = {task.entry.input for task in tasks}
    models = [_model(model, kinds, root) for model in _checked(written.models, MODELS, "model")]
    _check_partners("task", tasks, "model", {model.entry.input for model in models})
    _check_partners("model", models, "task", kinds)
    return [
        _checked_experiment(_resolve(written, task, model, forced))
        for task in tasks
        for model in models
        if task.entry.input == model.entry.input
    ]


def _check_partners(kind: str, sides: list[_Side[Entry]], other: str, inputs: set[Any]) -> None:
    for side in sides:
        if side.entry.input not in inputs:
            raise MasksweepError(
                f"the {kind} {side.choice.name!r} needs a {other} for {side.entry.input} "
                f"input, and the study has none. Add one, or remove the {kind}."
            )


def _checked(choices: list[C], known: dict[str, Any], kind: str) -> list[C]:
    by_name: dict[str, C] = {}
    for choice in choices:
        if choice.is_own and (choice.extends or choice.name in known):
            raise MasksweepError(
                f"the {kind} {choice.name!r} is your own, so it needs a name that no built-in "
                f"{kind} has, and no `extends`."
            )
        if not choice.is_own and choice.builtin not in known:
            raise MasksweepError(
                f"unknown {kind} {choice.builtin!r}. {suggestion(choice.builtin, known)}"
                + (
                    _OTHER_SOURCE[kind].format(choice.builtin)
                    if kind == "model" or choice.builtin in GENERATORS
                    else ""
                )
            )
        if by_name.setdefault(choice.name, choice) != choice:
            raise MasksweepError(
                f"the {kind} {choice.name!r} is given twice with different settings. "
                f"Name one anew, as {{name: my_{kind}, extends: {choice.builtin}}}."
            )
    return list(by_name.values())


def _model(choice: ModelChoice, kinds: set[Any], root: Path) -> _Side[ModelEntry]:
    if not choice.is_own:
        entry = MODELS[choice.builtin]
    elif len(kinds) == 1 or choice.input or choice.torchvision:
        entry = choice.entry(root, min(kinds))
    else:
        raise MasksweepError(f"give the model {choice.name!r} `input: text` or `input: image`.")
    if choice.checkpoint:
        entry = choice.with_checkpoints(entry, root)
    return _Side(choice, entry, "" if choice.is_own else choice.builtin)


def _resolve(
    written: WrittenStudy, task: _Side[TaskEntry], model: _Side[ModelEntry], forced: set[str]
) -> Experiment:
    given = {}
    for section in Overrides.model_fields:
        of_study, of_task, of_model = (
            getattr(layer, section).model_dump(exclude_unset=True)
            for layer in (written, task.choice, model.choice)
        )
        by_command = {k: v for k, v in of_study.items() if {section, f"{section}.{k}"} & forced}
        given[section] = of_study | of_task | of_model | by_command

    if task.entry.objective not in OBJECTIVES:
        return behaviour_experiment(
            task.choice.name, task.entry, model.choice.name, model.entry, given
        )
    if model.entry.arguments.keys() & {"bos", "dtype"}:
        raise MasksweepError(
            "a model's `bos` and `dtype` are for tasks with behaviours. Remove them."
        )
    if isinstance(ranking := given["masks"].get("method"), list):
        raise MasksweepError(
            f"masks.method is {ranking}, but for the odd-one-out task {task.choice.name!r} it "
            f"should be one of {', '.join(METHODS)}."
        )
    masks = {k: v for k, v in given["masks"].items() if v is not None or k != "penalty"}
    if isinstance(steps := masks.get("steps"), int) and "epochs" not in masks:
        masks["epochs"] = max(min(steps, 5), 1)
    given = given | {"masks": masks}
    method = METHODS[
        validate(MaskSettings, given["masks"], f"masks, for the task {task.choice.name!r}").method
    ]
    layers = [task.entry.defaults, model.entry.defaults, {"masks": method.defaults}]
    is_papers = task.builtin in _PAPERS_TASKS and model.builtin in _PAPERS_MODELS
    is_papers |= "penalty" in given["masks"]
    if not is_papers:
        layers.append(defaults.untuned(given, task.entry, model.entry))
    if "penalty" not in given["masks"] and (not is_papers or "keep" in given["masks"]):
        layers.append({"masks": defaults.steered(given["masks"], task.entry)})
    sections: dict[str, Any] = {
        s: {k: v for layer in [*layers, given] for k, v in layer.get(s, {}).items()} for s in given
    }
    for key in sorted(MaskSettings(**sections["masks"]).refused & given["masks"].keys()):
        rival = "masks.penalty" if method.is_learned else "this masks.method"
        raise MasksweepError(f"masks.{key} has no effect with {rival}. Remove it.")
    if sections["base"].get("epochs") == 0 and model.entry.has_weights:
        sections["base"].setdefault("seeds", [0])

    experiment = Experiment(
        task=task.choice.name,
        model=model.choice.name,
        builtin_task=task.builtin,
        builtin_model=model.builtin,
        own_task=None if task.builtin else task.entry,
        own_model=None if model.entry is MODELS.get(model.builtin) else model.entry,
        subroutines=task.entry.subroutines,
        precision=written.precision,
        **sections,
    )
    data = experiment.data
    partitions = {
        key: min(getattr(data, key), size)
        for key, size in (("partition_val", data.val), ("partition_test", data.test))
        if key not in given["data"]
    }
    starts = list(model.entry.start_stages(experiment.masks.start))
    return experiment.model_copy(
        update={
            "data": data.model_copy(update=partitions),
            "masks": experiment.masks.model_copy(update={"start": starts}),
        }
    )


def _checked_experiment(experiment: Experiment) -> Experiment:
    if experiment.circuits:
        return experiment
    model, name, base = experiment.model_entry, experiment.model, experiment.base
    if model.input == "image" and not model.takes_image_size(experiment.data.image_size):
        raise MasksweepError(
            f"data.image_size is {experiment.data.image_size}, but {name} needs "
            f"{model.image_size_rule}."
        )
    for section, settings in (("base", base), ("masks", experiment.masks)):
        if settings.trials and not settings.has_range:
            raise MasksweepError(
                f"{section}.trials is {settings.trials}, but no axis there is a range, and a grid "
                "runs whole. Remove it, or write one as {low: 1e-4, high: 1e-2, log: true}."
            )
    if len(model.checkpoints) > 1 and max(base.seeds) >= len(model.checkpoints):
        raise MasksweepError(
            f"base.seeds is {base.seeds}, but {name} has {len(model.checkpoints)} checkpoints, "
            "numbered from 0. Leave base.seeds out."
        )
    if not base.epochs and model.has_weights and len(base.seeds) > max(len(model.checkpoints), 1):
        raise MasksweepError(
            f"with base.epochs 0, every seed of {name} is the same network, and counting it "
            f"{len(base.seeds)} times would give false intervals. Give one seed, or a checkpoint "
            "for each base model."
        )
    if base.added_seeds:
        raise MasksweepError(f"base.seeds and base.spare_seeds both have {base.added_seeds}.")
    if base.spare_seeds and model.is_given(base.epochs):
        raise MasksweepError(f"{name} is given by its weights, so remove base.spare_seeds.")
    if experiment.masks.is_steered:
        keep = experiment.masks.keep
        if not all(
            0 < share < 1 for share in ([keep.low, keep.high] if isinstance(keep, Range) else keep)
        ):
            raise MasksweepError("masks.keep should lie between 0 and 1. Write 0.02 for 2%.")
    if base.sparsify and experiment.masks.unit == "head":
        raise MasksweepError("base.sparsify needs masks.unit to be weight or neuron.")
    return experiment
