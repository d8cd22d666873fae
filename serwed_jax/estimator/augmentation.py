"""Classic augmentation: any rotation, a zoom, a small shift, a change of brightness and noise, but no reflection."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from serwed_jax.data.metadata import Metadata
from serwed_jax.diffusion.warping import warp_image
from serwed_jax.runtime.compiling import iterate_padded_batches

MAX_LOG_ZOOM = 0.25
MAX_BRIGHTNESS_CHANGE = 0.2  # of the gain, and of the offset in standard deviations
SAMPLE_DISTORTION = 0.5  # the factor of both for generated frames, which vary more already
_SHIFT_STD_FRACTION = 0.02  # of the image height and width
_NOISE_STD_FRACTION = 0.05  # of each channel's standard deviation
_BATCH_SIZE = 256


def perturb_images(images: np.ndarray, metadata: Metadata, rng: np.random.Generator, distortion: float) -> np.ndarray:
    """Return a randomly augmented copy of `images` (N, H, W, C), which are in the data's units.

    Args:
        distortion: the factor of the largest zoom and change of brightness.
    """
    subsample = images[:: max(1, len(images) // 1000)]
    mean, deviation = np.nanmean(subsample, axis=(0, 1, 2)), np.nanstd(subsample, axis=(0, 1, 2))
    angles = rng.uniform(0, 2 * np.pi, len(images))
    shifts = rng.normal(0, _SHIFT_STD_FRACTION, (len(images), 2))
    changes = distortion * rng.spawn(1)[0].uniform(-1, 1, (len(images), 3))
    augmented = np.empty_like(images)
    for rows in iterate_padded_batches(len(images), _BATCH_SIZE):
        distorted = _distort_batch(images[rows], angles[rows], shifts[rows], changes[rows], mean, deviation, metadata)
        noise = rng.standard_normal(distorted.shape, np.float32)
        augmented[rows] = np.asarray(distorted) + _NOISE_STD_FRACTION * deviation * noise
    return augmented


def perturb_standardised_image(
    image: Float[Array, "height width channel"], key: Array, distortion: Array, metadata: Metadata
) -> Float[Array, "height width channel"]:
    """Augment one standardised frame inside a training step, as `perturb_images` does but without its noise."""
    uniform_key, shift_key = jax.random.split(key)
    uniform = jax.random.uniform(uniform_key, (4,), minval=-1)
    shift = _SHIFT_STD_FRACTION * jax.random.normal(shift_key, (2,))
    return _distort_image(image, np.pi * uniform[0], shift, distortion * uniform[1:], 0.0, 1.0, metadata)


def adjust_brightness(centred: Array, gain: Array, offset: Array, metadata: Metadata) -> Array:
    """Return `centred` (..., C) times 1 + `gain`, plus `offset`, in the channels that are images of cloud.

    Other physical channels, such as pressure or a vector's components, determine the wind by their amplitude.
    """
    components = {index for pair in metadata.vector_pairs for index in pair}
    is_imagery = [
        index not in components and (channel.bright_is_cold is not None or not channel.units)
        for index, channel in enumerate(metadata.channels)
    ]
    return centred + np.array(is_imagery, np.float32) * (gain * centred + offset)


def _distort_image(
    image: Array,
    angle: Array,
    shift: Array,
    changes: Array,
    mean: Array | float,
    deviation: Array | float,
    metadata: Metadata,
) -> Array:
    """`changes` holds the zoom, the gain and the offset, as fractions of their maxima."""
    strain, (gain, offset) = jnp.array([MAX_LOG_ZOOM * changes[0], 0, 0]), MAX_BRIGHTNESS_CHANGE * changes[1:]
    warped = warp_image(image, angle, strain, shift * np.array(image.shape[:2]), metadata.vector_pairs)
    return mean + adjust_brightness(warped - mean, gain, offset * deviation, metadata)


@partial(jax.jit, static_argnums=6)
def _distort_batch(
    images: Array, angles: Array, shifts: Array, changes: Array, mean: Array, deviation: Array, metadata: Metadata
) -> Array:
    distort_image = partial(_distort_image, mean=mean, deviation=deviation, metadata=metadata)
    return jax.vmap(distort_image)(images, angles, shifts, changes)
