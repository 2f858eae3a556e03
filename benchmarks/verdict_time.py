"""The time to a verdict: the quickstart, beside the same study with NeuroSurgeon and Ray Tune.

python -m benchmarks.verdict_time runs/timed --base-models 1

The peer searches a plain grid over the penalty, on the schedule of the preset `auto`. It is given
masksweep's base models and data for nothing, and has no control but the random network. Both use
one core for a trial, and all the cores.
"""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import typer
from ray import tune

import masksweep
from benchmarks import peers
from masksweep.analysis import select_configurations
from masksweep.core.work import MaskWork
from masksweep.objectives import odd_one_out
from masksweep.store.node_cache import NodeCache
from masksweep.store.run_folder import RunFolder
from masksweep.sweep.ray.local_ray import local_ray
from masksweep.trainables.workspace import Workspace

PENALTIES = [1e-7, 4e-7, 1.6e-6, 6e-6, 2.5e-5, 1e-4, 4e-4]
SCHEDULE = {"lr": 0.01, "batch_size": 32, "epochs": 10, "steps_per_epoch": 20, "keep": None}


class _Place:
    def __init__(self, out: str, scratch: str) -> None:
        self.folder = RunFolder(out)
        self.workspace = Workspace(self.folder, NodeCache(Path(scratch), 0))


def peer_trial(config: dict) -> dict:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    trial = config["trial"]
    with tempfile.TemporaryDirectory() as scratch:
        place = _Place(config["out"], scratch)
        given = place.folder.read_record(trial["like"]).provenance["work"]
        work = replace(
            MaskWork(**given), **SCHEDULE, final_temperature=200, penalty=trial["penalty"]
        )
        circuit, _ = peers.train_circuit(place, work)
        circuit.eval()
        stock, found = circuit.wrapped_model, {}
        for ablation, sets in (("none", work.measure), ("zero_ablate", work.measure_ablated)):
            circuit.set_ablate_mode(ablation)
            for name, digest in sets.items():
                texts, stock.index = place.workspace.problems(digest)
                stock.items = stock.encoder.encode(texts)
                with torch.no_grad():
                    parts = np.array_split(np.arange(len(stock.index)), len(stock.index) // 64)
                    found[name] = odd_one_out.accuracy(torch.cat(list(map(stock, parts))))
    return trial | found


def _grid(out: str, trials: list[dict]) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as scratch:
        space = {"out": out, "trial": tune.grid_search(trials)}
        options = tune.TuneConfig(reuse_actors=True)
        where = tune.RunConfig(storage_path=scratch, verbose=0)
        results = tune.Tuner(
            peer_trial, param_space=space, tune_config=options, run_config=where
        ).fit()
    for error in results.errors:
        raise error
    return pd.DataFrame([result.metrics for result in results])


def main(out: Path, base_models: int = 5) -> None:
    started = time.monotonic()
    ours = masksweep.run(
        "quickstart", out, overrides={"base.seeds": range(base_models)}, quiet=True
    )
    seconds, key = time.monotonic() - started, ["task", "model", "base_model", "subroutine"]
    effect = ours.runs.query("control == 'trained'").groupby("subroutine").delta_abl.mean()
    print(f"masksweep: {seconds:.0f} s, delta_abl {effect.round(2).to_dict()}", flush=True)
    records = RunFolder(ours.location).read_records().values()
    steps = sum(sum(record.history.get("train_seconds", ())) for record in records)
    final = sum(record.provenance.get("final_seconds", 0) for record in records)
    whole = sum(record.seconds for record in records)
    print(
        f"Of its trials' time, steps take {steps / whole:.0%}, and final measurements "
        f"{final / whole:.0%}"
    )

    started = time.monotonic()
    with local_ray(include_dashboard=False):
        like = ours.candidates.query("selected").rename(columns={"id": "like"})[[*key, "like"]]
        grid = like.merge(pd.DataFrame({"penalty": PENALTIES}), how="cross")
        winners = select_configurations(
            _grid(ours.location, grid.to_dict("records")).assign(kept_weights=1)
        )
        finals = ours.runs[ours.runs.control.isin(["trained", "random"])].rename(
            columns={"id": "like"}
        )
        runs = _grid(
            ours.location,
            finals[[*key, "like", "control"]].merge(winners[[*key, "penalty"]]).to_dict("records"),
        )
    theirs = time.monotonic() - started
    runs = runs.query("control == 'trained'")
    effect = (runs.abl_target_acc - runs.abl_other_acc).groupby(runs.subroutine).mean()
    print(
        f"NeuroSurgeon: {theirs:.0f} s, delta_abl {effect.round(2).to_dict()}, ratio "
        f"{theirs / seconds:.1f}"
    )


if __name__ == "__main__":
    typer.run(main)
