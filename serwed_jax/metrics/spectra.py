"""The log-spectral distance between two sets of frames."""

from functools import lru_cache

import numpy as np
import scipy.fft
import scipy.sparse
from jaxtyping import Float

Power = Float[np.ndarray, "... height width channel"]
_MIN_RELATIVE_POWER = 1e-12  # relative to the peak; keeps the distance finite where a frequency has no power


def compute_power_spectra(images: np.ndarray) -> Power:
    """Return each frame's power at each Fourier frequency, after subtracting the frame's mean."""
    centred = images - images.mean(axis=(1, 2), keepdims=True)
    return np.abs(scipy.fft.fft2(centred, axes=(1, 2), norm="ortho")) ** 2


def compute_radial_power(power: Power) -> Float[np.ndarray, "... ring channel"]:
    """Return the mean power in the rings of 1, 2, ... cycles per frame, up to the Nyquist frequency."""
    *batch_shape, height, width, channel_count = power.shape
    flat_power = np.moveaxis(power.reshape(-1, height * width, channel_count), 1, 0).reshape(height * width, -1)
    rings = (_build_ring_operator(height, width) @ flat_power).reshape(-1, int(np.prod(batch_shape)), channel_count)
    return np.moveaxis(rings, 0, 1).reshape(*batch_shape, -1, channel_count)


def compute_log_spectral_distance(first: Power, second: Power, radial: bool = True) -> np.ndarray:
    """Return sqrt(mean over frequencies of (10 log10(P1 / P2))^2) in dB, for two sets' mean power."""
    first, second = (
        compute_radial_power(power) if radial else power.reshape(*power.shape[:-3], -1, power.shape[-1])[..., 1:, :]
        for power in (first, second)
    )
    peaks = np.maximum(first, second).max(axis=-2, keepdims=True).astype(float)
    power_floor = _MIN_RELATIVE_POWER * peaks + 1e-300
    squares = (10 * np.log10((first + power_floor) / (second + power_floor))) ** 2
    varying_channel_count = np.count_nonzero(peaks, axis=(-2, -1))  # a channel that is constant in both adds 0
    return np.sqrt(squares.mean(axis=-2).sum(axis=-1) / np.maximum(varying_channel_count, 1))


@lru_cache(maxsize=8)
def _build_ring_operator(height: int, width: int) -> scipy.sparse.csr_array:
    side = min(height, width)
    cycles = np.rint(side * np.hypot(scipy.fft.fftfreq(height)[:, None], scipy.fft.fftfreq(width))).ravel()
    membership = cycles == np.arange(1, side // 2 + 1)[:, None]
    return scipy.sparse.csr_array(membership / membership.sum(axis=1, keepdims=True))
