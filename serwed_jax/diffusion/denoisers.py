"""Denoisers, which all have the signature (noisy images, noise levels, conditions) -> clean images."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from serwed_jax.diffusion.components import Components
from serwed_jax.diffusion.spectrum import (
    Images,
    NoiseLevels,
    Spectrum,
    apply_dct,
    apply_inverse_dct,
    compute_gaussian_error,
    expand_to_images,
)

Conditions = Float[Array, "batch feature"]
Denoiser = Callable[[Images, NoiseLevels, Conditions], Images]
# The second argument is the network's own encoding of the noise level: its logarithm, or t / T.
Network = Callable[[Images, NoiseLevels, Conditions], Images]


def make_gaussian_denoiser(spectrum: Spectrum) -> Denoiser:
    """Return the Wiener filter S / (S + noise_level^2), the ideal denoiser for Gaussian data of spectrum S."""

    def denoise_images(noisy: Images, noise_levels: NoiseLevels, conditions: Conditions) -> Images:
        return apply_inverse_dct(apply_dct(noisy) * spectrum / (spectrum + expand_to_images(noise_levels, noisy) ** 2))

    return denoise_images


def make_spectral_denoiser(network: Network, spectrum: Spectrum) -> Denoiser:
    """Return the Wiener filter plus the network's correction, scaled at each frequency by the filter's RMS error.

    The network's inputs are the noisy image at unit variance and the whitened noisy image. Its target has unit
    variance at every noise level and frequency. If its output is zero, the result equals `make_gaussian_denoiser`.
    """

    def denoise_images(noisy: Images, noise_levels: NoiseLevels, conditions: Conditions) -> Images:
        noise_power = expand_to_images(noise_levels, noisy) ** 2
        coefficients, total_power = apply_dct(noisy), spectrum + noise_power
        inputs = [noisy / jnp.sqrt(1 + noise_power), apply_inverse_dct(coefficients / jnp.sqrt(total_power))]
        correction = apply_dct(network(jnp.concatenate(inputs, axis=-1), jnp.log(noise_levels), conditions))
        return apply_inverse_dct(
            coefficients * spectrum / total_power
            + jnp.sqrt(compute_gaussian_error(spectrum, noise_levels)) * correction
        )

    return denoise_images


def make_component_denoiser(network: Network, components: Components) -> Denoiser:
    """Return the Wiener filter of `components` plus the network's correction, as in `make_spectral_denoiser`.

    The network maps whitened coefficients, with shape (batch, component), to a correction of unit variance.
    """
    mean, _, marginal_variance, slopes, explained_variance = components

    def denoise_images(noisy: Images, noise_levels: NoiseLevels, conditions: Conditions) -> Images:
        expected = jnp.dot(conditions, slopes, precision="highest")
        variance = marginal_variance - jnp.dot(conditions, explained_variance, precision="highest")
        deviation = components.project_images(noisy - mean.reshape(noisy.shape[1:])) - expected
        total_variance = variance + noise_levels[:, None] ** 2
        correction = network(deviation / jnp.sqrt(total_variance), jnp.log(noise_levels), conditions)
        wiener_rms_error = noise_levels[:, None] * jnp.sqrt(variance / total_variance)
        denoised = expected + deviation * variance / total_variance + wiener_rms_error * correction
        return components.combine_components(denoised, noisy.shape)

    return denoise_images


def make_noise_prediction_denoiser(network: Network, grid_levels: np.ndarray) -> Denoiser:
    """Return the paper's parameterisation: the network takes x_t (Eq. 8) and t / T, and predicts the noise."""
    grid_times = np.arange(1, len(grid_levels) + 1, dtype=np.float32) / len(grid_levels)

    def denoise_images(noisy: Images, noise_levels: NoiseLevels, conditions: Conditions) -> Images:
        times = jnp.interp(jnp.log(noise_levels), np.log(grid_levels), grid_times)
        noise_scale = expand_to_images(noise_levels, noisy)
        return noisy - noise_scale * network(noisy / jnp.sqrt(1 + noise_scale**2), times, conditions)

    return denoise_images


def add_guidance(denoiser: Denoiser, guidance_scale: float | Array) -> Denoiser:
    """Add classifier-free guidance (Ho and Salimans 2022). A scale of 0 is unconditional, and 1 is `denoiser`."""

    def denoise_images(noisy: Images, noise_levels: NoiseLevels, conditions: Conditions) -> Images:
        doubled_batch = (
            jnp.concatenate(pair)
            for pair in ((noisy, noisy), (noise_levels, noise_levels), (conditions, 0 * conditions))
        )
        conditional, unconditional = jnp.split(denoiser(*doubled_batch), 2)
        return unconditional + guidance_scale * (conditional - unconditional)

    return denoise_images


def denoise_per_channel(
    denoiser: Denoiser,
    spectrum: Spectrum,
    noisy: Images,
    channel_noise_levels: Float[Array, " channel"],
    conditions: Conditions,
    extra_noise: Images,
) -> Images:
    """Denoise channels that have different noise levels, with a `denoiser` that takes one noise level per image.

    `extra_noise`, which is standard normal, raises every channel to the maximum noise level. A Gaussian update then
    restores the information that this removed. With equal noise levels the result equals that of `denoiser`; for
    Gaussian data it is exact at any noise levels.
    """
    max_noise_level = channel_noise_levels.max()
    noise_levels = jnp.full(len(noisy), max_noise_level)
    renoised = noisy + jnp.sqrt(jnp.maximum(max_noise_level**2 - channel_noise_levels**2, 0)) * extra_noise
    estimate = denoiser(renoised, noise_levels, conditions)
    variance_ratio = (channel_noise_levels / max_noise_level) ** 2
    posterior_variance = compute_gaussian_error(spectrum, noise_levels)
    innovation = apply_dct((noisy - estimate) - variance_ratio * (renoised - estimate))
    return estimate + apply_inverse_dct(
        innovation * posterior_variance / (channel_noise_levels**2 + posterior_variance * (1 - variance_ratio))
    )
