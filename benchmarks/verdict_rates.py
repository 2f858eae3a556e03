"""How often is a study called modular? Simulated studies, in families whose truth is known.

python -m benchmarks.verdict_rates
"""

import numpy as np
import pandas as pd
import typer

from masksweep.analysis import results_from_tables, verdicts

# Each gives true accuracies on (target, other): intact, ablated, and under random damage.
MISLEADING = {
    "nothing changes": lambda u: [(i := (u(0.75, 1), u(0.95, 1))), i, i],
    "both are wrecked": lambda u: [(1, 1), (u(0.25, 0.3), u(0.25, 0.55)), (0.3, 0.3)],
    "the harm is slight": lambda u: [(1, 1), (u(0.9, 0.99), 1), (0.95, 0.95)],
    "the effect is reversed": lambda u: [(1, 1), (u(0.9, 1), u(0.25, 0.8)), (0.9, 0.9)],
    "both are hurt alike": lambda u: [(1, 1), (x := u(0.6, 0.9), x + u(0, 0.08)), (x, x)],
    "one is only fragile": lambda u: [(1, 1), (a := (u(0.3, 0.7), u(0.9, 1))), a],
    "only the other improves": lambda u: [(x := u(0.65, 0.75), x), (x, u(0.9, 1)), (x, x)],
    "the model cannot do the task": lambda u: [(u(0.4, 0.55), 1), (0.25, 1), (0.3, 0.3)],
}
TRUE = {"an effect of -0.5": lambda u: [(0.99, 0.99), (0.48, 0.98), (0.48, 0.5)]}


def simulate(family, count: int, seed: int, is_true: bool = False) -> pd.Series:
    """The verdicts of that many studies. Misleading ones vary in size and in noise as well."""
    rng, runs, models = np.random.default_rng(seed), [], []
    for study in range(count):
        intact, ablated, damaged = map(np.array, family(rng.uniform))
        bases, spread, problems = (
            (3, 0.07, 300)
            if is_true
            else (rng.integers(2, 9), rng.uniform(0, 0.1), rng.choice([100, 300, 1000]))
        )

        def seen(accuracies, problems=problems):
            return rng.binomial(problems, np.clip(accuracies, 0, 1)) / problems

        for base in range(bases):
            where = {"task": f"t{study}", "model": "m", "base_model": base}
            whole = dict(
                zip(["partition_a_test_acc", "partition_b_test_acc"], seen(intact), strict=True)
            )
            models.append(
                where | whole | {"subroutine_a": "a", "subroutine_b": "b", "status": "passed"}
            )
            own = np.array([rng.normal(0, spread), 0])
            states = {
                "trained": ablated + own,
                "random_mask": intact,
                "random_damage": damaged + own,
            }
            for control, accuracies in states.items():
                for repeat in range(3):
                    columns = ["sub_target_acc", "sub_other_acc", "abl_target_acc", "abl_other_acc"]
                    values = dict(zip(columns, seen([0.99, 0.3, *accuracies]), strict=True))
                    runs.append(
                        where | values | {"subroutine": "a", "control": control, "repeat": repeat}
                    )
    results = results_from_tables(runs=pd.DataFrame(runs), base_models=pd.DataFrame(models))
    return verdicts(results).query("subroutine == 'a'").verdict


def main(count: int = 200) -> None:
    for seed, (name, family) in enumerate((MISLEADING | TRUE).items()):
        found = simulate(family, count, 1000 + seed, name in TRUE)
        print(
            f"{name:30} modular in {(found == 'modular').mean():6.1%}, mostly {found.mode()[0]!r}"
        )


if __name__ == "__main__":
    typer.run(main)
