"""Simulated surface wind and pressure in a known balance: Holland's (1980) vortex, with eddies and inflow."""

import numpy as np

from serwed_jax.data.metadata import Channel
from serwed_jax.physics.units import AIR_DENSITY, METRES_PER_SECOND_PER_KNOT, compute_coriolis_parameter

WIND_CHANNELS = (Channel(name="u", units="m/s"), Channel(name="v", units="m/s"), Channel(name="pressure", units="hPa"))
INFLOW_DEGREES = 23.0  # Zhang and Uhlhorn 2012
SURFACE_WIND_FACTOR = 0.8  # surface wind speed / gradient wind speed
_AMBIENT_PRESSURE_PASCALS = 101_000
_WAVE_COUNT = 12


def simulate_wind_fields(
    wind: np.ndarray, latitude: float, size: int, view_km: float, rng: np.random.Generator
) -> np.ndarray:
    """Return `WIND_CHANNELS` with shape (frame, size, size, 3), for one storm with `wind` in knots per frame.

    The flow is non-divergent before friction scales it by `SURFACE_WIND_FACTOR` and rotates it inwards by
    `INFLOW_DEGREES`.
    """

    def sample_uniform(low: float, high: float) -> np.ndarray:
        """Return one independent value per frame."""
        return rng.uniform(low, high, (len(wind), 1, 1))

    coordinates = (np.arange(size) + 0.5 - size / 2) * 1000 * view_km / size
    east, north = coordinates[None, None, :], -coordinates[None, :, None]
    radius, coriolis = np.hypot(east, north) + 1, compute_coriolis_parameter(latitude)
    peak_speed = wind[:, None, None] * METRES_PER_SECOND_PER_KNOT / SURFACE_WIND_FACTOR
    core_radius = 1000 * (95 - 0.25 * wind[:, None, None]) * rng.uniform(0.85, 1.15) * sample_uniform(0.9, 1.1)
    holland_b = rng.uniform(1.2, 1.7) * sample_uniform(0.95, 1.05)
    # The central deficit of the potential at which V(core_radius) = peak_speed.
    deficit = np.e * (peak_speed**2 + coriolis * core_radius * peak_speed) / holland_b
    radial_term = (core_radius / radius) ** holland_b
    potential = deficit * (np.exp(-radial_term) - 1)
    absolute_speed = np.sqrt(deficit * holland_b * radial_term * np.exp(-radial_term) + (coriolis * radius / 2) ** 2)
    velocity = (absolute_speed - coriolis * radius / 2) * 1j * (east + 1j * north) / radius  # u + i v

    for _ in range(_WAVE_COUNT):  # plane waves in geostrophic balance: the velocity is parallel to the crests
        direction, wavenumber = np.exp(1j * sample_uniform(0, 2 * np.pi)), 2 * np.pi / sample_uniform(120e3, 900e3)
        phase = wavenumber * (east * direction.real + north * direction.imag) + sample_uniform(0, 2 * np.pi)
        amplitude = sample_uniform(0, 1.5)
        velocity += amplitude * 1j * direction * np.cos(phase)
        potential += coriolis * amplitude / wavenumber * np.sin(phase)
    velocity *= SURFACE_WIND_FACTOR * np.exp(1j * np.radians(INFLOW_DEGREES))
    return np.stack(
        [velocity.real, velocity.imag, (_AMBIENT_PRESSURE_PASCALS + AIR_DENSITY * potential) / 100], axis=-1
    )
