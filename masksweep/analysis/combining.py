"""Join results: several run folders as one, and several tasks as one."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from masksweep.analysis import paper, settings, tables
from masksweep.analysis.results import Results, load
from masksweep.analysis.statistics import measured_runs
from masksweep.analysis.tables import BASE_MODEL, EXPERIMENT, rows_where
from masksweep.core.errors import MasksweepError, suggestion
from masksweep.store.progress import Progress
from masksweep.store.schemas import SCHEMAS
from masksweep.study.resolved import Experiment, Study

Source = Results | str | os.PathLike[str]
BY_BASE_MODEL = [name for name, schema in SCHEMAS.items() if "base_model" in schema.names]
_OF_ONE_NETWORK = "circuits examples sizes units faithfulness measurements dissociation".split()
_KEEP_APART = "To keep them apart, name them: load_many({'old': folder, 'new': other_folder})."


def load_many(folders: Source | Iterable[Source] | Mapping[str, Source]) -> Results:
    """Several run folders as one `Results`, whose tables gain a column `folder`.

    From a list, a task and model that several folders share become one experiment with all their
    base models. Its settings must agree but for `base.seeds`, and a base model that is in two
    folders is taken once, from the one with more of its results.

    From a mapping of names to folders, nothing is merged: a model becomes "model (name)".
    """
    if isinstance(folders, Results | str | os.PathLike):
        folders = [folders]
    if isinstance(folders, Mapping):
        parts = [_labelled(opened(folder), name) for name, folder in folders.items()]
    else:
        parts = [opened(folder) for folder in folders]
    if not parts:
        raise MasksweepError("load_many needs at least one run folder.")
    names = [part.location or f"table {number}" for number, part in enumerate(parts)]

    study = _merged_study(parts, names)
    owners, alone = _owners(parts, names), _single_networks(parts, names)
    pieces: dict[str, list[pd.DataFrame]] = {name: [] for name in SCHEMAS if name != "effects"}
    for number, part in enumerate(parts):
        owned = [key for key, owner in owners.items() if owner == number]
        kept = {name: _rows_of(getattr(part, name), owned) for name in BY_BASE_MODEL}
        own = [key for key, owner in alone.items() if owner == number]
        kept |= {name: _rows_of(getattr(part, name), own, EXPERIMENT) for name in _OF_ONE_NETWORK}
        kept |= {name: getattr(part, name) for name in pieces if name not in kept}
        ids = pd.concat(
            [
                table.id.astype(object)
                for name, table in kept.items()
                if "id" in table and name != "epochs"
            ]
        )
        kept["epochs"] = part.epochs[part.epochs.id.isin(ids.dropna())]
        for name, table in kept.items():
            pieces[name].append(table.assign(folder=names[number]))

    joined = {name: _stacked(frames) for name, frames in pieces.items()}
    for name, key in [
        ("epochs", ["id", "epoch"]),
        ("pretraining", ["id", "model"]),
        ("checks", [*EXPERIMENT, "subroutine", "check"]),
    ]:
        joined[name] = joined[name].drop_duplicates(key, ignore_index=True)
    progress = _joint_progress(parts)
    return tables.with_current_effects(
        replace(parts[0], **joined, study=study, progress=progress, location=None)
    )


def pool_tasks(results: Results, pools: Mapping[str, Sequence[str]] | None = None) -> Results:
    """Results in which each pool of tasks is one task, for the models that ran on all of them.

    By default singular and plural are pooled, as in the paper. Each task's base models remain
    clusters of their own, so they are numbered anew; `source_task` and `source_base_model` keep
    what they were. Tasks in no pool are left out.
    """
    subroutines = tables.experiments(results)
    pools = _singular_and_plural(results) if pools is None else pools
    members = pd.DataFrame(
        [
            (task, model, pool)
            for pool, tasks in pools.items()
            for model in _models_of_pool(pool, tasks, subroutines)
            for task in dict.fromkeys(tasks)
        ],
        columns=[*EXPERIMENT, "pool"],
    )
    present = _stacked([getattr(results, name)[BASE_MODEL] for name in BY_BASE_MODEL])
    members = members.merge(present.drop_duplicates(), on=EXPERIMENT).sort_values(BASE_MODEL)
    members["number"] = members.groupby(["pool", "model"]).cumcount()

    _check_independent(results, members)

    def pooled(table: pd.DataFrame) -> pd.DataFrame:
        rows = table.merge(members, on=BASE_MODEL)
        rows = rows.assign(source_task=rows.task, source_base_model=rows.base_model)
        return rows.assign(task=rows.pool, base_model=rows.number).drop(columns=["pool", "number"])

    changed = {name: pooled(getattr(results, name)) for name in BY_BASE_MODEL}
    changed |= {name: getattr(results, name).iloc[:0] for name in _OF_ONE_NETWORK}
    checks = results.checks.merge(members[[*EXPERIMENT, "pool"]].drop_duplicates())
    changed["checks"] = checks.assign(task=checks.pool).drop(columns="pool")
    # No one experiment's settings describe a pool.
    study = results.study and results.study.model_copy(update={"experiments": []})
    return tables.with_current_effects(replace(results, **changed, study=study))


def _check_independent(results: Results, members: pd.DataFrame) -> None:
    used = rows_where(results.base_models, selected=True).dropna(subset="id").merge(members)
    # Variants of one task start from the same weights for a seed, and share its random network.
    origins = {
        e.task: e.builtin_task or e.task_entry.content
        for e in (results.study.experiments if results.study else ())
    }
    used["origin"] = [origins.get(task, task) for task in used.task]
    for same in (["id"], ["origin", "base_model"]):
        for row in used[used.duplicated(["pool", "model", *same])].itertuples():
            raise MasksweepError(
                f"The tasks of the pool {row.pool!r} share base model {row.base_model} of "
                f"{row.model}, which would count twice. Give them different base.seeds."
            )


def _singular_and_plural(results: Results) -> dict[str, list[str]]:
    tasks = dict.fromkeys(task for task, _ in tables.experiments(results))
    pools = {name: [f"{name}_singular", f"{name}_plural"] for name in map(paper.pooled_name, tasks)}
    return {name: pair for name, pair in pools.items() if set(pair) <= set(tasks)}


def _models_of_pool(
    pool: str, tasks: Sequence[str], subroutines: dict[tuple[str, str], list[str]]
) -> list[str]:
    known = list(dict.fromkeys(task for task, _ in subroutines))
    if isinstance(tasks, str) or not tasks:
        raise MasksweepError(f"The pool {pool!r} should be a list of tasks. Got {tasks!r}.")
    for task in tasks:
        if task not in known:
            raise MasksweepError(f"There is no task {task!r}. {suggestion(task, known)}")
    models = dict.fromkeys(model for _, model in subroutines)
    shared = [model for model in models if all((task, model) in subroutines for task in tasks)]
    for model in shared:
        names = [set(subroutines[task, model]) for task in tasks]
        if max(names, key=len) != set.union(*names):
            raise MasksweepError(
                f"The tasks of the pool {pool!r} have different subroutines: "
                f"{', '.join(sorted(set.union(*names)))}. Pool tasks that have the same two."
            )
    return shared


def opened(folder: Source) -> Results:
    return folder if isinstance(folder, Results) else load(folder)


def _labelled(results: Results, label: str) -> Results:
    renamed = {
        name: getattr(results, name).assign(model=lambda rows: rows.model + f" ({label})")
        for name, schema in SCHEMAS.items()
        if "model" in schema.names
    }
    study = results.study
    if study is not None:
        experiments = [
            each.model_copy(update={"model": f"{each.model} ({label})"})
            for each in study.experiments
        ]
        study = study.model_copy(update={"experiments": experiments})
    return replace(results, **renamed, study=study)


def _merged_study(parts: list[Results], names: list[str]) -> Study | None:
    """Refuses an experiment whose settings differ between folders, or are not recorded."""
    first_seen: dict[tuple[str, str], tuple[str, dict[str, Any] | None]] = {}
    merged: dict[tuple[str, str], Experiment] = {}
    for part, name in zip(parts, names, strict=True):
        controls = part.study.controls if part.study else []
        planned = {(e.task, e.model): e for e in part.study.experiments} if part.study else {}
        for key in tables.experiments(part):
            used = None
            if key in planned:
                used = settings.effective(planned[key]) | {"controls": controls}
            if key in first_seen:
                _require_same(key, first_seen[key], (name, used))
            first_seen.setdefault(key, (name, used))
        for key, experiment in planned.items():
            earlier, base = merged.get(key, experiment).base, experiment.base
            seeds = list(dict.fromkeys(earlier.seeds + base.seeds))
            added = sorted({*earlier.added_seeds, *base.added_seeds}) or None
            base = base.model_copy(update={"seeds": seeds, "spare_seeds": added})
            merged[key] = experiment.model_copy(update={"base": base})

    studies = [part.study for part in parts if part.study]
    if not studies:
        return None
    everywhere = [c for c in studies[0].controls if all(c in each.controls for each in studies)]
    return Study(
        name=" + ".join(dict.fromkeys(each.name for each in studies)),
        experiments=list(merged.values()),
        controls=everywhere,
        resources=studies[0].resources,
    )


def _require_same(key: tuple[str, str], *sides: tuple[str, dict[str, Any] | None]) -> None:
    (first_name, first), (second_name, second) = sides
    both = f"{first_name} and {second_name} both hold {key[0]} with {key[1]}"
    if first is None or second is None:
        raise MasksweepError(f"{both}, and its settings are not recorded in both. {_KEEP_APART}")
    for setting in first | second:
        values = first.get(setting), second.get(setting)
        if not settings.same(*values):
            one, other = map(settings.written, values)
            raise MasksweepError(
                f"{both}, but {setting} is {one} in one and {other} in the other. {_KEEP_APART}"
            )


def _owners(parts: list[Results], names: list[str]) -> dict[tuple, int]:
    """The part that each base model's rows are taken from."""
    ids: dict[tuple, tuple[str, str]] = {}
    best: dict[tuple, tuple[list[int], int]] = {}
    for number, part in enumerate(parts):
        for row in rows_where(part.base_models, selected=True).itertuples():
            key = row.task, row.model, row.base_model
            known_id, known_name = ids.setdefault(key, (row.id, names[number]))
            if known_id != row.id:
                raise MasksweepError(
                    f"{known_name} and {names[number]} hold different trainings of base model "
                    f"{row.base_model} of {row.task} with {row.model}. {_KEEP_APART}"
                )
        done = part.candidates[part.candidates.status != "failed"]
        furthest_first = [
            measured_runs(part.runs),
            done,
            part.runs,
            part.candidates,
            part.base_models,
        ]
        sizes = [
            table.groupby(BASE_MODEL, observed=True).size().to_dict() for table in furthest_first
        ]
        for key in set().union(*sizes):
            progress = [size.get(key, 0) for size in sizes]
            if key not in best or progress > best[key][0]:
                best[key] = progress, number
    return {key: number for key, (_, number) in best.items()}


def _single_networks(parts: list[Results], names: list[str]) -> dict[tuple, int]:
    """The part that the measurements of each experiment with one network are taken from."""
    owners: dict[tuple, int] = {}
    for number, part in enumerate(parts):
        for key, rows in part.circuits.groupby(EXPERIMENT):
            first = owners.setdefault(key, number)
            if set(rows.id.dropna()) != set(
                rows_where(parts[first].circuits, task=key[0], model=key[1]).id.dropna()
            ):
                raise MasksweepError(
                    f"{names[first]} and {names[number]} hold different subnetworks of {key[0]} "
                    f"with {key[1]}. {_KEEP_APART}"
                )
        for key in part.measurements[EXPERIMENT].itertuples(index=False, name=None):
            owners.setdefault(key, number)
    return owners


def _rows_of(
    table: pd.DataFrame, keys: list[tuple], columns: list[str] = BASE_MODEL
) -> pd.DataFrame:
    return table[pd.MultiIndex.from_frame(table[columns]).isin(keys)]


def _stacked(frames: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat([frame for frame in frames if len(frame)] or frames[:1], ignore_index=True)


def _joint_progress(parts: list[Results]) -> Progress | None:
    recorded = [part.progress for part in parts if part.progress]
    if not recorded:
        return None
    unfinished = [progress.state for progress in recorded if progress.state != "finished"]
    state = unfinished[0] if unfinished else "finished"
    return Progress(state=state, updated=max(progress.updated for progress in recorded))
