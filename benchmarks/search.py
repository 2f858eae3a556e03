"""The preset `auto` beside random search at the same budget, and beside the tuned quickstart.

python -m benchmarks.search runs/search   # about 20 minutes on two cores
"""

from pathlib import Path

import typer

import masksweep

TASKS = ["subject_verb_singular", "anaphora_singular"]


def main(out: Path) -> None:
    studies = [("tuned grid", "quickstart", {"tasks": TASKS[0]})] + [
        (sampler, "auto", {"tasks": task, "masks.sampler": sampler})
        for task in TASKS
        for sampler in ("tpe", "random")
    ]
    for name, preset, overrides in studies:
        results = masksweep.run(
            preset, out / name, overrides=overrides | {"controls": []}, quiet=True, report=False
        )
        candidates = results.candidates
        print(
            f"{overrides['tasks']}, {name}: winners score",
            f"{candidates[candidates.selected].score.mean():.2f} on validation data;",
            candidates.status.value_counts().to_dict(),
        )
        for row in results.effects.query("effect == 'ablation'").itertuples():
            print(
                f"  {row.subroutine}: delta_abl {row.estimate:.2f}",
                f"[{row.ci_low:.2f}, {row.ci_high:.2f}] from {row.n_clusters} base models",
            )


if __name__ == "__main__":
    typer.run(main)
