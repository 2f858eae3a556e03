"""Palettes, and turning a figure into an RGB image."""

import colorsys

import numpy as np

from masksweep.datasets.images.shapes import FIRST_INK, Figure

Colour = tuple[int, int, int]
_WHITE = (255, 255, 255)


def _rgb(hue: float, saturation: float, value: float) -> Colour:
    red, green, blue = colorsys.hsv_to_rgb(hue % 1, saturation, value)
    return round(255 * red), round(255 * green), round(255 * blue)


def any_colours(count: int, rng: np.random.Generator) -> list[Colour]:
    """Distinct colours of any hue and value, with saturation from 0.5."""
    while True:
        palette = [_rgb(h, 0.5 + s / 2, v) for h, s, v in rng.random((count, 3)).tolist()]
        if len(set(palette)) == count:
            return palette


def contrasting_colours(rng: np.random.Generator) -> list[Colour]:
    """Two colours that stand out from white, at least a quarter of the hue circle apart."""
    hue, turn, *shades = rng.random(6).tolist()
    return [
        _rgb(hue, 0.7 + 0.3 * shades[0], 0.45 + 0.3 * shades[1]),
        _rgb(hue + 0.25 + turn / 2, 0.7 + 0.3 * shades[2], 0.45 + 0.3 * shades[3]),
    ]


def paint(canvas: Figure, palette: list[Colour]) -> np.ndarray:
    """The outlines on white."""
    pixels = canvas.ravel()
    inked = (pixels >= FIRST_INK).nonzero()[0]
    # Treating a pixel's three bytes as one value is several times faster to index.
    inks = np.array([_WHITE] * FIRST_INK + palette, np.uint8).view("V3").ravel()
    image = np.full((*canvas.shape, 3), 255, np.uint8)
    image.view("V3").put(inked, inks.take(pixels[inked]))
    return image
