"""A failed trial's error, in one line that says what to change."""

from masksweep.sweep.method.request import Request
from masksweep.sweep.method.steps import STEPS

_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "low on memory", "MemoryError")


class WorkerDied(Exception):
    """The trial's process or node went away, with no error of its own."""


def describe_failure(error: BaseException, request: Request) -> str:
    text = f"{type(error).__name__}: {error}"
    advice = "Give each trial more, by raising resources.gpus_per_trial or resources.cpus_per_trial"
    if any(sign in text for sign in _OUT_OF_MEMORY):
        smaller = "a later masks.start, " if STEPS[request.step].section == "masks" else ""
        return (
            f"Out of memory, even with the batch in parts. {advice}. If it has a whole card or "
            f"node, it needs {smaller}a smaller model or a larger machine."
        )
    if isinstance(error, WorkerDied):
        return (
            f"Its worker or node died, perhaps for lack of memory. {advice}, or lower "
            "resources.cache_gb."
        )
    return " ".join(text.split())[:500]
