"""What a trial leaves behind. The tables are rebuilt from these."""

from dataclasses import dataclass, field
from typing import Any, Literal

# For each column of the `epochs` table that the trial fills, a value per epoch.
History = dict[str, list[float]]


def epochs_in(history: History) -> int:
    return len(history.get("loss", ()))


@dataclass(frozen=True)
class Record:
    """It holds measurements only. Passing and selection are derived, so a gate can change."""

    outcome: Literal["finished", "pruned", "diverged", "failed"]
    reason: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    history: History = field(default_factory=dict)
    tensors: list[dict[str, Any]] = field(default_factory=list)
    seconds: float = 0.0
    provenance: dict[str, Any] = field(default_factory=dict)  # the work, and where it ran
