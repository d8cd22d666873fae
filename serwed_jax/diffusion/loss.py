"""The denoising error, and the training losses that are computed from it."""

from collections.abc import Callable

import jax.numpy as jnp

from serwed_jax.diffusion.denoisers import Conditions, Denoiser
from serwed_jax.diffusion.spectrum import (
    Images,
    NoiseLevels,
    Spectrum,
    apply_dct,
    compute_gaussian_error,
    expand_to_images,
    get_image_axes,
)


def compute_denoising_error(
    denoiser: Denoiser, images: Images, noise: Images, noise_levels: NoiseLevels, conditions: Conditions
) -> Images:
    """Return denoised minus clean images. The error is zero at missing (NaN) pixels, so they give no gradient."""
    is_finite = jnp.isfinite(images)
    clean = jnp.where(is_finite, images, 0)
    return jnp.where(
        is_finite, denoiser(clean + expand_to_images(noise_levels, noise) * noise, noise_levels, conditions) - clean, 0
    )


def compute_noise_loss(error: Images, noise_levels: NoiseLevels) -> NoiseLevels:
    """Return the paper's loss per image: the mean squared error of the predicted noise (Eq. 18)."""
    return jnp.mean((error / expand_to_images(noise_levels, error)) ** 2, axis=get_image_axes(error))


def compute_whitened_loss(
    error: Images,
    noise_levels: NoiseLevels,
    spectrum: Spectrum,
    whitening: float,
    transform: Callable[[Images], Images] = apply_dct,
) -> NoiseLevels:
    """Return each image's squared error relative to the Wiener filter's, whose expected loss is 1 at every noise level.

    At a high noise level a few low frequencies account for nearly all the error. With `whitening` = 0 their variance
    dominates the gradient for texture; with 1 their weight is too small to learn how shape depends on the wind.
    `transform` maps images to the orthonormal basis in which `spectrum` is their variance.
    """
    wiener_error = compute_gaussian_error(spectrum, noise_levels)
    weights, axes = wiener_error**-whitening, get_image_axes(wiener_error)
    return jnp.sum(weights * transform(error) ** 2, axes) / jnp.sum(weights * wiener_error, axes)
