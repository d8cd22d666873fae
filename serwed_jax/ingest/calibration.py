"""Apply the pixel size and the polarity that the user declares, and check them against those of the source."""

import math
from numbers import Real

import numpy as np

from serwed_jax.data.metadata import Metadata
from serwed_jax.errors import SerwedError, format_list
from serwed_jax.ingest.source import PIXEL_SIZE_TOLERANCE, ReaderOptions, SourceProfile
from serwed_jax.ingest.views import View

_MAX_PIXEL_KM = 300  # above a 2.5 degree grid, and below a satellite's pixel size in metres
_KELVIN_UNITS = ("k", "kelvin")


def check_calibration_request(pixel_km: float | None, bright_is_cold: bool | None) -> None:
    is_number = isinstance(pixel_km, Real) and not isinstance(pixel_km, bool)
    if pixel_km is not None and not (is_number and 0 < pixel_km <= _MAX_PIXEL_KM):
        raise SerwedError(f"`pixel_km` must be a number above 0 and at most {_MAX_PIXEL_KM} km, got {pixel_km!r}.")
    if not isinstance(bright_is_cold, bool | np.bool_ | None):
        raise SerwedError(f"`bright_is_cold` must be True, False or None, got {bright_is_cold!r}.")


def declare_pixel_size(profile: SourceProfile, pixel_km: float, view: View, options: ReaderOptions) -> Metadata:
    """Return the source's metadata with `pixel_km`. It overrides a nominal size, and must agree with any other."""
    metadata, source_side = profile.metadata, min(view.frame_shape)
    if metadata.pixel_km and not profile.is_nominal:
        if not math.isclose(pixel_km, metadata.pixel_km, rel_tol=PIXEL_SIZE_TOLERANCE):
            raise SerwedError(
                f"`pixel_km={pixel_km:g}` contradicts the source, which records {metadata.pixel_km:.4g} km per pixel. "
                "Omit it, or correct the source."
            )
        return metadata
    if metadata.pixel_km and pixel_km != metadata.pixel_km:
        options.add_note(f"`pixel_km={pixel_km:g}` overrides the source's nominal {metadata.pixel_km:.4g} km.")
    if metadata.view and metadata.view != source_side:
        options.add_note(
            f"`pixel_km` applies to the pixels of the source dataset, which was resampled from {metadata.view} to "
            f"{source_side} px. If {pixel_km:g} km is the pixel size before that resampling, prepare it again with "
            f"`pixel_km={pixel_km * metadata.view / source_side:g}`."
        )
    options.add_note(
        f"The view spans {pixel_km * view.window:.4g} km, at {pixel_km * view.window / view.size:.4g} km per pixel."
    )
    return metadata.model_copy(update={"pixel_km": float(pixel_km)})


def declare_polarity(profile: SourceProfile, bright_is_cold: bool, options: ReaderOptions) -> Metadata:
    """Return the source's metadata with `bright_is_cold` set on its infrared channels.

    If the source identifies no infrared channel, these are all the channels that are not vector components.
    """
    metadata, argument = profile.metadata, f"`bright_is_cold={bright_is_cold}`"
    channels = list(metadata.channels)
    component_indices = {index for pair in metadata.vector_pairs for index in pair}
    infrared_indices = [index for index, channel in enumerate(channels) if channel.bright_is_cold is not None]
    indices = infrared_indices or [index for index in range(len(channels)) if index not in component_indices]
    if not indices:
        raise SerwedError(f"{argument} applies to infrared channels, but every channel is a vector component. Omit it.")
    for index in indices:
        channel = channels[index]
        is_kelvin = channel.units.lower() in _KELVIN_UNITS
        if (False if is_kelvin else channel.bright_is_cold) == (not bright_is_cold):
            source_polarity = f"high values of {channel.name!r} are {'warm' if bright_is_cold else 'cold'}"
            if is_kelvin or not profile.is_nominal:
                raise SerwedError(
                    f"{argument} contradicts the source, in which {source_polarity}. Omit it, or correct the source."
                )
            options.add_note(f"{argument} overrides the assumption that {source_polarity}.")
        channels[index] = channel.model_copy(update={"bright_is_cold": bright_is_cold})
    options.add_note(
        f"High values are {'cold' if bright_is_cold else 'warm'} in "
        f"{format_list(channels[index].name for index in indices)}."
        + " The eye checks read the first of these channels."
        * (len(indices) > 1)
    )
    return metadata.model_copy(update={"channels": tuple(channels)})


def describe_frames(metadata: Metadata, profile: SourceProfile, view: View) -> dict[str, str]:
    """Return how the converted frames' channels, orientation and scale were understood."""
    polarities = {None: "", True: ", high is cold", False: ", high is warm"}
    channels = (
        f"{channel.name} ({channel.units or 'no unit'}{polarities[channel.bright_is_cold]})"
        for channel in metadata.channels
    )
    scale = "unknown"
    if metadata.pixel_km:
        is_nominal = profile.is_nominal and math.isclose(
            metadata.pixel_km * view.size, (profile.metadata.pixel_km or 0) * view.window
        )
        scale = f"{metadata.pixel_km:.4g} km per pixel, {metadata.pixel_km * view.size:.4g} km across"
        scale += " (nominal)" * is_nominal
    periods = {"wind period": f"{metadata.wind_minutes}-minute mean"} if metadata.wind_minutes else {}
    return periods | {"channels": format_list(channels), "orientation": profile.orientation, "scale": scale}
