"""Can one number per item pick the odd one, with no learning?"""

from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np

from masksweep.datasets.problems import Problem
from masksweep.datasets.task import Item

LIMIT = 0.45  # a cue that does better than this is a shortcut


class CueAccuracy(NamedTuple):
    """How often each way of reading a cue picks the odd one."""

    largest: float
    smallest: float
    farthest: float


def _largest_enclosed_area(inked: np.ndarray) -> int:
    """Less ink for each shape means smaller shapes, so this is where a count can still show."""
    white = np.pad(~inked, 1, constant_values=255)
    _, _, stats, _ = cv2.connectedComponentsWithStats(white, connectivity=4)
    # Region 0 is the ink, and region 1 the white around everything.
    return int(stats[2:, cv2.CC_STAT_AREA].max(initial=0))


def image_cues(image: np.ndarray) -> dict[str, float]:
    inked = cv2.bitwise_not(cv2.inRange(image, np.full(3, 255), np.full(3, 255)))
    _, _, width, height = cv2.boundingRect(inked)
    colours = image.reshape(-1, 3)[np.flatnonzero(inked.astype(bool))] @ np.array([1 << 16, 256, 1])
    return {
        "squareness of the ink's box": min(width, height) / max(width, height, 1),
        "amount of ink": len(colours),
        "count of colours": len(np.unique(colours)),
        "area of the ink's box": width * height,
        "largest enclosed area": _largest_enclosed_area(inked),
    }


def text_cues(sentence: str) -> dict[str, float]:
    words = sentence.split()
    return {
        "length in words": len(words),
        "length in characters": len(sentence),
        "words ending in s": sum(word.endswith("s") for word in words),
    }


def cues(item: Item) -> dict[str, float]:
    return text_cues(item) if isinstance(item, str) else image_cues(item)


def _accuracy(scores: np.ndarray) -> float:
    """How often the last of each row is its greatest. Tied items share the credit."""
    # Distances that are equal on paper can differ in their last bits.
    best = np.isclose(scores, scores.max(axis=1, keepdims=True), rtol=1e-9, atol=1e-12)
    return float(np.mean(best[:, -1] / best.sum(axis=1)))


def cue_accuracy(values: np.ndarray) -> CueAccuracy:
    """`values` has a row of four for each problem, the odd one last."""
    mean_of_others = (values.sum(axis=1, keepdims=True) - values) / (values.shape[1] - 1)
    distances = np.abs(values - mean_of_others)
    return CueAccuracy(_accuracy(values), _accuracy(-values), _accuracy(distances))


def check_shortcuts(problems: Iterable[Problem]) -> dict[str, CueAccuracy]:
    """The accuracy of each cue on these problems."""
    measured = [[cues(item) for item in problem.items] for problem in problems]
    return {
        cue: cue_accuracy(np.array([[item[cue] for item in items] for items in measured], float))
        for cue in measured[0][0]
    }
