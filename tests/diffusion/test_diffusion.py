"""Known-answer tests on Gaussian data, for which the ideal denoiser has a closed form."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from serwed_jax.diffusion.denoisers import (
    add_guidance,
    denoise_per_channel,
    make_gaussian_denoiser,
    make_spectral_denoiser,
)
from serwed_jax.diffusion.loss import compute_denoising_error, compute_whitened_loss
from serwed_jax.diffusion.samplers import DEFAULT_STEP_COUNTS, SAMPLERS, SamplerStep, run_sampler
from serwed_jax.diffusion.schedule import (
    compute_grid_noise_levels,
    compute_sampling_noise_levels,
    select_grid_noise_levels,
)
from serwed_jax.diffusion.spectrum import apply_dct, apply_inverse_dct, fit_spectrum

MEAN = np.array([0.5, -0.3, 0.2, 0.8])
MIXING_MATRIX = np.array([[1, 0, 0, 0], [0.8, 0.5, 0, 0], [0.3, -0.4, 0.6, 0], [0.5, 0.2, 0.1, 0.3]])
COVARIANCE = MIXING_MATRIX @ MIXING_MATRIX.T
GRID_LEVELS = compute_grid_noise_levels(500, 1e-4, 0.02)


def apply_ideal_denoiser(noisy, noise_levels, conditions):
    gain = COVARIANCE @ jnp.linalg.inv(COVARIANCE + noise_levels[0] ** 2 * jnp.eye(4))
    return (MEAN + (noisy.reshape(-1, 4) - MEAN) @ gain).reshape(noisy.shape)


def generate_samples(sampler_name, noise_levels, sample_count):
    spectrum = fit_spectrum(
        [(MEAN + np.random.default_rng(0).normal(size=(5000, 4)) @ MIXING_MATRIX.T).reshape(-1, 2, 2, 1)]
    )

    def sample_noise(step):
        return jax.random.normal(jax.random.fold_in(jax.random.key(0), step), (sample_count, 2, 2, 1))

    with jax.default_matmul_precision("highest"):
        images = run_sampler(
            SAMPLERS[sampler_name],
            apply_ideal_denoiser,
            jnp.asarray(noise_levels),
            jnp.zeros((sample_count, 0)),
            sample_noise,
            spectrum,
            spectrum,
        )
    return np.asarray(images).reshape(sample_count, 4)


@pytest.mark.parametrize("sampler_name", SAMPLERS)
def test_every_sampler_reproduces_the_data_mean_and_covariance(sampler_name):
    samples = generate_samples(
        sampler_name, compute_sampling_noise_levels(DEFAULT_STEP_COUNTS[sampler_name], np.ones(1), 100), 20_000
    )
    np.testing.assert_allclose(samples.mean(axis=0), MEAN, atol=0.04)
    np.testing.assert_allclose(np.cov(samples.T), COVARIANCE, atol=0.06)


@pytest.mark.parametrize(("sampler_name", "order"), [("ddim", 1), ("dpm", 2), ("spectral", 2)])
def test_samplers_converge_at_their_stated_order(sampler_name, order):
    reference = generate_samples("dpm", np.geomspace(10, 0.05, 600), 8)
    coarse_error, fine_error = (
        np.abs(generate_samples(sampler_name, np.geomspace(10, 0.05, step_count + 1), 8) - reference).mean()
        for step_count in (24, 48)
    )
    assert np.log2(coarse_error / fine_error) == pytest.approx(order, abs=0.3)


@pytest.mark.parametrize("seed", range(5))
def test_spaced_levels_decrease_strictly_and_their_range_grows_with_step_count(seed):
    rng = np.random.default_rng(seed)
    spectrum = np.maximum(np.exp(rng.normal(rng.uniform(-12, 2), rng.uniform(0, 4), 64)), 1e-6)
    schedules = [compute_sampling_noise_levels(step_count, spectrum) for step_count in range(2, 30)]
    assert all((np.diff(noise_levels) < 0).all() and noise_levels[-1] == 0 for noise_levels in schedules)
    assert (np.diff([noise_levels[0] / noise_levels[-2] for noise_levels in schedules]).round(1) >= 0).all()


def test_four_step_schedule_has_lower_error_on_the_narrowed_range_than_on_the_full_range():
    spectrum = np.diag(COVARIANCE)
    full_range_levels = compute_sampling_noise_levels(13, spectrum)[[0, 4, 8, 12, 13]]
    narrowed_error, full_range_error = (
        np.abs(np.cov(generate_samples("dpm", noise_levels, 5000).T) - COVARIANCE).mean()
        for noise_levels in (compute_sampling_noise_levels(4, spectrum), full_range_levels)
    )
    assert narrowed_error < 0.7 * full_range_error


def test_grid_levels_match_the_schedule_of_the_paper():
    np.testing.assert_allclose(1 / (1 + GRID_LEVELS**2), np.cumprod(1 - np.linspace(1e-4, 0.02, 500)), rtol=1e-5)
    np.testing.assert_array_equal(select_grid_noise_levels(GRID_LEVELS, 500), [*GRID_LEVELS[::-1], 0])


@pytest.mark.parametrize(("sampler_name", "step_count"), [("ddpm", 500), ("ddim", 50)])
def test_sampler_steps_agree_with_diffusers(sampler_name, step_count):
    diffusers = pytest.importorskip("diffusers", reason="requires the bench extra")
    import torch

    scheduler_options = {"num_train_timesteps": 500, "clip_sample": False, "timestep_spacing": "trailing"}
    scheduler = (
        diffusers.DDPMScheduler(variance_type="fixed_large", **scheduler_options)
        if sampler_name == "ddpm"
        else diffusers.DDIMScheduler(**scheduler_options)
    )
    scheduler.set_timesteps(step_count)
    noise_levels = select_grid_noise_levels(GRID_LEVELS, step_count)
    x_t, predicted_noise, step_noise = (
        torch.randn(2, 4, 4, 1, generator=torch.Generator().manual_seed(seed)) for seed in range(3)
    )
    for index in (0, step_count // 2, step_count - 2, step_count - 1):
        expected = scheduler.step(
            predicted_noise, scheduler.timesteps[index], x_t, generator=torch.Generator().manual_seed(2)
        )
        noise_level, next_noise_level = noise_levels[index : index + 2]
        noisy = x_t.numpy() * np.hypot(1, noise_level)
        step = SamplerStep(
            noisy,
            noisy - noise_level * predicted_noise.numpy(),
            noise_level,
            next_noise_level,
            noise_level,
            None,
            step_noise.numpy(),
            None,
        )
        np.testing.assert_allclose(
            SAMPLERS[sampler_name](step)[0] / np.hypot(1, next_noise_level), expected.prev_sample, atol=2e-4
        )


def test_untrained_spectral_denoiser_is_the_wiener_filter_with_unit_loss():
    rng = np.random.default_rng(0)
    spectrum = rng.uniform(0.01, 5, (4, 4, 2)).astype(np.float32)
    images = apply_inverse_dct(rng.normal(size=(4000, 4, 4, 2)) * np.sqrt(spectrum))
    noise_levels = jnp.asarray(rng.uniform(0.1, 3, 4000))
    denoiser = make_spectral_denoiser(lambda inputs, *_: 0 * inputs[..., :2], spectrum)
    error = compute_denoising_error(denoiser, images, rng.normal(size=images.shape), noise_levels, None)
    assert compute_whitened_loss(error, noise_levels, spectrum, 0.35).mean() == pytest.approx(1, abs=0.02)


def test_denoising_error_is_zero_at_missing_pixels():
    images = jnp.ones((1, 2, 2, 1)).at[0, 0, 0].set(jnp.nan)
    error = compute_denoising_error(lambda noisy, *_: noisy + 1, images, 0 * jnp.ones_like(images), jnp.ones(1), None)
    assert error.ravel().tolist() == [0, 1, 1, 1]


def test_guidance_extrapolates_from_the_unconditional_estimate():
    denoiser = add_guidance(lambda noisy, noise_levels, conditions: noisy + conditions[:, :, None, None], 3)
    assert denoiser(jnp.ones((1, 1, 1, 1)), jnp.ones(1), jnp.full((1, 1), 2.0)).item() == 7


def test_denoise_per_channel_is_exact_for_unequal_noise_levels():
    rng = np.random.default_rng(0)
    spectrum, noise_levels = rng.uniform(0.1, 5, (4, 4, 2)), np.array([0.3, 2.0])
    noisy, extra_noise = rng.normal(size=(2, 3, 4, 4, 2))
    denoised = denoise_per_channel(make_gaussian_denoiser(spectrum), spectrum, noisy, noise_levels, None, extra_noise)
    np.testing.assert_allclose(
        denoised, apply_inverse_dct(apply_dct(noisy) * spectrum / (spectrum + noise_levels**2)), atol=1e-4
    )
