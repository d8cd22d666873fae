"""A storm simulator for demonstrations and tests."""

from numbers import Integral
from typing import Literal

import numpy as np
import pandas as pd

from serwed_jax.data.dataset import Dataset
from serwed_jax.data.metadata import INFRARED_GREY, NASA_PIXEL_KM, Metadata
from serwed_jax.data.times import add_wind_change
from serwed_jax.errors import SerwedError
from serwed_jax.physics.wind_fields import WIND_CHANNELS, simulate_wind_fields

_VIEW_PIXELS = 128  # side of the simulated view, in source pixels of about 4 km
_FRAME_INTERVAL_HOURS = 3


def simulate(
    storms: int = 40,
    frames: int = 40,
    size: int = 32,
    seed: int = 0,
    *,
    fields: Literal["infrared", "wind"] = "infrared",
) -> Dataset:
    """Simulate storm life cycles for demonstrations and tests. Results on them are not evidence about real storms.

    Each storm's wind rises from 25 kt to its peak and returns to 25 kt. The peaks are evenly spaced from 50 to 150 kt.

    Args:
        storms: the number of storms, named sim000, sim001 and so on.
        frames: the number of frames per storm, at intervals of 3 hours.
        size: the height and width of a frame, in pixels. The view covers the same area at every size.
        seed: the seed of the random number generator.
        fields: "infrared" gives one channel of grey levels from 0 to 255, where bright is cold, with a cloud shield,
            an eye and spiral bands that depend on the wind. "wind" gives the channels u and v (m/s) and pressure
            (hPa), in gradient wind balance with a known inflow angle and surface wind factor.

    Returns:
        A dataset whose images have shape (storms * frames, size, size, channels). Its table has the columns 'id',
        'storm', 'wind' (kt), 'label', 'ocean', 'relative_time' (s), 'wind_change' (kt over the next 24 hours),
        'rapid_intensification' and, if `fields` is "wind", 'lat' (degrees).

    Example:
        >>> dataset = serwed_jax.simulate(storms=3, frames=8, size=16)
        >>> dataset.images.shape
        (24, 16, 16, 1)
        >>> sorted(set(dataset.table["storm"]))
        ['sim000', 'sim001', 'sim002']
        >>> serwed_jax.simulate(storms=2, frames=4, size=16, fields="wind").images.shape
        (8, 16, 16, 3)
    """
    if fields not in ("infrared", "wind"):
        raise SerwedError(f"`fields` must be 'infrared' or 'wind', got {fields!r}.")
    for name, value in {"storms": storms, "frames": frames, "size": size}.items():
        if not isinstance(value, Integral) or value < 1:
            raise SerwedError(f"`{name}` must be a positive integer, got {value!r}.")
    rng = np.random.default_rng(seed)
    lifetime_fraction = np.linspace(0, 1, frames)
    images, tables = [], []
    for storm_index, peak_wind in enumerate(rng.permutation(np.linspace(50, 150, storms))):
        wind = np.round(25 + (peak_wind - 25) * np.sin(np.pi * lifetime_fraction ** rng.uniform(0.8, 1.3)) ** 2)
        storm_id = f"sim{storm_index:03d}"
        columns = {
            "id": [f"{storm_id}_{frame_index:03d}" for frame_index in range(frames)],
            "storm": storm_id,
            "wind": wind,
            "relative_time": np.arange(frames) * _FRAME_INTERVAL_HOURS * 3600,
            "ocean": 1 + storm_index % 2,
        }
        if fields == "wind":
            columns["lat"] = latitude = round(rng.uniform(12, 30), 1)
            images.append(simulate_wind_fields(wind, latitude, size, NASA_PIXEL_KM * _VIEW_PIXELS, rng))
        else:
            images.append(_simulate_infrared_frames(wind, size, rng)[..., None])
        tables.append(pd.DataFrame(columns))
    metadata = Metadata(
        channels=(INFRARED_GREY,), view=_VIEW_PIXELS, pixel_km=NASA_PIXEL_KM * _VIEW_PIXELS / size, simulated=True
    )
    if fields == "wind":
        metadata = metadata.model_copy(update={"channels": WIND_CHANNELS, "vector_pairs": ((0, 1),)})
    return Dataset(np.concatenate(images), add_wind_change(pd.concat(tables, ignore_index=True)), metadata)


def _simulate_infrared_frames(wind: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Return grey levels of shape (frame, size, size), for one storm with `wind` in knots per frame."""

    def sample_uniform(low: float, high: float) -> np.ndarray:
        """Return one independent value per frame."""
        return rng.uniform(low, high, (len(wind), 1, 1))

    intensity = ((wind - 25) / 125)[:, None, None]
    coordinates = (np.arange(size) + 0.5 - size / 2) * _VIEW_PIXELS / size
    east, north = coordinates[None, None, :], -coordinates[None, :, None]
    radius, angle = np.hypot(east, north) + 1e-3, np.arctan2(north, east)

    # Wind shear displaces the cloud shield of a weak storm from its centre.
    offset, offset_angle = 24 * (1 - intensity) ** 2 * sample_uniform(0.3, 1), sample_uniform(0, 2 * np.pi)
    shield_distance = np.hypot(east - offset * np.cos(offset_angle), north - offset * np.sin(offset_angle))
    shield_radius = (22 + 24 * intensity) * rng.uniform(0.93, 1.07) * sample_uniform(0.85, 1.15)
    shield = np.exp(-((shield_distance / shield_radius) ** 3))
    # The bands spiral inwards anticlockwise, as in the northern hemisphere.
    spiral_phase = 2 * (angle + (1.2 + 1.6 * intensity) * np.log(radius)) + sample_uniform(0, 2 * np.pi)
    bands = (0.5 + 0.5 * np.cos(spiral_phase)) * np.exp(-radius / 70) * (0.5 + 0.5 * intensity)
    eye = np.exp(-((radius / sample_uniform(5, 8)) ** 3)) / (1 + np.exp(-(intensity - 0.5) * 12))

    frequency = np.hypot(*np.meshgrid(np.fft.fftfreq(size), np.fft.fftfreq(size))) * size
    texture = np.fft.ifft2(np.fft.fft2(rng.normal(size=(len(wind), size, size))) * (2 + frequency) ** -1.8).real
    texture /= texture.std()
    cloud_cover = (shield + (1 - shield) * bands) * (1 - 0.85 * eye)
    grey_levels = 70 + (115 + 35 * intensity) * cloud_cover + (20 - 14 * intensity * shield) * texture
    return grey_levels.clip(0, 255)
