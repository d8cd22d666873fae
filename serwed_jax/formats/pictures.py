"""Decode image files at their native precision, and read and write the comments that mark serwed_jax's images."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.PngImagePlugin import PngInfo

from serwed_jax.errors import summarise_error
from serwed_jax.formats.limits import MAX_PIXELS, TOO_LARGE_MESSAGE
from serwed_jax.runtime.outputs import FileMatcher, OutputKind, match_no_file

PICTURE_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp")
_PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "WEBP")
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
SYNTHETIC_MARKER = "serwed_jax synthetic frame"  # in the header of each generated frame's image file
_HEADER_BYTES = 1024


def decode_picture(content: bytes) -> np.ndarray:
    """Decode an image file to an array of shape (H, W, C), oriented as a viewer shows it.

    A greyscale image that was saved as RGB has one channel. The bands and pages of a TIFF become channels. If any
    pixel is fully transparent, the result is a masked array.

    Raises:
        ValueError: if the file is corrupt, too large or unsupported. The message gives the reason.
    """
    if content.startswith(_TIFF_SIGNATURES):
        from serwed_jax.formats.tiff import decode_tiff  # defers the import of tifffile

        return _merge_bands(*decode_tiff(content))
    try:
        with Image.open(io.BytesIO(content), formats=_PILLOW_FORMATS) as image:
            return _read_pixels(image)
    except UnidentifiedImageError:
        raise ValueError("broken image: the file is empty or its format is unsupported") from None
    except Image.DecompressionBombError:
        raise ValueError(TOO_LARGE_MESSAGE) from None
    except (OSError, SyntaxError, EOFError, TypeError) as error:
        raise ValueError(f"broken image: {summarise_error(error).split(' (')[0]}") from None


def has_synthetic_marker(content: bytes) -> bool:
    return SYNTHETIC_MARKER.encode() in content[:_HEADER_BYTES]


def make_comment_options(suffix: str, comment: str) -> dict[str, Any]:
    """Return the keyword arguments with which Pillow saves `comment` in a file of the format `suffix`."""
    if suffix != ".png":
        return {"description" if suffix == ".tiff" else "comment": comment}
    text_chunks = PngInfo()
    text_chunks.add_text("comment", comment)
    return {"pnginfo": text_chunks}


def format_owner_comment(kind: str) -> str:
    return f"serwed_jax {kind}"


def make_picture_kind(kind: str) -> OutputKind:
    """Return the output kind that owns a PNG or GIF whose comment is `format_owner_comment(kind)`."""

    def read_ownership(path: Path) -> FileMatcher | None:
        try:
            with Image.open(path, formats=("PNG", "GIF")) as image:
                comment = image.info.get("comment")
        except OSError, ValueError, Image.DecompressionBombError:
            return None
        return match_no_file if comment in (format_owner_comment(kind), format_owner_comment(kind).encode()) else None

    return OutputKind(kind, read_ownership)


def _read_pixels(image: Image.Image) -> np.ndarray:
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(TOO_LARGE_MESSAGE)
    if image.mode in ("RGB", "RGBA", "LA") and ";16" in str(getattr(image, "tile", "")):
        raise ValueError("16-bit colour would lose precision: save it as a TIFF, or an array")
    if "exif" in image.info:
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode == "L" or image.mode.startswith("I"):
        pixels = np.asarray(image)[..., None]
        return _merge_bands(pixels, pixels == image.info["transparency"] if image.has_transparency_data else None)
    if not image.has_transparency_data:
        return _merge_bands(np.asarray(image.convert("RGB")), None)
    pixels = np.asarray(image.convert("RGBA"))
    return _merge_bands(pixels[..., :3], pixels[..., 3:] == 0)


def _merge_bands(pixels: np.ndarray, is_transparent: np.ndarray | None) -> np.ndarray:
    """Reduce 8-bit RGB to one band if it is grey, and mask the pixels that are `is_transparent` (H, W, 1)."""
    if is_transparent is not None and is_transparent.any():
        opaque_pixels = _merge_bands(np.where(is_transparent, 0, pixels), None)
        return np.ma.masked_array(opaque_pixels, np.broadcast_to(is_transparent, opaque_pixels.shape))
    is_rgb = pixels.shape[-1] == 3 and pixels.dtype == np.uint8
    is_grey = is_rgb and all(np.array_equal(pixels[..., 0], pixels[..., band]) for band in (1, 2))
    return pixels[..., :1] if is_grey else pixels
