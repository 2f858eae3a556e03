"""What makes a text valid, and when two items count as the same."""

import hashlib
import reprlib
import unicodedata

from masksweep.core.errors import MasksweepError
from masksweep.datasets.task import Item, Split

MAX_CHARACTERS = 100_000

_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 70
quote = _SHORT.repr


def text_fault(value: object) -> str | None:
    """What is wrong with a value that should be a text, and the fix."""
    if value is None or (isinstance(value, str) and not value.strip()):
        return "is blank. Fill it in, or remove it."
    if not isinstance(value, str):
        return f"is {quote(value)}, which is not text. Give it as a string."
    if len(value) > MAX_CHARACTERS:
        return f"has {len(value):,} characters, and the limit is {MAX_CHARACTERS:,}. Shorten it."
    try:
        value.encode()
    except UnicodeEncodeError:
        return f"holds half of a character, in {quote(value)}. Mend the text."
    return None


def folded(text: str) -> str:
    """Equal for texts that differ only in case, spacing, or how an accent is encoded."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def identity(item: Item) -> str:
    return folded(item) if isinstance(item, str) else hashlib.sha256(item.tobytes()).hexdigest()


def check_odd_one(identities: list[str], where: str) -> None:
    if identities[-1] in identities[:-1]:
        raise MasksweepError(
            f"{where}: the odd one, which is last, is the same as item "
            f"{identities.index(identities[-1]) + 1} (case and spacing aside). Make it differ."
        )


class SplitGuard:
    """Refuses an item that comes in two splits, which would inflate the accuracies."""

    def __init__(self, are_texts: bool, fix: str) -> None:
        self._are_texts, self._fix = are_texts, fix
        self._first_seen: dict[str, tuple[Split, str]] = {}

    def add(self, identities: list[str], split: Split, where: str) -> None:
        for number, item in enumerate(identities, 1):
            first_split, first_place = self._first_seen.setdefault(item, (split, where))
            if first_split != split:
                shown = quote(item) if self._are_texts else f"image {number}"
                raise MasksweepError(
                    f"{where}: {shown} is in the {split} split, and also in the {first_split} "
                    f"split ({first_place}). No item may cross splits. {self._fix}"
                )
