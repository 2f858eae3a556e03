"""Does early pruning change an answer? Record unpruned curves, and replay the rule on them.

python benchmarks/pruning.py record runs/curves   # about half an hour on two cores
python benchmarks/pruning.py judge
"""

from pathlib import Path

import pandas as pd
import typer

import masksweep

CURVES = Path(__file__).with_name("curves.parquet")
DESIGN_SEEDS, JUDGE_SEEDS = [20, 21], [22, 23]
GATE = 0.9

# Ranges wide enough that many candidates fail, drawn at random.
WIDE = {
    "masks.lr": {"low": 1e-4, "high": 1e-1, "log": True},
    "masks.init": {"low": -0.1, "high": 0.1},
    "masks.penalty": {"low": 1e-7, "high": 3e-3, "log": True},
    "masks.sampler": "random",
    "masks.early_pruning": False,
    "masks.repeats": 1,
    "base.seeds": DESIGN_SEEDS + JUDGE_SEEDS,
    "controls": [],
}
ANAPHORA = {"tasks": "anaphora_singular"}
STUDIES = {
    "language, short": ("quickstart", {"masks.trials": 10}),
    "anaphora, short": ("quickstart", {"masks.trials": 10, **ANAPHORA}),
    "language, long": (
        "quickstart",
        {"masks.trials": 8, "masks.epochs": 90, "data.mask_train": 128, "data.val": 100},
    ),
    "vision, short": ("quickstart-vision", {"masks.trials": 8}),
    "vision, long": (
        "quickstart-vision",
        {"masks.trials": 5, "masks.epochs": 40, "data.mask_train": 256},
    ),
}

app = typer.Typer(add_completion=False)


@app.command()
def record(out: Path, address: str | None = None) -> None:
    parts = []
    for name, (preset, overrides) in STUDIES.items():
        results = masksweep.run(
            preset, out / preset, overrides=WIDE | overrides, address=address, report=False
        )
        history = results.epochs[["id", "loss", "hard_acc", "soft_acc", "kept_weights"]]
        history = history.groupby("id").agg(list).add_prefix("by_epoch_")
        parts.append(results.candidates.join(history, on="id").assign(study=name))
    pd.concat(parts).drop(columns=["seconds"]).to_parquet(CURVES, index=False, compression="zstd")
