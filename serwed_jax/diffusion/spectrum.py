"""The data's DCT power spectrum, which defines the Gaussian baseline that the default network corrects."""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft
from jaxtyping import Array, Float

Images = Float[Array, "batch *step height width channel"]  # clips have the step axis
NoiseLevels = Float[Array, " batch"]
Spectrum = Float[Array | np.ndarray, "*step height width channel"]

_MIN_POWER = 1e-6  # prevents division by zero for a constant channel


def fit_spectrum(scaled_blocks: Iterable[np.ndarray]) -> np.ndarray:
    """Return the mean power per frequency and channel. Frames with missing pixels count only if none is complete."""
    sums, counts = [0.0, 0.0], [0, 0]  # index 0: complete frames; index 1: all frames
    for block in scaled_blocks:
        power = scipy.fft.dctn(np.nan_to_num(block), axes=range(1, block.ndim - 1), norm="ortho") ** 2
        for subset, rows in enumerate((np.isfinite(block).all(axis=get_image_axes(block)), slice(None))):
            sums[subset] += power[rows].sum(axis=0, dtype=np.float64)
            counts[subset] += len(power[rows])
    subset = 0 if counts[0] else 1
    return np.asarray(np.maximum(sums[subset] / counts[subset], _MIN_POWER), np.float32)


def apply_dct(images: Images) -> Images:
    """Apply the DCT over space and, for clips, time. It is orthonormal, so white noise stays white."""
    return _multiply_axes(images, [_make_dct_matrix(side) for side in images.shape[1:-1]])


def apply_inverse_dct(coefficients: Images) -> Images:
    return _multiply_axes(coefficients, [_make_dct_matrix(side).T for side in coefficients.shape[1:-1]])


def get_image_axes(images: Images | np.ndarray) -> tuple[int, ...]:
    return tuple(range(1, images.ndim))


def expand_to_images(values: NoiseLevels, images: Images | np.ndarray) -> Array:
    """Reshape `values`, one per image, to broadcast against `images`."""
    return jnp.expand_dims(values, get_image_axes(images))


def compute_gaussian_error(spectrum: Spectrum, noise_levels: NoiseLevels) -> Images:
    """Return the Wiener filter's mean squared error (the Gaussian posterior variance) per image and frequency."""
    noise_power = expand_to_images(noise_levels, spectrum[None]) ** 2
    return spectrum * noise_power / (spectrum + noise_power)


def _make_dct_matrix(side: int) -> np.ndarray:
    return scipy.fft.dct(np.eye(side), axis=0, norm="ortho").astype(np.float32)


def _multiply_axes(images: Images, matrices: list[np.ndarray]) -> Images:
    # By default accelerators round matrix products to 8 or 10 bits, an error above the minimum noise level.
    subscripts = "bhwc,uh,vw->buvc" if len(matrices) == 2 else "bkhwc,tk,uh,vw->btuvc"
    return jnp.einsum(subscripts, images, *matrices, precision=jax.lax.Precision.HIGHEST)
