"""Random closed outlines, as pixels."""

import functools
from collections.abc import Sequence
from itertools import accumulate

import cv2
import numpy as np

# One or more shapes, cropped to their box. A pixel is 0 outside them, INTERIOR within one, or
# FIRST_INK plus the number of an outline's colour.
Figure = np.ndarray
INTERIOR, FIRST_INK = 1, 2

EDGE_NEIGHBOURS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))

_CORNERS = 32
_ROUGHNESS = 0.17
_STRETCH = 0.09
_PIXELS_PER_RIPPLE = 3

_ANGLES = np.linspace(0, 2 * np.pi, _CORNERS, endpoint=False)
_CIRCLE = np.exp(1j * _ANGLES)
_TURNS = np.repeat(np.arange(2, _CORNERS // 2 + 1), 2)
_PHASES = np.resize([0, np.pi / 2], len(_TURNS))
_RIPPLES = _CIRCLE * np.cos(_TURNS[:, None] * _ANGLES + _PHASES[:, None])
_STRETCHES = np.outer([1, 1j], _CIRCLE.conj())


def _xs_then_ys(points: np.ndarray) -> np.ndarray:
    return np.hstack([points.real, points.imag])


# An outline is a circle plus a random multiple of each distortion.
_UNDISTORTED = _xs_then_ys(_CIRCLE)
_DISTORTIONS = _xs_then_ys(np.vstack([_RIPPLES, _STRETCHES]))


@functools.cache
def _strengths(side: int, square: bool) -> np.ndarray:
    """Of each distortion. A small shape has too few pixels for short ripples."""
    visible = max(side // _PIXELS_PER_RIPPLE, 3) >= _TURNS
    return np.hstack([visible * _ROUGHNESS / _TURNS, [0 if square else _STRETCH] * 2])


def _polygons(sides: list[int], square: bool, rng: np.random.Generator) -> np.ndarray:
    """Shape (polygon, x or y, corner). Each runs from 0 to its side less 1."""
    strengths = np.array([_strengths(side, square) for side in sides])
    weights = strengths * rng.standard_normal(strengths.shape)
    corners = (_UNDISTORTED + weights.dot(_DISTORTIONS)).reshape(-1, 2, _CORNERS)
    corners -= corners.min(axis=2, keepdims=True)
    extents = corners.max(axis=2 if square else (1, 2), keepdims=True)
    corners *= np.array([side - 1.0 for side in sides]).reshape(-1, 1, 1) / extents
    return np.rint(corners).astype(np.int32)


def blobs(sides: Sequence[int], square: bool, rng: np.random.Generator) -> list[Figure]:
    """Shapes whose boxes are `sides` pixels long, and as wide if `square`.

    They are drawn one below the other on a single sheet, as calls cost more than pixels do.
    """
    polygons = _polygons([side - 2 for side in sides], square, rng)
    widths, heights = (polygons.max(axis=2).T + 3).tolist()
    *tops, bottom = accumulate(heights, initial=0)
    sheet = np.zeros((bottom, max(widths)), np.uint8)
    for polygon, top in zip(polygons.transpose(0, 2, 1).copy(), tops, strict=True):
        cv2.fillPoly(sheet, [polygon], 1, offset=(1, top + 1))
    # Rounding can close a notch into a hole, which would leave a speck of ink inside.
    cv2.floodFill(sheet, None, (0, 0), 2)
    interior = (sheet != 2).view(np.uint8)
    # Wrapping the interior in ink gives a closed, thin outline at any size.
    solid = cv2.dilate(interior, EDGE_NEIGHBOURS)
    sheet = solid + (solid - interior)
    return [
        sheet[top : top + height, :width]
        for top, height, width in zip(tops, heights, widths, strict=True)
    ]


@functools.cache
def _recolouring(colour: int) -> np.ndarray:
    table = np.arange(256, dtype=np.uint8)
    table[FIRST_INK:] = FIRST_INK + colour
    return table


def coloured(shape: Figure, colour: int) -> Figure:
    """A shape from `blobs`, with its outline in another colour of the palette."""
    return cv2.LUT(shape, _recolouring(colour)) if colour else shape


def ink(figure: Figure) -> np.ndarray:
    return (figure >= FIRST_INK).view(np.uint8)
