"""Gives new frames the view, scale and channels of earlier data."""

from typing import NamedTuple

from serwed_jax.data.metadata import Metadata
from serwed_jax.data.scaling import Scaler
from serwed_jax.errors import SerwedError
from serwed_jax.ingest.source import ReaderOptions, SourceProfile
from serwed_jax.ingest.views import View


class Reference(NamedTuple):
    """The metadata and the frame shape (H, W, C) of a prepared dataset."""

    metadata: Metadata
    frame_shape: tuple[int, ...]
    clip_length: int | None = None
    scaler: Scaler | None = None  # the values' statistics, which reveal other units


def match_view(
    reference: Reference, profile: SourceProfile, source_shape: tuple[int, int], declared_km: float | None
) -> View:
    """Return the view that spans the reference's distance or, if a pixel size is unknown, its count of raw pixels.

    Args:
        declared_km: the pixel size that the user gave for the source.
    """
    size, width, _ = reference.frame_shape
    if size != width:
        raise SerwedError(
            f"The training frames are {width}x{size} px, and files are converted only to square frames. "
            "Pass a Dataset in Python."
        )
    side, source_km, reference_km = (
        min(source_shape),
        declared_km or profile.metadata.pixel_km,
        reference.metadata.pixel_km,
    )
    if source_km and reference_km:
        window = round(reference_km * size / source_km)
    elif reference.metadata.view:
        window = round(reference.metadata.view * side / (profile.metadata.view or side))
    else:  # the training frames were never cropped or resampled
        window = size
        if source_shape != (size, size):
            raise SerwedError(
                f"The frames are {source_shape[1]}x{source_shape[0]} px, and the training frames are {size}x{size} px "
                "with no recorded view. Crop them to the same area with `prepare()`."
            )
    if window > side:
        raise SerwedError(
            f"The frames are too small: the training data's view spans {window} of their pixels, and they have {side}. "
            "Use frames of a wider area, or give their scale with `pixel_km`."
        )
    if window < min(size, reference.metadata.view or size):
        raise SerwedError(
            f"The frames are too coarse: the training data's view spans {window} of their pixels, and {size} of its "
            "own. Use the frames at their full resolution."
        )
    return View(source_shape, window, size)


def inherit_metadata(metadata: Metadata, reference: Reference, options: ReaderOptions) -> Metadata:
    """Return `metadata` with the reference's vector pairs, scale and polarity where it has none. Note assumptions."""
    expected = reference.metadata
    if not (metadata.pixel_km and expected.pixel_km):
        options.add_note(
            f"The pixel size of the {'training data' if metadata.pixel_km else 'frames'} is not recorded, so the "
            "frames are assumed to have the scale of the training data's source."
            + " If they do not, give `pixel_km`."
            * bool(expected.pixel_km)
        )
    elif metadata.view != expected.view:
        options.add_note(
            f"The view is {metadata.view} px, which spans the training data's "
            f"{expected.pixel_km * reference.frame_shape[0]:.4g} km at the frames' scale."
        )
    if len(metadata.channels) != len(expected.channels):
        return metadata
    channels = tuple(
        channel
        if channel.bright_is_cold is not None
        else channel.model_copy(update={"bright_is_cold": other.bright_is_cold})
        for channel, other in zip(metadata.channels, expected.channels, strict=True)
    )
    inherited = {name: getattr(metadata, name) or getattr(expected, name) for name in ("vector_pairs", "pixel_km")}
    return metadata.model_copy(update=inherited | {"channels": channels})
