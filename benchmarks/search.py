"""Does the default search find what a tuned grid and Optuna do, and how much sooner?

python -m benchmarks.search runs/search --task anaphora_plural
"""

from pathlib import Path

import typer

import masksweep

# The grid that was tuned to subject-verb agreement in BERT-Tiny.
GRID = {
    "masks.lr": [0.01, 0.003],
    "masks.init": [0.05, 0],
    "masks.start": ["all", "last"],
    "masks.penalty": 2e-5,
    "masks.trials": None,
}
SEARCHES = {"sizes": ("quickstart", {}), "auto": ("auto", {}), "tuned grid": ("auto", GRID)}


def main(
    out: Path,
    task: str = "subject_verb_singular",
    seeds: list[int] | None = None,
    address: str | None = None,
) -> None:
    for name, (preset, overrides) in SEARCHES.items():
        shared = {"tasks": task, "controls": [], "base.seeds": seeds or [0, 1, 2]}
        results = masksweep.run(
            preset,
            out / name,
            overrides=shared | overrides,
            address=address,
            quiet=True,
            report=False,
        )
        seconds = results.candidates.groupby(["base_model", "subroutine"]).seconds.sum().mean()
        effects = results.runs.groupby("subroutine").delta_abl.mean().round(2).to_dict()
        print(f"{name:11} {seconds:5.1f} s a search, delta_abl {effects}", flush=True)


if __name__ == "__main__":
    typer.run(main)
