"""When to give up on a candidate. The decision rests on its own history alone."""

from masksweep.store.records import History

VERSION = 1  # raise it with any change, so that earlier prunings no longer stand


def reason_to_prune(history: History, epochs: int, gate: float) -> str | None:
    """Why the candidate should stop after its latest epoch, if it should."""
    done = len(history["hard_acc"])
    if done >= epochs or done < 0.75 * epochs:
        return None
    # The hard mask can sit at chance for most of a schedule, so the soft one counts too.
    best = max(history["hard_acc"][done // 2 :] + history["soft_acc"][done // 2 :])
    if best < gate - 0.1:
        return f"at most {best:.2f} under either mask by epoch {done} of {epochs}"
    return None
