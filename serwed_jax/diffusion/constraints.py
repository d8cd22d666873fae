"""Constraints as sampling guidance and as a training penalty."""

from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp

from serwed_jax.diffusion.denoisers import Conditions, Denoiser
from serwed_jax.diffusion.spectrum import (
    Images,
    NoiseLevels,
    Spectrum,
    apply_dct,
    apply_inverse_dct,
    compute_gaussian_error,
    expand_to_images,
    get_image_axes,
)

# Returns one value per image, which is 0 if the image is within the constraint's tolerance.
ViolationFunction = Callable[[Images, Conditions], NoiseLevels]
Violations = Sequence[ViolationFunction]
_NEWTON_ITERATION_COUNT = 4


def add_constraints(denoiser: Denoiser, violations: Violations, spectrum: Spectrum) -> Denoiser:
    """Return a denoiser that projects each estimate to the most likely nearby image that satisfies the constraints."""

    def denoise_images(noisy: Images, noise_levels: NoiseLevels, conditions: Conditions) -> Images:
        return project_images(denoiser(noisy, noise_levels, conditions), noise_levels, conditions, violations, spectrum)

    return denoise_images


def project_images(
    images: Images, noise_levels: NoiseLevels, conditions: Conditions, violations: Violations, spectrum: Spectrum
) -> Images:
    """Take Newton steps towards the zero of each violation.

    The steps are preconditioned by the Gaussian posterior variance at `noise_levels`, so the most uncertain
    frequencies change most.
    """
    preconditioner = compute_gaussian_error(spectrum, noise_levels) / expand_to_images(noise_levels, images) ** 2
    # Bounding each step by the denoiser's own error prevents divergence.
    max_step_norm = noise_levels * spectrum.size**0.5

    def take_newton_steps(_: int, images: Images) -> Images:
        for violation in violations:
            excess, pullback = jax.vjp(partial(_compute_masked_violation, violation), images, conditions)
            cotangent = apply_dct(pullback(jnp.ones_like(excess))[0])
            squared_norm = jnp.sum(preconditioner * cotangent**2, get_image_axes(cotangent))
            step_size = jnp.where(
                squared_norm > 0, jnp.minimum(excess / squared_norm, max_step_norm / jnp.sqrt(squared_norm)), 0
            )
            images -= expand_to_images(step_size, images) * apply_inverse_dct(preconditioner * cotangent)
        return images

    return jax.lax.fori_loop(0, _NEWTON_ITERATION_COUNT, take_newton_steps, images) if violations else images


def compute_penalty(
    denoised: Images, noise_levels: NoiseLevels, conditions: Conditions, violations: Violations
) -> NoiseLevels:
    """Return each image's total violation, weighted by 1 / (1 + noise_level^2).

    At a high noise level the estimate is an average of many frames, and need not satisfy a law that each of them does.
    """
    excesses = jnp.stack([_compute_masked_violation(violation, denoised, conditions) for violation in violations])
    return excesses.sum(axis=0) / (1 + noise_levels**2)


def _compute_masked_violation(violation: ViolationFunction, images: Images, conditions: Conditions) -> NoiseLevels:
    """Return the violation, with zero value and gradient where it is not finite, as when it uses a masked condition."""
    detached = jax.lax.stop_gradient(images)
    is_finite = jnp.isfinite(violation(detached, conditions))
    return jnp.where(
        is_finite, violation(jnp.where(expand_to_images(is_finite, images), images, detached), conditions), 0
    )
