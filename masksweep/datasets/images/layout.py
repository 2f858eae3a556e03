"""Putting figures in, against or apart from one another.

Positions are chosen on the pixels themselves, so a relation that is asked for holds in the image.
Outlines never overlap. A gap of 0 means that two outlines have pixels side by side, and a gap
of g that no two of their pixels are within g pixels of each other, diagonals included.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from masksweep.datasets.images.shapes import EDGE_NEIGHBOURS, INTERIOR, Figure, ink

_SCATTER_TRIES = 30


class NoRoomError(Exception):
    """These shapes cannot be laid out as asked. Others may."""


def pick(count: int, rng: np.random.Generator) -> int:
    """Like `rng.integers(count)`, which is several times slower."""
    return int(rng.random() * count)


def _padded(figure: Figure, rows: int, columns: int) -> Figure:
    return cv2.copyMakeBorder(figure, rows, rows, columns, columns, cv2.BORDER_CONSTANT, value=0)


def _square(radius: int) -> np.ndarray:
    return np.ones((2 * radius + 1, 2 * radius + 1), np.uint8)


def _stamp(canvas: Figure, figure: Figure, top: int, left: int) -> None:
    window = canvas[top : top + figure.shape[0], left : left + figure.shape[1]]
    np.maximum(window, figure, out=window)


def _cropped(canvas: Figure) -> Figure:
    left, top, width, height = cv2.boundingRect(canvas)
    return canvas[top : top + height, left : left + width]


def nest(outer: Figure, inner: Figure, gap: int, rng: np.random.Generator) -> Figure:
    """`inner` within the shape `outer`: touching it, or at least `gap` away."""
    interior = (outer == INTERIOR).view(np.uint8)
    fits = cv2.erode(interior, ink(inner), anchor=(0, 0), borderValue=0)
    places = cv2.erode(fits, _square(gap)) if gap else fits - cv2.erode(fits, EDGE_NEIGHBOURS)
    indices = places.view(bool).ravel().nonzero()[0]
    if not len(indices):
        raise NoRoomError
    pair = outer.copy()
    _stamp(pair, inner, *divmod(indices[pick(len(indices), rng)], outer.shape[1]))
    return pair


def adjoin(
    figure: Figure, other: Figure, gap: int, rng: np.random.Generator, tries: int = 1
) -> Figure:
    """`other` outside `figure` and exactly `gap` away, at the most compact of `tries` places."""
    height, width = other.shape
    rows, columns = height + gap + 1, width + gap + 1
    canvas = _padded(figure, rows, columns)
    reach = canvas[: rows + figure.shape[0] + gap + 2, : columns + figure.shape[1] + gap + 2]
    collides = cv2.dilate(reach, ink(other), anchor=(0, 0))
    near = cv2.dilate(collides, _square(gap + 1) if gap else EDGE_NEIGHBOURS)
    # Only the outer rim will do: in a hole of `near`, one figure would enclose the other.
    rims, _ = cv2.findContours(near, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    rim = max(rims, key=len)

    def box_area(place: list[int]) -> int:
        left, top = place
        across = max(left + width, columns + figure.shape[1]) - min(left, columns)
        down = max(top + height, rows + figure.shape[0]) - min(top, rows)
        return across * down

    left, top = min((rim[pick(len(rim), rng), 0].tolist() for _ in range(tries)), key=box_area)
    _stamp(canvas, other, top, left)
    return _cropped(canvas)


def scatter(figures: Sequence[Figure], side: int, gap: int, rng: np.random.Generator) -> Figure:
    """The figures anywhere on a square canvas, outside each other and at least `gap` apart."""
    canvas = np.zeros((side, side), np.uint8)
    for number, figure in enumerate(figures):
        height, width = figure.shape
        if max(height, width) > side:
            raise NoRoomError
        taken = cv2.dilate(canvas, _square(gap)) if number else canvas
        for _ in range(_SCATTER_TRIES):
            top, left = pick(side - height + 1, rng), pick(side - width + 1, rng)
            if not np.count_nonzero(np.minimum(taken[top:, left:][:height, :width], figure)):
                break
        else:
            raise NoRoomError
        _stamp(canvas, figure, top, left)
    return canvas
