"""Does early pruning change an answer? Record unpruned curves, and replay the rule on them.

python -m benchmarks.pruning record runs/curves   # about half an hour on two cores
python -m benchmarks.pruning judge
"""

import math
from pathlib import Path

import pandas as pd
import typer

import masksweep
from masksweep.analysis.selection import reaches
from masksweep.sweep.method.pruning import reason_to_prune

CURVES = Path(__file__).with_name("curves.parquet")
BY_EPOCH = ["loss", "hard_acc", "soft_acc", "kept_weights"]
GATE = 0.9

UNPRUNED = {
    "masks.sampler": "random",
    "masks.early_pruning": False,
    "masks.repeats": 1,
    "base.seeds": [0, 1, 2, 3],
    "controls": [],
}
# Ranges wide enough that many candidates fail.
WIDE = {
    "masks.lr": {"low": 1e-4, "high": 1e-1, "log": True},
    "masks.init": {"low": -0.1, "high": 0.1},
    "masks.penalty": {"low": 1e-7, "high": 3e-3, "log": True},
}
VISION = WIDE | {"base.seeds": [4, 5, 6, 7]}
STUDIES = {
    "subject-verb, 10 epochs": ("auto", {}),
    "anaphora, 10 epochs": ("auto", {"tasks": "anaphora_singular"}),
    "subject-verb, 90 epochs": (
        "auto",
        WIDE
        | {
            "masks.start": ["all", "last"],
            "masks.trials": 8,
            "masks.epochs": 90,
            "data.mask_train": 128,
        },
    ),
    "vision, 8 epochs": ("quickstart-vision", VISION | {"masks.trials": 8}),
    "vision, 40 epochs": (
        "quickstart-vision",
        VISION | {"masks.trials": 4, "masks.epochs": 40, "data.mask_train": 256},
    ),
    # The rule was not designed on any of these.
    "anaphora, slow starters": (
        "auto",
        {
            "tasks": "anaphora_plural",
            "base.seeds": [20, 22],
            "data.mask_train": 160,
            "masks.trials": 16,
        }
        | {
            "masks.lr": {"low": 1e-3, "high": 2e-2, "log": True},
            "masks.init": {"low": 0.02, "high": 0.2},
        },
    ),
    "anaphora, steered": (
        "quickstart",
        {"tasks": "anaphora_singular", "base.seeds": [20, 22], "masks.trials": 16}
        | {"masks.keep": {"low": 3e-5, "high": 0.5, "log": True}},
    ),
}
# Of the studies with a fixed penalty, whose scores need time to reach zero.
STEPS_PER_EPOCH = dict(zip(STUDIES, [20, 20, 4, 40, 8, 5], strict=False))

app = typer.Typer(add_completion=False)


@app.command()
def record(out: Path, only: list[str] | None = None, address: str | None = None) -> None:
    """Record these studies anew, or all of them."""
    parts = [pd.read_parquet(CURVES).query("study not in @only")] if only else []
    for name in only or STUDIES:
        preset, overrides = STUDIES[name]
        results = masksweep.run(
            preset, out, overrides=UNPRUNED | overrides, address=address, report=False
        )
        history = results.epochs.groupby("id")[BY_EPOCH].agg(list).add_prefix("by_epoch_")
        parts.append(results.candidates.join(history, on="id").assign(study=name))
        curves = pd.concat(parts, ignore_index=True).drop(columns="seconds")
        curves.to_parquet(CURVES, index=False, compression="zstd")


def replay(curves: pd.DataFrame, gate: float = GATE) -> pd.DataFrame:
    """With the epochs that pruning would save of each candidate, and whether it passes."""

    def saved(curve: pd.Series) -> int:
        whole = {column: list(curve[f"by_epoch_{column}"]) for column in BY_EPOCH}
        whole["masked_weights"] = [curve.get("masked_weights", math.inf)] * curve.epochs
        steps = STEPS_PER_EPOCH.get(curve.get("study"))
        crossing = abs(curve.mask_init) / curve.lr / steps if steps else 0
        for epoch in range(1, curve.epochs):
            so_far = {column: values[:epoch] for column, values in whole.items()}
            if reason_to_prune(so_far, curve.epochs, gate, crossing):
                return curve.epochs - epoch
        return 0

    return curves.assign(
        saved=curves.apply(saved, axis=1), passes=reaches(curves.subroutine_acc, gate)
    )


def tally(replayed: pd.DataFrame) -> pd.Series:
    passing, failing = replayed[replayed.passes], replayed[~replayed.passes]
    return pd.Series(
        {
            "curves": len(replayed),
            "winners": replayed.selected.sum(),
            "winners pruned": (replayed.selected & (replayed.saved > 0)).sum(),
            "pass": len(passing),
            "pass, but pruned": (passing.saved > 0).sum(),
            "% of failing epochs saved": round(100 * failing.saved.sum() / failing.epochs.sum()),
        }
    )


@app.command()
def judge() -> None:
    replayed = replay(pd.read_parquet(CURVES))
    for half, parity in (("The rule was designed on odd seeds", 1), ("and judged on even ones", 0)):
        rows = replayed[replayed.base_model % 2 == parity]
        table = rows.groupby("study", sort=False).apply(tally)
        table.loc["all"] = tally(rows)
        print(f"\n{half}\n{table.to_string()}")


if __name__ == "__main__":
    app()
