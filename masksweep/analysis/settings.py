"""The settings that bear on a study's results, and the axes that it searches."""

from typing import Any

from masksweep.analysis import tables
from masksweep.analysis.results import Results
from masksweep.analysis.selection import AXES
from masksweep.core.identity import fingerprint
from masksweep.core.settings import Range
from masksweep.masks.methods import METHODS
from masksweep.masks.settings import COLUMN_OF_AXIS
from masksweep.study.resolved import Experiment

Axis = list[Any] | Range

SETTING_OF_AXIS = {column: f"masks.{key}" for key, column in COLUMN_OF_AXIS.items()}


def effective(experiment: Experiment) -> dict[str, Any]:
    """The settings that bear on results, but for the base seeds, by their dotted keys.

    A user's own task or model counts by its content, wherever its files lie.
    """
    data, model = experiment.data, experiment.model_entry
    sections = {"data": dict(data) | {"mask_train": data.mask_train or data.train}}
    for name, search in [("base", experiment.base), ("masks", experiment.masks)]:
        sections[name] = dict(search)
        trials, sampler = search.trial_count, sections[name].pop("sampler")
        del sections[name]["trials"]
        if search.has_range:
            sections[name] |= {"trials": trials, "sampler": sampler}
    del sections["base"]["seeds"], sections["base"]["spare_seeds"]
    for key in {*METHODS[experiment.masks.method].ignores, *experiment.masks.refused} - {"repeats"}:
        del sections["masks"][key]
    if "keep" not in experiment.masks.axes or not METHODS[experiment.masks.method].is_learned:
        sections["masks"].pop("refinements", None)
    if model.simclr:
        sections["pretrain"] = dict(experiment.pretrain)
    return {
        "the task": experiment.builtin_task or experiment.task_entry.content,
        "the model": experiment.builtin_model or fingerprint(model.family, model.arguments),
        "checkpoint": ", ".join(digest for digest, _ in model.checkpoints) or None,
        "subroutines": " and ".join(experiment.subroutines),
        "precision": experiment.precision,
        **{f"{name}.{k}": v for name, section in sections.items() for k, v in section.items()},
    }


def same(first: Any, second: Any) -> bool:
    """The order of a grid's values does not matter."""
    if isinstance(first, list) and isinstance(second, list):
        return set(first) == set(second)
    return first == second


def written(value: Any) -> str:
    """As in a study file."""
    if isinstance(value, Range):
        log = ", log: true" if value.log else ""
        return f"{{low: {value.low}, high: {value.high}{log}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(written, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    return "none" if value is None else str(value)


def searched_axes(results: Results, task: str, model: str) -> dict[str, Axis]:
    """The axes of the mask search that vary, by column. Without a study, the values tried."""
    axes: dict[str, Axis]
    candidates = tables.rows_where(results.candidates, task=task, model=model)
    if experiment := tables.planned(results, task, model):
        axes = experiment.masks.axes
        if isinstance(sizes := axes.get("keep"), list):  # refinements add sizes
            axes["keep"] = sorted({*sizes, *candidates.keep.dropna()})
    else:
        axes = {name: list(candidates[name].dropna().unique()) for name in AXES}
    return {name: axis for name, axis in axes.items() if isinstance(axis, Range) or len(axis) > 1}


def mask_kinds(results: Results) -> dict[tuple[str, str], tuple[str, str]]:
    """The method and unit of each task and model whose candidates record them."""
    rows = results.candidates[[*tables.EXPERIMENT, "method", "unit"]].drop_duplicates().dropna()
    return {(task, model): (method, unit) for task, model, method, unit in rows.to_numpy()}
