"""From a column of labels to whether each row follows the rule."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from masksweep.core.errors import MasksweepError
from masksweep.datasets.own.items import folded, quote

# YAML reads `yes` and `on` as true. Single letters stay apart: "f" and "n" may be two genders.
_SYNONYMS = {
    **dict.fromkeys(("true", "yes", "on"), "1"),
    **dict.fromkeys(("false", "no", "off"), "0"),
}
# What programs write for a missing value. "NA", "none" and "null" can be real labels.
_MISSING = {"nan", "n/a", "#n/a", "#value!", "#ref!", "#name?", "#num!", "#div/0!"}
_WHOLE_NUMBER = re.compile(r"(-?[0-9]+)\.0+")


def canonical(value: object) -> str:
    """Equal for the ways in which programs spell one value."""
    text = folded(unicodedata.normalize("NFKC", str(value)))
    if whole := _WHOLE_NUMBER.fullmatch(text):
        text = whole[1]
    return _SYNONYMS.get(text, text)


class Column:
    """Labels or groups, none of them blank."""

    def __init__(self, file: Path, name: str, rows: Sequence[int], values: Sequence[object]):
        self._file, self._name, self._rows = file, name, rows
        self.texts = [self._text(value, row) for value, row in zip(values, rows, strict=True)]
        spellings = {text: canonical(text) for text in set(self.texts)}
        self.values = [spellings[text] for text in self.texts]

    def follows(self, rule: object) -> list[bool]:
        counts, wanted = Counter(self.values), canonical(rule)
        common = [value for value, _ in counts.most_common(5)]
        listed = ", ".join(f"{self._first(value)[1]} ({counts[value]:,})" for value in common)
        if len(counts) > 2:
            row, rarest = self._first(min(counts, key=counts.__getitem__))
            raise MasksweepError(
                f"{self._file}, row {row}: {rarest} is one of {len(counts):,} values in the "
                f"column {self._name!r}, which must have two. The commonest are {listed}. "
                "Mend, merge or remove the others."
            )
        if wanted not in counts:
            raise MasksweepError(
                f"{self._file}, rows {self._rows[0]} to {self._rows[-1]}: the column "
                f"{self._name!r} never has the value {rule!r}. It has {listed}. "
                "Give one of these under `subroutines`."
            )
        return [value == wanted for value in self.values]

    def written(self, index: int) -> str:
        return f"{self._name} = {quote(self.texts[index])}"

    def _first(self, value: str) -> tuple[int, str]:
        index = self.values.index(value)
        return self._rows[index], quote(self.texts[index])

    def _text(self, value: object, row: int) -> str:
        if isinstance(value, list | dict):
            raise MasksweepError(
                f"{self._file}, row {row}: the column {self._name!r} holds {quote(value)}. "
                "Give one word or number."
            )
        text = "" if value is None else str(value).strip()
        if not text or text.lower() in _MISSING:
            raise MasksweepError(
                f"{self._file}, row {row}: the column {self._name!r} is blank"
                f"{f' ({text})' if text else ''}. Fill it in, or remove the row."
            )
        return text
