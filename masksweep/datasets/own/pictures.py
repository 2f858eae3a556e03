"""A user's image files, as the squares of RGB bytes that models take."""

import hashlib
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from masksweep.core.errors import MasksweepError

MAX_PIXELS = 80_000_000
MAX_BYTES = 256_000_000
# Formats that Pillow cannot read are here too, so that their paths never pass for texts.
ENDINGS = tuple(
    ".png .jpg .jpeg .jfif .webp .bmp .gif .tif .tiff .ppm .pgm .avif .heic .svg .dcm".split()
)
_FORMATS = ["PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF"]


class Picture(NamedTuple):
    file: Path
    where: str  # how a message begins
    digest: str  # of the file's bytes
    size: tuple[int, int]

    @classmethod
    def at(cls, file: Path, where: str) -> "Picture":
        """Checks the file as cheaply as its format allows."""
        with _opened(file, where) as (image, digest):
            size = image.size
            if image.format == "PNG":
                image.verify()
            else:
                image.draft(None, (1, 1))
                image.load()
        return cls(file, where, digest, size)

    def load(self, side: int) -> np.ndarray:
        with self.open() as image:
            image.draft(None, (2 * side, 2 * side))
            return square(upright_rgb(image), side)

    @contextmanager
    def open(self) -> Iterator[Image.Image]:
        with _opened(self.file, self.where) as (image, digest):
            if digest != self.digest:
                raise MasksweepError(
                    f"{self.file} has changed since the study was read. Run it again."
                )
            yield image


@contextmanager
def _opened(file: Path, where: str) -> Iterator[tuple[Image.Image, str]]:
    try:
        if file.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is over the limit of {MAX_BYTES / 1e6:.0f} MB")
        content = file.read_bytes()
        with Image.open(io.BytesIO(content), formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"it is over the limit of {MAX_PIXELS:,} pixels")
            if image.mode in ("I", "F"):
                raise ValueError("its 32-bit values have no fixed range")
            yield image, hashlib.sha256(content).hexdigest()
    except FileNotFoundError:
        raise MasksweepError(
            f"{where}: there is no image {file}. Give its path from the table's folder."
        ) from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        unknown = isinstance(error, UnidentifiedImageError)
        raise MasksweepError(
            f"{where}: cannot read the image {file}: {'unknown format' if unknown else error}. "
            "Save it again as PNG or JPEG, or remove it."
        ) from None


def upright_rgb(image: Image.Image) -> Image.Image:
    """As a viewer shows it on a white page."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):  # converting would clip all but the darkest greys to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        page = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(page, image.convert("RGBA"))
    return image.convert("RGB")


def square(image: Image.Image, side: int) -> np.ndarray:
    """Scaled to fit, and centred on white."""
    width, height = (max(1, round(side * length / max(image.size))) for length in image.size)
    page = Image.new("RGB", (side, side), "white")
    scaled = image.resize((width, height), Image.Resampling.LANCZOS)
    page.paste(scaled, ((side - width) // 2, (side - height) // 2))
    return np.array(page)
