import json
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import TINY

import serwed_jax
from serwed_jax import Constraint, Dataset, SerwedError
from serwed_jax.data.metadata import Channel
from serwed_jax.data.rotation import rotate_images_90
from serwed_jax.diffusion.constraints import project_images
from serwed_jax.diffusion.spectrum import apply_dct
from serwed_jax.physics.constraints import compute_dataset_residuals, compute_residual_rms, fit_laws
from serwed_jax.physics.wind_fields import INFLOW_DEGREES, SURFACE_WIND_FACTOR


@pytest.fixture(name="winds", scope="module")
def simulate_winds():
    return serwed_jax.simulate(12, 16, 32, fields="wind")


@pytest.fixture(name="wind_run", scope="module")
def train_wind_run(winds, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("winds") / "run"
    return serwed_jax.train(
        winds, run_directory, steps=100, settings=TINY | {"sampler_steps": 6}, holdout="sim000,sim001"
    )


def fit_all_laws(dataset):
    return fit_laws(dataset, np.arange(len(dataset)))


def make_brightness_constraint(target):
    return Constraint("brightness", lambda images, conditions: (images.mean(axis=(1, 2, 3)) - target) / 10)


def test_fitted_laws_recover_the_simulated_inflow_angle_and_surface_factor(winds):
    mass_continuity, gradient_wind = fit_all_laws(winds)
    assert mass_continuity.inflow_degrees == pytest.approx(INFLOW_DEGREES, abs=0.2)
    assert gradient_wind.factor == pytest.approx(SURFACE_WIND_FACTOR * np.cos(np.radians(INFLOW_DEGREES)), abs=0.015)
    assert max(compute_dataset_residuals(winds, law).mean() for law in (mass_continuity, gradient_wind)) < 0.05


def test_mass_continuity_fits_zero_inflow_to_non_divergent_flow(winds):
    velocity = (winds.images[..., 0] + 1j * winds.images[..., 1]) * np.exp(-1j * np.radians(INFLOW_DEGREES))
    non_divergent = Dataset(
        np.stack([velocity.real, velocity.imag, winds.images[..., 2]], -1), winds.table, winds.metadata
    )
    assert fit_all_laws(non_divergent)[0].inflow_degrees == pytest.approx(0, abs=0.2)
    assert compute_dataset_residuals(winds, fit_all_laws(non_divergent)[0]).mean() == pytest.approx(
        np.sin(np.radians(INFLOW_DEGREES)), abs=0.01
    )


def test_gradient_wind_factor_is_independent_of_units(winds):
    channels = (Channel(name="u", units="kt"), Channel(name="v", units="kt"), Channel(name="slp", units="Pa"))
    metadata = winds.metadata.model_copy(update={"channels": channels})
    converted = Dataset(winds.images * [1.94384, 1.94384, 100], winds.table, metadata)
    assert fit_all_laws(converted)[1].factor == fit_all_laws(winds)[1].factor


def test_residuals_are_rotation_invariant_and_detect_an_injected_fault(winds):
    mass_continuity, gradient_wind = fit_all_laws(winds)
    for law, channel_scales in ((mass_continuity, [1, -1, 1]), (gradient_wind, [1.3, 1.3, 1])):
        residual_rms = compute_residual_rms(law, winds.images, {})
        rotated = jnp.asarray(rotate_images_90(winds.images, ((0, 1),)))
        np.testing.assert_allclose(compute_residual_rms(law, rotated, {}), residual_rms, atol=2e-3)
        assert compute_residual_rms(law, winds.images * channel_scales, {}).mean() > 8 * residual_rms.mean()


def test_gradient_wind_uses_the_latitude_condition(winds):
    def compute_mean_rms(latitudes):
        return compute_residual_rms(fit_all_laws(winds)[1], winds.images, {"lat": latitudes}).mean()

    assert (
        compute_mean_rms(np.full(len(winds), np.nan))
        <= compute_mean_rms(winds["lat"])
        == compute_mean_rms(-winds["lat"])
        < compute_mean_rms(winds["lat"] + 30) / 2
    )


def test_projection_onto_a_linear_constraint_equals_gaussian_conditioning():
    rng = np.random.default_rng(0)
    images, direction = rng.normal(size=(2, 1, 4, 4, 1)).astype(np.float32)
    spectrum = rng.uniform(0.1, 3, (4, 4, 1)).astype(np.float32)
    projected = project_images(
        images, jnp.ones(1), jnp.zeros((1, 0)), [lambda x, _: jnp.abs((x * direction).sum((1, 2, 3)) - 5)], spectrum
    )
    gain = spectrum / (spectrum + 1) * apply_dct(direction)
    expected = gain * (5 - (images * direction).sum()) / (gain * apply_dct(direction)).sum()
    np.testing.assert_allclose(apply_dct(projected - images), expected, atol=1e-4)


def test_wind_fields_are_guided_by_default_and_the_scorecard_reports_their_residuals(wind_run, winds, tmp_path):
    unguided = wind_run.sample(16, wind=80, constraints="none")
    for entry, law in zip(
        serwed_jax.evaluate(wind_run, tmp_path / "report", data=winds)["residuals"], fit_all_laws(winds), strict=True
    ):
        real_rms = entry["real"]["value"]
        assert entry["samples"]["value"] - real_rms < (compute_dataset_residuals(unguided, law).mean() - real_rms) / 5
    assert "gradient_wind" in (tmp_path / "report" / "report.html").read_text()


def test_custom_constraint_guides_only_images_that_exceed_its_tolerance(generator, tmp_path):
    guided = generator.sample(8, wind=60, constraints=[make_brightness_constraint(150)])
    np.testing.assert_allclose(guided.images.mean(axis=(1, 2, 3)), 150, atol=1)
    loose = Constraint("loose", make_brightness_constraint(150).residual, tolerance=1000)
    np.testing.assert_allclose(
        generator.sample(8, wind=60, constraints=loose).images, generator.sample(8, wind=60).images, atol=0.01
    )
    serwed_jax.evaluate(generator, tmp_path / "report", constraints=[loose])
    assert json.loads((tmp_path / "report" / "metrics.json").read_text())["run"]["constraints"] == ["loose"]


def test_constraint_receives_decoded_conditions_and_skips_masked_ones(generator):
    match_wind = Constraint("match_wind", lambda images, conditions: images.mean(axis=(1, 2, 3)) - conditions["wind"])
    means = generator.sample(1, wind=[110, 130], constraints=match_wind).images.mean(axis=(1, 2, 3))
    np.testing.assert_allclose(means, [110, 130], atol=1)
    masked_conditions = pd.DataFrame(index=range(2))
    guided, unguided = (
        generator.sample_like(masked_conditions, constraints=request).images for request in (match_wind, "none")
    )
    np.testing.assert_allclose(guided, unguided, atol=0.01)


def test_prepare_pairs_vector_channels_by_name_or_by_flag(serwed, winds):
    np.savez("fields.npz", east=winds.images[..., 0], u=winds.images[..., 0], v=winds.images[..., 1])
    command = ("prepare", "fields.npz", "--out", "out.npz", "--force", "--variable", "v", "--variable")
    for flags, expected_pairs in ((["u"], ((1, 0),)), (["east"], ()), (["east", "--vector", "east, 0"], ((1, 0),))):
        serwed(*command, *flags)
        assert serwed_jax.load_dataset("out.npz").metadata.vector_pairs == expected_pairs
    assert "from 0: v, east" in serwed(*command, "east", "--vector", "v,v", status=2).err


def test_custom_penalty_shifts_samples_towards_its_target_and_is_required_to_resume(storms, tmp_path):
    options = {"steps": 200, "settings": TINY | {"penalty_weight": 30, "warp_share": 0}}
    penalised = serwed_jax.train(storms, tmp_path / "run", penalties=[make_brightness_constraint(170)], **options)
    assert penalised.sample(16, wind=60).images.mean() > storms.images.mean() + 20
    with pytest.raises(SerwedError, match="`penalties`: saved brightness, now none"):
        serwed_jax.train(storms, tmp_path / "run", **options)


def test_invalid_constraints_are_rejected(serwed, generator, data):
    command = ("sample", generator.run.path, "--out", "a.npz", "--constraint")
    assert "requires a (u, v) pair" in serwed(*command, "mass_continuity", status=2).err
    assert "Did you mean gradient_wind?" in serwed(*command, "gradient-wind", status=2).err
    train_output = serwed("train", data, "--out", "run", "--set", "penalties=gradient_wind", status=2)
    assert "requires a (u, v)" in train_output.err
    with pytest.raises(SerwedError, match="one row per image"):
        generator.sample(2, constraints=Constraint("scalar", lambda images, _: images.mean()))


def test_compiled_sampler_is_reused_only_for_equal_runs(wind_run):
    """The model and the violations are the key of the jit cache."""
    reloaded = serwed_jax.load(wind_run.run.path)
    model, (violation, _) = reloaded.model, reloaded.run.make_violations("auto")
    assert len({(model, violation), (wind_run.model, wind_run.run.make_violations("auto")[0])}) == 1
    assert model != replace(model, spectrum=2 * model.spectrum)
    assert model != replace(model, config=serwed_jax.load_config(model.config, {"precision": "bfloat16"}))
    assert violation != replace(violation, scaler=violation.scaler._replace(spread=2 * violation.scaler.spread))
