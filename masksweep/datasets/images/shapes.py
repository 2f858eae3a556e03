"""Random closed outlines, as pixels."""

import cmath
import functools
import math

import cv2
import numpy as np

# One or more shapes, cropped to their box. A pixel is 0 outside them, INTERIOR within one, or
# FIRST_INK plus the number of an outline's colour.
Figure = np.ndarray
INTERIOR, FIRST_INK = 1, 2

MIN_SIDE = 5
EDGE_NEIGHBOURS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))

_ANGLES = np.linspace(0, 2 * np.pi, 32, endpoint=False)
_CIRCLE = np.exp(1j * _ANGLES)
_ROUGHNESS = 0.17
_MAX_STRETCH = 0.22  # the axes of a stretched circle are as 1 + this to 1 - this


@functools.cache
def _ripples(side: int) -> np.ndarray:
    """Waves round the circle, one a column. A small shape has too few pixels for short ones."""
    turns = np.arange(2, min(max(side // 3, 3), len(_ANGLES) // 2) + 1)
    phases = np.outer(_ANGLES, turns)
    return np.hstack([np.cos(phases) / turns, np.sin(phases) / turns]) * _ROUGHNESS


def _polygon(side: int, square: bool, rng: np.random.Generator) -> np.ndarray:
    """Corners from 0 to `side` - 1: along both axes if `square`, else along the longer."""
    ripples = _ripples(side)
    curve = _CIRCLE * np.exp(ripples @ rng.standard_normal(ripples.shape[1]))
    if not square:
        curve += cmath.rect(_MAX_STRETCH * rng.random(), math.tau * rng.random()) * curve.conj()
    corners = curve.view(np.float64).reshape(-1, 2)
    corners -= corners.min(axis=0)
    corners *= (side - 1) / corners.max(axis=0 if square else None)
    return np.rint(corners).astype(np.int32)


def blob(side: float, square: bool, rng: np.random.Generator) -> Figure:
    """A shape whose box is `side` pixels long, and as wide if `square`."""
    corners = _polygon(max(round(side), MIN_SIDE) - 2, square, rng) + 1
    _, _, width, height = cv2.boundingRect(corners)
    interior = np.zeros((height + 2, width + 2), np.uint8)
    cv2.fillPoly(interior, [corners], 1)
    # Rounding can close a notch into a hole, which would leave a speck of ink inside.
    cv2.floodFill(interior, None, (0, 0), 2)
    interior = (interior != 2).view(np.uint8)
    # Wrapping the interior in ink gives a closed, thin outline at any size.
    return cv2.dilate(interior, EDGE_NEIGHBOURS) * FIRST_INK - interior


def coloured(shape: Figure, colour: int) -> Figure:
    """A shape from `blob`, with its outline in another colour of the palette."""
    return shape + (shape == FIRST_INK).view(np.uint8) * colour if colour else shape


def ink(figure: Figure) -> np.ndarray:
    return (figure >= FIRST_INK).view(np.uint8)
