import jax
import numpy as np
import pytest

import serwed_jax
from serwed_jax import SerwedError, SerwedWarning


def test_samples_depend_on_wind_and_stay_within_sensor_limits(generator, storms):
    samples = generator.sample(32, wind=[30, 130], sampler_steps=12)
    weak_mean, strong_mean = samples.images.reshape(2, -1).mean(axis=1)
    expected_difference = storms.images[storms["wind"] > 115].mean() - storms.images[storms["wind"] < 35].mean()
    assert strong_mean - weak_mean == pytest.approx(expected_difference, rel=0.4)
    assert 0 <= samples.images.min() < samples.images.max() <= 255
    assert samples["synthetic"].all()


def test_sample_depends_only_on_seed_condition_and_index(generator):
    small_batch, large_batch = generator.sample(2, wind=100).images, generator.sample(600, wind=[101, 100]).images
    assert np.abs(large_batch[600:602] - small_batch).mean() < 0.5
    assert np.abs(large_batch[:2] - small_batch).mean() > 5
    assert np.abs(generator.sample(2, wind=100, seed=1).images - small_batch).mean() > 5
    assert len(np.unique(large_batch, axis=0)) == 1200


def test_reloaded_run_draws_a_similar_count_without_compiling(generator):
    first, second = (serwed_jax.load(generator.run.path) for _ in range(2))
    first.sample(3, wind=100)
    with jax.no_tracing():
        assert len(second.sample(5, wind=[60, 100])) == 10


def test_sample_without_conditions_covers_every_class_with_matching_winds(generator):
    table = generator.sample(2).table
    assert list(table["label"]) == [0, 0, 1, 1, 2, 2, 3, 3]
    assert table["wind"][6] > 110


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"label": 4}, "no training frames with label 4"),
        ({"wind": -5}, "0 or more"),
        ({"wind": 30, "label": 3}, "not in wind class 3"),
        ({"given": {"shear": 3}}, "not conditioned on shear"),
        ({"sampler": "euler"}, "sampler cannot be euler"),
        ({"n": 0}, "`n` must be an integer of at least 1"),
        ({"n": 10**9}, "one call generates 1 to"),
    ],
)
def test_invalid_request_raises_specific_error(generator, arguments, expected_message):
    with pytest.raises(SerwedError, match=expected_message):
        generator.sample(**arguments)


def test_wind_outside_training_range_warns(generator):
    with pytest.warns(SerwedWarning, match="190 is outside the training range"):
        generator.sample(2, wind=190)


def test_denoise_uses_data_units(generator, storms):
    clean = storms.select(generator.run.held_out)
    noisy = clean.images + 20 * np.random.default_rng(0).normal(size=clean.images.shape)
    denoised = generator.denoise(noisy, sigma=20.0, wind=clean["wind"])
    assert np.sqrt(np.mean((denoised - clean.images) ** 2)) < 13
    np.testing.assert_allclose(generator.denoise(noisy[0], sigma=[20.0], wind=clean["wind"][0]), denoised[0], atol=1)


def test_denoising_path_ends_at_sample(generator):
    path = generator.denoising_path(wind=100)
    assert list(path["noise_level"]) == sorted(path["noise_level"], reverse=True)
    assert np.abs(path.images[-1] - generator.sample(1, wind=100).images[0]).mean() < 0.5


def test_sample_file_equals_in_memory_samples(generator, tmp_path):
    serwed_jax.sample(generator.run.path, tmp_path / "a.npz", 2, wind=100)
    assert serwed_jax.load_dataset(tmp_path / "a.npz").fingerprint() == generator.sample(2, wind=100).fingerprint()
