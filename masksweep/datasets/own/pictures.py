"""A user's image files, as the squares of RGB bytes that models take."""

import hashlib
import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import cv2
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


class Look(NamedTuple):
    """How images become RGB bytes. A table has one, so that brightness compares across it."""

    bits: int = 16  # that deep images use
    page: str = "white"  # under what is transparent

    @classmethod
    def of(cls, pictures: Iterable["Picture"]) -> "Look":
        looks = [picture.look for picture in pictures if picture.look]
        bits = max((look.bits for look in looks), default=0) or 16
        return cls(bits, "gray" if any(look.page == "gray" for look in looks) else "white")


class Picture(NamedTuple):
    file: Path
    where: str  # how a message begins
    digest: str  # of the file's bytes
    size: tuple[int, int]
    look: Look | None = None  # what it needs, if it is deep or transparent

    @classmethod
    def at(cls, file: Path, where: str) -> "Picture":
        """Checks the file as cheaply as its format allows."""
        with _opened(file, where) as (image, digest):
            size, look = image.size, None
            if _is_deep(image) or image.has_transparency_data:
                look = _look_of(image)
            elif image.format == "PNG":
                image.verify()
            else:
                image.draft(None, (1, 1))
                image.load()
        return cls(file, where, digest, size, look)

    def load(self, side: int, look: Look | None = None) -> np.ndarray:
        with self.open() as image:
            image.draft(None, (2 * side, 2 * side))
            return square(upright_rgb(image, look or Look.of([self])), side)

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
            if image.mode == "F":
                raise ValueError("its floating-point values have no fixed range")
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


def upright_rgb(image: Image.Image, look: Look = Look()) -> Image.Image:  # noqa: B008
    """As a viewer shows it on a page."""
    if _is_deep(image):  # converting would clip the values, or keep only their highest bits
        values, exif = _deep_values(image), image.getexif()
        shifts = [look.bits - 8] * 3 + [8]  # opacity always has the full range
        image = Image.fromarray((values >> shifts[: values.shape[2]]).astype(np.uint8))
        image.info["exif"] = exif.tobytes()
    image = ImageOps.exif_transpose(image)
    if image.has_transparency_data:
        page = Image.new("RGBA", image.size, look.page)
        image = Image.alpha_composite(page, image.convert("RGBA"))
    return image.convert("RGB")


def _is_deep(image: Any) -> bool:
    return image.mode.startswith("I") or any(
        ";16B" in str(tile.args) or ";16L" in str(tile.args) for tile in image.tile
    )


def _deep_values(image: Any) -> np.ndarray:
    """RGB or RGBA, of up to 16 bits."""
    if not image.mode.startswith("I"):
        values = cv2.imdecode(np.frombuffer(image.fp.getvalue(), np.uint8), cv2.IMREAD_UNCHANGED)
        if values is None:
            raise ValueError("its 16-bit values cannot be decoded")
        return values[..., [2, 1, 0, 3][: values.shape[2]]]
    values = np.asarray(image)
    if values.min() < 0 or values.max() >= 2**16:
        raise ValueError("its 32-bit values have no fixed range")
    return np.stack([values] * 3, -1)


def _look_of(image: Image.Image) -> Look:
    if _is_deep(image):  # cameras and scanners put 10, 12 or 14 bits into 16
        values = _deep_values(image)
        bits = next(bits for bits in (8, 10, 12, 14, 16) if values[..., :3].max() < 2**bits)
        pixels = values >> [*[bits - 8] * 3, 8][: values.shape[2]]
    else:
        bits, pixels = 0, np.asarray(image.convert("RGBA"))
    if pixels.shape[2] < 4 or pixels[..., 3].min() == 255:
        return Look(bits)
    is_pale = pixels[pixels[..., 3] > 0][:, :3].min(-1) >= 230
    return Look(bits, "gray" if is_pale.sum() > len(is_pale) / 4 else "white")


def square(image: Image.Image, side: int) -> np.ndarray:
    """Scaled to fit, and centred on white."""
    width, height = (max(1, round(side * length / max(image.size))) for length in image.size)
    page = Image.new("RGB", (side, side), "white")
    scaled = image.resize((width, height), Image.Resampling.LANCZOS)
    page.paste(scaled, ((side - width) // 2, (side - height) // 2))
    return np.array(page)
