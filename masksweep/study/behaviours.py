"""The settings of a task that has behaviours, with the model that it is paired with."""

from typing import Any

from masksweep.core.errors import MasksweepError
from masksweep.core.settings import BaseSettings, DataSettings, PretrainSettings
from masksweep.datasets.catalogue import TaskEntry
from masksweep.masks.settings import CircuitSettings, MaskSettings
from masksweep.models.catalogue import ModelEntry
from masksweep.study.resolved import Experiment
from masksweep.study.written import validate

BASE_GATE = 0.7  # the share of examples that a model must get right to have a behaviour
_USED = {"data": {"train", "val", "test", "seed"}, "base": {"gate"}, "pretrain": set[str]()}


def behaviour_experiment(
    task: str, entry: TaskEntry, model: str, source: ModelEntry, given: dict[str, dict[str, Any]]
) -> Experiment:
    if (
        source.family != "huggingface"
        or source.checkpoints
        or any(map(source.arguments.get, ("pooling", "stages")))
    ):
        raise MasksweepError(
            f"the behaviours of {task!r} are scored by a model's own output, so give {model!r} as "
            "`huggingface`, a name or a folder, with no `checkpoint`, `pooling` or `stages`."
        )
    for section, used in _USED.items():
        for key in sorted(given[section].keys() - used):
            raise MasksweepError(
                f"{section}.{key} has no effect on the behaviours of {task!r}. Remove it, or put "
                "it under the task that it is meant for."
            )
    masks = given["masks"] | (
        {"lr": given["masks"]["lr"][0]} if _is_one(given["masks"].get("lr")) else {}
    )
    circuits = validate(CircuitSettings, masks, f"masks, for the behaviours of {task!r}")
    for name in entry.subroutines:
        ablation_of(entry, name, circuits)
    return Experiment(
        task=task,
        model=model,
        builtin_task="",
        builtin_model="",
        own_task=entry,
        own_model=source,
        subroutines=entry.subroutines,
        data=DataSettings(**entry.defaults["data"] | given["data"]),
        pretrain=PretrainSettings(),
        base=BaseSettings(seeds=[0], epochs=0, gate=given["base"].get("gate", BASE_GATE)),
        masks=MaskSettings(),
        circuits=circuits,
    )


def ablation_of(entry: TaskEntry, name: str, circuits: CircuitSettings) -> str:
    """By counterfactual where the behaviour has them, and else by mean. A weight is set to zero."""
    behaviour = entry.arguments["behaviours"][name]
    possible = ["counterfactual"] * bool(behaviour.keys() & {"builtin", "counterfactual"}) + [
        "mean",
        "zero",
    ]
    possible = ["zero"] if circuits.unit == "weight" else possible
    if circuits.ablation not in (None, *possible):
        raise MasksweepError(
            f"masks.ablation cannot be {circuits.ablation} for the {circuits.unit} units of "
            f"{name!r}. Choose {' or '.join(possible)}."
        )
    return circuits.ablation or possible[0]


def _is_one(axis: Any) -> bool:
    return isinstance(axis, list) and len(axis) == 1
