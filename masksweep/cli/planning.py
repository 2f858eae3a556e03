"""`masksweep.plan`: what a study needs, before it runs."""

import os
from collections.abc import Mapping
from typing import Any

import pandas as pd

from masksweep.analysis.wording import base_model_count, counted, duration
from masksweep.cli.display import plain_console, plain_table
from masksweep.core.errors import MasksweepError
from masksweep.datasets.problems import ProblemSet
from masksweep.models.catalogue import ModelEntry
from masksweep.store.run_folder import RunFolder
from masksweep.study.loading import StudySource, default_out, load_study
from masksweep.study.resolved import Experiment, Study
from masksweep.sweep.engine.spare_seeds import with_needed_spares
from masksweep.sweep.method.behaviour_inputs import StockSource
from masksweep.sweep.method.inputs import Inputs, ModelSource, source_of
from masksweep.sweep.method.plan import Forecast
from masksweep.sweep.method.request import Request
from masksweep.sweep.method.steps import STEPS


def plan(
    study: StudySource,
    out: str | os.PathLike[str] | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    time: bool = False,
) -> pd.DataFrame:
    """Check a study, print what it needs, and return its trials by step. It writes nothing."""
    resolved = load_study(study, overrides)
    folder = RunFolder(default_out(resolved) if out is None else out)
    exists = folder.exists()
    inputs = Inputs(folder if exists else None)
    records = folder.read_records() if exists else {}
    resolved = with_needed_spares(resolved, inputs, records)
    forecast = Forecast.of(resolved, inputs, records)
    unfetched = {e.model: e.model_entry for e in resolved.experiments if not _is_fetched(e, inputs)}
    for entry in unfetched.values():
        _check_exists(entry)
    console = plain_console()
    console.print(f"{resolved.name}: the study is valid. Its run folder is {folder.location}")
    for experiment in resolved.experiments:
        masks = experiment.masks
        if circuits := experiment.circuits:
            console.print(
                f"  {experiment.task} with {experiment.model}: "
                f"{counted(len(experiment.subroutines), 'behaviour')}, "
                f"{counted(len(circuits.method), 'method')}, {counted(circuits.repeats, 'seed')}"
            )
            continue
        console.print(
            f"  {experiment.task} with {experiment.model}: "
            f"{base_model_count(experiment.base.seeds)}, "
            f"{counted(masks.trial_count + masks.refinements, 'candidate')} per search, "
            f"{counted(masks.repeats, 'repeat')}"
        )
        if spare := experiment.base.unused_seeds:
            console.print(
                f"    If they leave a verdict open, {counted(len(spare), 'more base model')} will "
                "follow, beyond the figures below."
            )
    table, totals = plain_table("step", "trials", "done", "to do"), [0, 0, 0]
    rows = []
    for step in STEPS:
        done, to_do = len(forecast.done.get(step, ())), len(forecast.to_do.get(step, ()))
        if done + to_do:
            counts = [done + to_do, done, to_do]
            rows.append((step, *counts))
            table.add_row(step, *(f"{count:,}" for count in counts))
            totals = [total + count for total, count in zip(totals, counts, strict=True)]
    table.add_section()
    table.add_row("all", *(f"{count:,}" for count in totals))
    console.print(table)
    requests = [r for part in (forecast.done, forecast.to_do) for rs in part.values() for r in rs]
    size = sum(_stored_bytes(request, inputs) for request in requests) + _input_bytes(inputs)
    console.print(
        f"Disk: about {_amount(size)} in all. These figures suppose that every gate is passed."
    )
    for name in unfetched:
        console.print(f"They leave out the weights of {name}, which has not been fetched yet.")
    if time:
        _print_estimate(resolved, [r for step in forecast.to_do.values() for r in step], inputs)
    return pd.DataFrame(rows, columns=["step", "trials", "done", "to_do"])


def _is_fetched(experiment: Experiment, inputs: Inputs) -> bool:
    if experiment.circuits:
        return bool(inputs.note(StockSource(experiment).key))
    return bool(inputs.entry(source_of(experiment)).parameters)


def _check_exists(entry: ModelEntry) -> None:
    """Ask the hub for the model. Where the hub cannot be reached, the run will tell."""
    if entry.family != "huggingface" or entry.locations:
        return
    import huggingface_hub as hub

    name, revision = entry.arguments["pretrained"], entry.arguments.get("revision")
    if isinstance(hub.try_to_load_from_cache(name, "config.json", revision=revision), str):
        return
    try:
        hub.get_hf_file_metadata(hub.hf_hub_url(name, "config.json", revision=revision), timeout=3)
    except (
        hub.errors.RepositoryNotFoundError,
        hub.errors.RevisionNotFoundError,
        hub.errors.HFValidationError,
    ):
        raise MasksweepError(
            f"The hub has no model {name!r}{f' at {revision!r}' if revision else ''} that you may "
            "read. Check the name, or for a folder write ./ before it."
        ) from None
    except Exception:  # its client raises many unrelated kinds
        return


def _print_estimate(study: Study, to_do: list[Request], inputs: Inputs) -> None:
    from masksweep.sweep.estimate import estimate  # it imports torch

    console = plain_console()
    console.print("\nTiming a few steps of each kind of training on this machine.")
    found = estimate(study, to_do)
    console.print(
        f"Time: about {duration(found.seconds)} with {found.workers} trials at once, or "
        f"{duration(found.worker_seconds)} of one worker. How soon base models converge, and what "
        "is pruned, can change that."
    )
    sets = [r for r in inputs.asked.values() if isinstance(r, ProblemSet) and r.has_images]
    images = sum(len(each) * 4 * 3 * each.data.image_size**2 for each in sets)
    parts = [f"{_amount(found.worker_bytes)} for each worker"]
    parts += [f"{_amount(found.gpu_bytes)} of its GPU"] if found.gpu_bytes else []
    parts += [f"up to {_amount(images)} of images that they share"] if images else []
    console.print(f"Memory: about {', and '.join(parts)}. Cached prefixes come on top.")


def _amount(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{max(size / 1e6, 1):,.0f} MB"


def _stored_bytes(request: Request, inputs: Inputs) -> float:
    if request.experiment.circuits:
        return 50_000
    model, record = inputs.entry(source_of(request.experiment)), 4000 + 200 * request.epochs
    is_untrained = request.step == "base" and not request.epochs and model.has_weights
    if STEPS[request.step].stores == "weights" and not is_untrained:
        return record + 4 * model.parameters
    return record + (model.maskable / 8 if STEPS[request.step].stores == "mask" else 0)


def _input_bytes(inputs: Inputs) -> float:
    total = 0.0
    for recipe in inputs.asked.values():
        if isinstance(recipe, ProblemSet):
            total += len(recipe) * (30 * recipe.data.image_size if recipe.has_images else 50)
        elif not isinstance(recipe, ModelSource):
            total += inputs.note(recipe.key).get("bytes", 0)
        elif recipe.entry.has_weights:
            total += 4 * inputs.entry(recipe).parameters
    return total
