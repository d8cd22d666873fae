"""Decode a TIFF or GeoTIFF at its native precision, with every band and page as a channel."""

import io
import struct

import numpy as np
import tifffile

from serwed_jax.errors import summarise_error
from serwed_jax.formats.limits import MAX_PIXELS, TOO_LARGE_MESSAGE

# imagecodecs raises subclasses of RuntimeError.
_DECODING_ERRORS = (ValueError, RuntimeError, OSError, LookupError, TypeError, ArithmeticError, struct.error)
_ALPHA_SAMPLES = (tifffile.EXTRASAMPLE.ASSOCALPHA, tifffile.EXTRASAMPLE.UNASSALPHA)
_FLIPPED_AXES = ((), (1,), (0, 1), (0,))  # for the orientations 1 to 4, and for 5 to 8 after a transposition


def decode_tiff(content: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Return the pixels (H, W, C) and the mask of transparent ones (H, W, 1). Raise `ValueError` with the reason."""
    try:
        with tifffile.TiffFile(io.BytesIO(content)) as file:
            pages = [page.aspage() for page in file.pages]
            pages = [page for page in pages if not page.is_reduced]
            is_too_large = sum(page.size for page in pages) > MAX_PIXELS
            planes = [] if is_too_large else list(map(_read_page, pages))
            is_south_up = bool(pages) and _is_south_up(pages[0])
    except _DECODING_ERRORS as error:
        raise ValueError(f"broken image: {summarise_error(error).split(' (')[0]}") from None
    if is_too_large:
        raise ValueError(TOO_LARGE_MESSAGE)
    if len({pixels.shape[:2] for pixels, _ in planes}) != 1:
        raise ValueError("its pages differ in size" if planes else "broken image: the file has no page")
    pixels, is_transparent = (np.concatenate(arrays, axis=-1) for arrays in zip(*planes, strict=True))
    rows = slice(None, None, -1 if is_south_up else 1)
    return pixels[rows], is_transparent[rows].any(axis=-1, keepdims=True)


def _is_south_up(page: tifffile.TiffPage) -> bool:
    """Return whether a GeoTIFF's northing rises with the row."""
    transformation = np.ravel(page.tags.valueof("ModelTransformationTag", np.zeros(16)))
    return bool(transformation[5] > 0 or page.tags.valueof("ModelPixelScaleTag", (0, 0))[1] < 0)


def _read_page(page: tifffile.TiffPage) -> tuple[np.ndarray, np.ndarray]:
    pixels = page.asarray(squeeze=False, maxworkers=1)  # (planar sample, depth, height, width, contiguous sample)
    pixels = pixels.transpose(2, 3, 0, 1, 4).reshape(page.imagelength, page.imagewidth, -1)
    is_transposed, flip_index = divmod(page.tags.valueof("Orientation", 1) - 1, 4)
    pixels = np.flip(pixels.swapaxes(0, 1) if is_transposed else pixels, _FLIPPED_AXES[flip_index])
    if page.is_mask:
        return np.zeros((*pixels.shape[:2], 0), bool), pixels == 0
    is_alpha = np.isin([0] * (pixels.shape[-1] - len(page.extrasamples)) + list(page.extrasamples), _ALPHA_SAMPLES)
    is_transparent, pixels = pixels[..., is_alpha] == 0, pixels[..., ~is_alpha]
    if (fill_value := page.tags.valueof("GDAL_NODATA")) is not None:
        with np.errstate(over="ignore"):
            is_fill = pixels.astype(np.float32) == np.float32(fill_value)
            pixels = np.where(is_fill, np.nan, pixels).astype(np.float32)
    elif page.photometric == tifffile.PHOTOMETRIC.PALETTE and page.colormap is not None:
        pixels = (page.colormap.T[pixels[..., 0]] >> 8 * (page.colormap.max() > 255)).astype(np.uint8)
    elif pixels.dtype.kind in "bu":
        pixels = ~pixels if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE else pixels
        pixels = pixels * np.uint8(255) if pixels.dtype.kind == "b" else pixels
    return pixels, is_transparent
