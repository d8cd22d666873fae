"""Noise schedules: the paper's discrete grid, the continuous training distribution and the sampling schedules."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

MIN_NOISE_LEVEL = 0.005
MAX_NOISE_LEVEL = 1000.0
_DENSEST_NOISE_LEVEL, _FINAL_NOISE_LEVEL = 0.3, 0.01
_FULL_RANGE_STEP_COUNT = 12


def compute_grid_noise_levels(timestep_count: int, beta_first: float, beta_last: float) -> np.ndarray:
    """Return the noise levels sqrt((1 - alpha_bar) / alpha_bar) for t = 1..T, at index t - 1 (Eq. 5 to 7).

    The paper's x_t is this package's noisy image times sqrt(alpha_bar) = 1 / sqrt(1 + noise_level^2).
    """
    log_alpha_bar = np.cumsum(np.log1p(-np.linspace(beta_first, beta_last, timestep_count)))
    return np.sqrt(np.expm1(-log_alpha_bar)).astype(np.float32)


def compute_continuous_noise_level(quantile: Float[Array, "..."], median: float, spread: float) -> Float[Array, "..."]:
    """Return the noise level at `quantile` of a clipped log-logistic distribution.

    The heavy upper tail supplies the noise levels at which the network learns how brightness depends on the wind.
    """
    return jnp.clip(median * (quantile / (1 - quantile)) ** spread, MIN_NOISE_LEVEL, MAX_NOISE_LEVEL)


def select_grid_noise_levels(grid_levels: np.ndarray, step_count: int) -> np.ndarray:
    """Return `step_count` of `grid_levels`, evenly spaced in t from t = T down, followed by 0."""
    timesteps = np.round(np.arange(step_count, 0, -1) * len(grid_levels) / step_count).astype(int)
    return np.append(grid_levels[timesteps - 1], np.float32(0))


def compute_sampling_noise_levels(
    step_count: int, spectrum: np.ndarray, start_noise_level: float | None = None
) -> np.ndarray:
    """Return `step_count` decreasing noise levels, densest where image structure forms, followed by 0.

    The schedule starts at `start_noise_level`, or by default well above the largest amplitude of `spectrum`, and ends
    below the smallest. The image changes little at those extremes, so a `step_count` below `_FULL_RANGE_STEP_COUNT`
    narrows the range towards the data's amplitudes.
    """
    amplitudes, range_fraction = np.sqrt(spectrum), min(1, step_count / _FULL_RANGE_STEP_COUNT)
    low_amplitude = max(2 * np.quantile(amplitudes, 0.1), _FINAL_NOISE_LEVEL)
    min_noise_level = _FINAL_NOISE_LEVEL**range_fraction * low_amplitude ** (1 - range_fraction)
    max_noise_level = start_noise_level or np.clip(10 * amplitudes.max() * range_fraction**2, 0.1, MAX_NOISE_LEVEL)
    log_scale = 2.5 / range_fraction
    endpoints = np.array([max_noise_level, min(min_noise_level, max_noise_level / 10)])
    start_angle, end_angle = np.arctan(np.log(endpoints / _DENSEST_NOISE_LEVEL) / log_scale)
    noise_levels = _DENSEST_NOISE_LEVEL * np.exp(log_scale * np.tan(np.linspace(start_angle, end_angle, step_count)))
    return np.pad(noise_levels, (0, 1)).astype(np.float32)
