"""Ids and seeds, derived from what they stand for."""

import hashlib
import json


def fingerprint(*parts: object) -> str:
    """A short hash of JSON values, the same in every process."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def derive_seed(*parts: object) -> int:
    """A seed whose stream is independent of every other combination's."""
    return int(fingerprint(*parts), 16) >> 1
