"""A digest inside each stored file, so that damage is found when the file is read.

A writer puts BLANK somewhere that its format allows, and `sealed` fills it in.
"""

import hashlib

_MARK = b"masksweep-sha256:"
BLANK = _MARK.decode() + "0" * 64


def sealed(content: bytes) -> bytes:
    start = content.rindex(BLANK.encode()) + len(_MARK)
    view = memoryview(content)
    return b"".join([view[:start], _digest(view, start), view[start + 64 :]])


def seal_of(content: bytes) -> str | None:
    """The digest, or an empty text if the file has none, as in format 1. None if it is wrong."""
    start, view = content.find(_MARK), memoryview(content)
    if start < 0:
        return ""
    while start >= 0:  # a user's text may hold the mark as well
        start += len(_MARK)
        if (digest := _digest(view, start)) == view[start : start + 64]:
            return digest.decode()
        start = content.find(_MARK, start)
    return None


def _digest(content: memoryview, start: int) -> bytes:
    digest = hashlib.sha256(content[:start])
    digest.update(content[start + 64 :])
    return digest.hexdigest().encode()
