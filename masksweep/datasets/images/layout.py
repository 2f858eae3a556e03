"""Putting figures in, against or apart from one another.

Positions are chosen on the pixels themselves, so a relation that is asked for holds in the image.
Outlines never overlap. A gap of 0 means that two outlines have pixels side by side, and a gap
of g that no two of their pixels are within g pixels of each other, diagonals included.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from masksweep.datasets.images.chance import choose, pick
from masksweep.datasets.images.shapes import EDGE_NEIGHBOURS, INTERIOR, Figure, ink

_SCATTER_TRIES = 30


class NoRoomError(Exception):
    """These shapes cannot be laid out as asked. Others may."""


class _Box(NamedTuple):
    top: int
    left: int
    bottom: int
    right: int

    def within(self, gap: int, other: "_Box") -> bool:
        return (
            self.top < other.bottom + gap
            and other.top < self.bottom + gap
            and self.left < other.right + gap
            and other.left < self.right + gap
        )


def _box_at(top: int, left: int, figure: Figure) -> _Box:
    return _Box(top, left, top + figure.shape[0], left + figure.shape[1])


def _around(first: _Box, second: _Box) -> _Box:
    return _Box(
        min(first.top, second.top),
        min(first.left, second.left),
        max(first.bottom, second.bottom),
        max(first.right, second.right),
    )


def _most_compact(places: list[_Box], whole: _Box) -> _Box:
    """The place that gives the shortest diagonal to the box round it and `whole`."""

    def diagonal(place: _Box) -> float:
        top, left, bottom, right = _around(whole, place)
        return math.hypot(bottom - top, right - left)

    return min(places, key=diagonal)


@functools.cache
def square(radius: int) -> np.ndarray:
    return np.ones((2 * radius + 1, 2 * radius + 1), np.uint8)


def _stamp(canvas: Figure, figure: Figure, top: int, left: int) -> None:
    window = canvas[top : top + figure.shape[0], left : left + figure.shape[1]]
    cv2.max(window, figure, dst=window)


def nest(outer: Figure, inner: Figure, gap: int, rng: np.random.Generator) -> Figure:
    """`inner` within the shape `outer`: touching it, or at least `gap` away."""
    interior = (outer == INTERIOR).view(np.uint8)
    fits = cv2.erode(interior, ink(inner), anchor=(0, 0), borderValue=0)
    places = cv2.erode(fits, square(gap)) if gap else fits - cv2.erode(fits, EDGE_NEIGHBOURS)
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
    canvas = cv2.copyMakeBorder(figure, rows, rows, columns, columns, cv2.BORDER_CONSTANT)
    reach = canvas[: rows + figure.shape[0] + gap + 2, : columns + figure.shape[1] + gap + 2]
    collides = cv2.dilate(reach, ink(other), anchor=(0, 0))
    near = cv2.dilate(collides, square(gap + 1) if gap else EDGE_NEIGHBOURS)
    # Only the outer rim will do: in a hole of `near`, one figure would enclose the other.
    rims, _ = cv2.findContours(near, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    rim = max(rims, key=len)
    corners = [rim[pick(len(rim), rng), 0].tolist() for _ in range(tries)]
    places = [_box_at(top, left, other) for left, top in corners]
    whole = _box_at(rows, columns, figure)
    place = _most_compact(places, whole)
    _stamp(canvas, other, place.top, place.left)
    top, left, bottom, right = _around(whole, place)
    return canvas[top:bottom, left:right]


def _beside(box: _Box, figure: Figure, gap: int, rng: np.random.Generator) -> _Box:
    """A place for `figure` anywhere along a random side of `box`."""
    height, width = figure.shape
    side, along = divmod(4 * rng.random(), 1)
    top = round((1 - along) * (box.top - height) + along * box.bottom)
    left = round((1 - along) * (box.left - width) + along * box.right)
    places = [
        (box.top - gap - height, left),
        (box.bottom + gap, left),
        (top, box.left - gap - width),
        (top, box.right + gap),
    ]
    return _box_at(*places[int(side)], figure)


def pack(figures: Sequence[Figure], gap: int, rng: np.random.Generator) -> Figure:
    """The figures close together, with at least `gap` between their boxes."""
    boxes = [_box_at(0, 0, figures[0])]
    while len(boxes) < len(figures):  # ends, since the outermost boxes have a free side
        place = _beside(choose(boxes, rng), figures[len(boxes)], gap, rng)
        if not any(place.within(gap, box) for box in boxes):
            boxes.append(place)
    whole = functools.reduce(_around, boxes)
    canvas = np.zeros((whole.bottom - whole.top, whole.right - whole.left), np.uint8)
    for figure, box in zip(figures, boxes, strict=True):
        _stamp(canvas, figure, box.top - whole.top, box.left - whole.left)
    return canvas


def scatter(figures: Sequence[Figure], side: int, gap: int, rng: np.random.Generator) -> Figure:
    """The figures anywhere on a square canvas, with at least `gap` between their boxes."""
    canvas = np.zeros((side, side), np.uint8)
    boxes: list[_Box] = []
    for figure in figures:
        height, width = figure.shape
        if max(height, width) > side:
            raise NoRoomError
        for _ in range(_SCATTER_TRIES):
            place = _box_at(pick(side - height + 1, rng), pick(side - width + 1, rng), figure)
            if not any(place.within(gap, box) for box in boxes):
                break
        else:
            raise NoRoomError
        boxes.append(place)
        _stamp(canvas, figure, place.top, place.left)
    return canvas
