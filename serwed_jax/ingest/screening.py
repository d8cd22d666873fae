"""Find converted frames that are no observations like the others: blank ones, and those in another unit."""

from collections.abc import Iterable, Sequence

import numpy as np

from serwed_jax.data.columns import normalise_name
from serwed_jax.data.corruption import compute_extremes
from serwed_jax.data.metadata import Channel
from serwed_jax.ingest.source import BIT_DEPTH_LIMITS

_BLANK_TOLERANCE = 1e-5  # relative; the area mean of a constant frame has rounding errors
# Unit -> the range of a frame's maximum in that unit, and in the unit that it is mistaken for.
_KELVIN = ((150, 400), (-150, 100), "degrees Celsius")
_CELSIUS = (_KELVIN[1], _KELVIN[0], "kelvin")
_PASCAL = ((5e4, 2e5), (500, 2000), "hPa")
_HECTOPASCAL = (_PASCAL[1], _PASCAL[0], "Pa")
_CONFUSED_UNITS = {
    **dict.fromkeys(("k", "kelvin", "degk"), _KELVIN),
    **dict.fromkeys(("c", "degc", "celsius", "degreesc", "degreecelsius"), _CELSIUS),
    "pa": _PASCAL,
    **dict.fromkeys(("hpa", "mb", "mbar"), _HECTOPASCAL),
}


def screen_frames(blocks: Iterable[np.ndarray], channels: Sequence[Channel], is_exempt: np.ndarray) -> dict[int, str]:
    """Return the reason to skip each such frame, by its index. A property of all frames is no reason."""
    minima, maxima = np.concatenate([compute_extremes(block) for block in blocks]).swapaxes(0, 1)
    reasons: dict[int, str] = {}
    for channel, channel_maxima in zip(channels, maxima.T, strict=True):
        if confusion := _CONFUSED_UNITS.get(normalise_name(channel.units)):
            is_stated, is_other = ((low < channel_maxima) & (channel_maxima < high) for low, high in confusion[:2])
            reason = f"{channel.name} is stated in {channel.units}, but these values look like {confusion[2]}"
            reasons |= dict.fromkeys(np.flatnonzero(is_other & is_stated.any()).tolist(), reason)
    is_blank = ~(maxima - minima > _BLANK_TOLERANCE * np.abs(maxima)).any(axis=1)
    if 2 * is_blank.sum() < len(is_blank):
        if not any(
            channel.bright_is_cold is not None or channel.limits in BIT_DEPTH_LIMITS.values() for channel in channels
        ):
            is_blank &= (maxima != np.nanmedian(minima[~is_blank], axis=0)).any(axis=1)  # a dry frame of rain is valid
        reasons |= dict.fromkeys(np.flatnonzero(is_blank).tolist(), "blank frame: every pixel has the same value")
    return {index: reason for index, reason in sorted(reasons.items()) if not is_exempt[index]}
