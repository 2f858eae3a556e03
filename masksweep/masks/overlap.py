"""How far masks share weights, beside what chance alone would give."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

Mask = Mapping[str, np.ndarray]


def overlap(masks: Sequence[np.ndarray], eligible: int) -> dict[str, Any]:
    """Intersection over union of masks on one tensor, of which `eligible` weights can be kept.

    The chance level is the expected intersection over the expected union of independent masks of
    the same sizes.
    """
    intersection = int(np.logical_and.reduce(masks).sum())
    union = int(np.logical_or.reduce(masks).sum())
    row = {"masks": len(masks), "intersection": intersection, "union": union}
    if not union:
        return {**row, "iou": None, "chance_iou": None}
    shares = [int(mask.sum()) / eligible for mask in masks]
    chance = math.prod(shares) / (1 - math.prod(1 - share for share in shares))
    return {**row, "iou": intersection / union, "chance_iou": chance}


def overlaps(
    repeats: Sequence[Sequence[Mask]], eligible: Mapping[str, int]
) -> Iterator[dict[str, Any]]:
    """Rows for each tensor: within each subroutine's repeats, and between their intersections.

    `repeats` has a list of masks for each subroutine, and a row's "side" is an index into it.
    """
    for position, (tensor, count) in enumerate(eligible.items()):
        place = {"tensor": tensor, "position": position}
        by_side = [[mask[tensor] for mask in masks if tensor in mask] for masks in repeats]
        for side, masks in enumerate(by_side):
            if len(masks) > 1:
                yield {**place, "comparison": "within", "side": side, **overlap(masks, count)}
        if all(by_side):
            cores = [np.logical_and.reduce(masks) for masks in by_side]
            yield {**place, "comparison": "between", "side": None, **overlap(cores, count)}
