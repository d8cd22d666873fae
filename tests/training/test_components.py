"""Test the network for smooth fields, and the rule that selects it."""

from dataclasses import replace
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import flatten_weights

import serwed_jax
from serwed_jax import SerwedError, SerwedWarning
from serwed_jax.diffusion.components import fit_components
from serwed_jax.diffusion.denoisers import make_component_denoiser
from serwed_jax.training.setup import plan_run

SETTINGS = {"batch_size": 8, "checkpoints": 1, "validation_draws": 32}


@pytest.fixture(name="wind_fields", scope="module")
def simulate_wind_fields():
    return serwed_jax.simulate(12, 24, 16, fields="wind")


def add_noise(dataset):
    return replace(dataset, images=dataset.images + np.random.default_rng(0).normal(0, 0.1, dataset.images.shape))


def plan_settings(dataset, **settings):
    return plan_run(Path(), dataset, None, serwed_jax.load_config(settings=settings), None, None, None).record.config


@pytest.mark.parametrize("is_conditioned", [False, True])
def test_zero_network_gives_the_posterior_mean_of_a_low_rank_gaussian(is_conditioned):
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(rng.normal(size=(16, 2)))[0].T
    wind, first, second = rng.normal(size=(3, 20_000))
    values = (5 + np.column_stack([4 * wind + 3 * first, second]) @ basis).astype(np.float32)
    components = fit_components(values.reshape(-1, 4, 4, 1), np.column_stack([np.ones(len(wind)), wind]), 0)
    assert components.component_basis.shape == (2, 16)

    noisy, conditions = 5 + 3 * rng.normal(size=16), np.array([[1.0, 2.0]]) * is_conditioned
    mean, variance = np.array([[8, 0], [9, 1]] if is_conditioned else [[0, 0], [25, 1]])
    expected = 5 + (mean + ((noisy - 5) @ basis.T - mean) * variance / (variance + 4)) @ basis
    denoiser = make_component_denoiser(lambda coefficients, *_: 0 * coefficients, components)
    denoised = denoiser(jnp.asarray(noisy.reshape(1, 4, 4, 1)), jnp.full(1, 2.0), conditions)
    np.testing.assert_allclose(denoised.ravel(), expected, atol=0.05)


def test_auto_selects_components_only_for_vector_fields_that_they_reconstruct(wind_fields, storms):
    config = plan_settings(wind_fields)
    assert (config.network, config.sampler) == ("components", "dpm")
    assert plan_settings(wind_fields, widths=16).network == "compact"
    assert plan_settings(storms).network == "compact"
    noisy_fields = add_noise(wind_fields)
    assert plan_settings(noisy_fields).network == "compact"
    assert plan_settings(noisy_fields.select(slice(None, None, 4))).network == "compact"  # fewer frames than components


def test_explicit_choice_warns_of_lost_detail_and_needs_complete_frames(wind_fields):
    with pytest.warns(SerwedWarning, match="will lack detail"):
        assert plan_settings(add_noise(wind_fields), network="components").network == "components"
    incomplete = replace(wind_fields, images=wind_fields.images.copy())
    incomplete.images[:, 0, 0] = np.nan
    assert plan_settings(incomplete).network == "compact"
    with pytest.raises(SerwedError, match="4 training frames without missing pixels, got 0"):
        plan_settings(incomplete, network="components")


def test_run_samples_in_the_span_and_passes_its_components_on(wind_fields, tmp_path):
    generator = serwed_jax.train(wind_fields, tmp_path / "run", steps=100, settings=SETTINGS)
    for sampler in ("spectral", None):
        samples = generator.sample(8, wind=[40, 120], keep_copies=True, constraints="none", sampler=sampler)
        assert generator.run.components.compute_residual_rms(generator.run.scaler.scale_images(samples.images)) < 1e-4
    peak_knots = np.hypot(samples.images[..., 0], samples.images[..., 1]).max(axis=(1, 2)) * 3600 / 1852
    np.testing.assert_allclose(peak_knots.reshape(2, 8).mean(axis=1), [40, 120], rtol=0.1)

    resumed = serwed_jax.train(wind_fields, tmp_path / "run", steps=100, settings=SETTINGS)
    np.testing.assert_array_equal(flatten_weights(resumed.weights), flatten_weights(generator.weights))
    options = {"config": "default", "settings": SETTINGS, "steps": 1, "start_from": tmp_path / "run"}
    for _ in range(2):  # the second call resumes
        child = serwed_jax.train(wind_fields, tmp_path / "child", **options)
    np.testing.assert_array_equal(child.run.components.component_basis, generator.run.components.component_basis)
    with pytest.raises(SerwedError, match=r"leave a residual of .*Train without `start_from`"):
        serwed_jax.train(add_noise(wind_fields), tmp_path / "noisy", **options)


def test_held_out_storms_do_not_affect_the_components(wind_fields):
    is_held_out = np.asarray(wind_fields["storm"] == "sim000")
    changed = replace(
        wind_fields,
        images=np.where(is_held_out[:, None, None, None], add_noise(wind_fields).images, wind_fields.images),
    )
    first, second = (
        plan_run(Path(), dataset, None, serwed_jax.load_config(), ["sim000"], None, None).components
        for dataset in (wind_fields, changed)
    )
    np.testing.assert_array_equal(first.component_basis, second.component_basis)
