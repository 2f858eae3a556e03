"""A failed trial's error, in one line that says what to change."""

from masksweep.sweep.method.request import Request
from masksweep.sweep.method.steps import STEPS

_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "low on memory", "MemoryError")


class WorkerDied(Exception):
    """The trial's process or node went away, with no error of its own."""


def describe_failure(error: BaseException, request: Request) -> str:
    text = f"{type(error).__name__}: {error}"
    section = STEPS[request.step].section
    advice = (
        f"Lower {section}.batch_size or resources.cache_gb, or run fewer trials at once by "
        "raising resources.gpus_per_trial or resources.cpus_per_trial."
    )
    if any(sign in text for sign in _OUT_OF_MEMORY):
        return f"Out of memory. {advice}"
    if isinstance(error, WorkerDied):
        return f"Its worker or node died, perhaps for lack of memory. {advice}"
    return " ".join(text.split())[:500]
