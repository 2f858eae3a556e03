"""The steps of the method, in order. One row says all that the rest of the code knows of each."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from masksweep.core.settings import DataSettings


@dataclass(frozen=True)
class Step:
    table: str | None = None  # where its trials have rows
    section: Literal["pretrain", "base", "masks"] = "masks"  # of the settings that it trains by
    gate: tuple[str, Literal["base", "masks"]] | None = None  # a column, and whose gate it meets
    maximises: tuple[str, int] = ("score", 1)  # in a search: a column, and its sign
    final_problems: Callable[[DataSettings], int] = lambda data: 1  # evaluated at its end
    stores: Literal["weights", "mask"] | None = None


def _of_base_model(data: DataSettings) -> int:
    return data.val + data.test + 2 * (data.partition_val + data.partition_test)


_BASE_GATE: tuple[str, Literal["base"]] = ("val_acc", "base")
_MASK_GATE: tuple[str, Literal["masks"]] = ("subroutine_acc", "masks")
_REPEAT = Step(
    "runs", gate=_MASK_GATE, final_problems=lambda d: d.test + 4 * d.partition_test, stores="mask"
)
_DRAWN_MASK = Step("runs", final_problems=lambda d: 2 * d.partition_test, stores="mask")

STEPS = {
    "pretrain": Step("pretraining", "pretrain", stores="weights"),
    "base": Step("base_models", "base", _BASE_GATE, ("val_loss", -1), _of_base_model, "weights"),
    "sparsify": Step("base_models", "masks", _BASE_GATE, ("val_acc", 1), _of_base_model, "mask"),
    "search": Step(
        "candidates",
        gate=_MASK_GATE,
        final_problems=lambda d: d.val + 4 * d.partition_val,
        stores="mask",
    ),
    "repeat": _REPEAT,
    "random_network": Step(stores="weights"),
    "random_repeat": _REPEAT,
    "random_mask": _DRAWN_MASK,
    "complement_mask": _DRAWN_MASK,
    "damage_curve": Step(final_problems=lambda d: 30 * min(d.partition_val, 100)),
    "random_damage": _DRAWN_MASK,
    "evaluation": Step(final_problems=lambda d: 2 * d.partition_val),
    "overlap": Step(),
    "problem_scores": Step(final_problems=lambda d: 6 * d.partition_test),
    # The rest are those of a task with behaviours. A gradient takes only twice an evaluation.
    "intact": Step(gate=_BASE_GATE, final_problems=lambda d: 6 * (d.train + d.val + d.test)),
    "ranking": Step(),
    "sizes": Step(final_problems=lambda d: 16 * d.val),
    "intervention": Step(final_problems=lambda d: 18 * d.test + 10 * d.val),
    "faithfulness": Step(final_problems=lambda d: 36 * d.test),
    "units": Step(),
}
