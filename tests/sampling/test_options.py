"""Test that sampling applies or rejects every option, rejects NaN output and redraws near-copies."""

import shutil
from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest

import serwed_jax
from serwed_jax import SerwedError, SerwedWarning


@pytest.mark.parametrize("option", [{"start": "white"}, {"steps": 3}, {"lr": 1}])
def test_unsupported_sampling_option_is_rejected(generator, option):
    calls = [
        lambda: generator.sample_like(pd.DataFrame({"wind": [50]}), **option),
        lambda: generator.stream(**option),
        lambda: generator.denoising_path(**option),
        lambda: serwed_jax.evaluate(generator, **option),
        lambda: serwed_jax.augment(generator, **option),
    ]
    for call in calls:
        with pytest.raises(SerwedError, match=f"`{next(iter(option))}` is not a sampling option"):
            call()


@pytest.mark.parametrize("name", ["sampler", "autoguidance"])
def test_auto_is_rejected_as_a_sampling_option(generator, name):
    with pytest.raises(SerwedError, match=f"`{name}` cannot be auto"):
        generator.sample(**{name: "auto"})


def test_evaluation_records_applied_settings(generator):
    recorded_settings = serwed_jax.evaluate(generator)["run"]
    assert (recorded_settings["sampler"], recorded_settings["sampler_steps"], recorded_settings["guidance"]) == (
        "spectral",
        3,
        1,
    )


def test_non_finite_samples_raise_and_write_no_file(generator, tmp_path):
    nan_generator = replace(generator, weights=jax.tree.map(lambda leaf: leaf * np.nan, generator.weights))
    with pytest.raises(SerwedError, match="NaN or infinite"):
        serwed_jax.sample(nan_generator, tmp_path / "a.npz", 2, wind=100)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("column_name", "knots_per_unit"), [("vmax", 1), ("Wind Speed", 1), ("wind (m/s)", 3600 / 1852)]
)
def test_sample_like_accepts_column_aliases(generator, column_name, knots_per_unit):
    winds = np.array([26.0, 64.0])
    expected = generator.sample_like(pd.DataFrame({"wind": winds * knots_per_unit}))
    np.testing.assert_array_equal(generator.sample_like(pd.DataFrame({column_name: winds})).images, expected.images)


def test_sample_like_uses_labels_and_rejects_table_without_conditions(generator):
    weak_wind, strong_wind = generator.sample_like(pd.DataFrame({"label": [0, 3]}))["wind"]
    assert weak_wind <= 45 < 110 < strong_wind
    with pytest.raises(SerwedError, match=r"none of the run's conditions .* only intensity"):
        generator.sample_like(pd.DataFrame({"intensity": [30, 130]}))


def test_sampling_redraws_near_copies(generator, storms):
    """Insert the first two samples into the training frames, so that they are detected as near-copies."""
    unaudited = generator.sample(8, wind=100, keep_copies=True)
    images = storms.images.copy()
    images[-2:] = unaudited.images[:2]
    auditing_generator = replace(generator, data=replace(storms, images=images))
    is_copy = auditing_generator.copy_detector.detect_copies(unaudited.images)
    assert is_copy[:2].all()
    audited = auditing_generator.sample(8, wind=100)
    assert not auditing_generator.copy_detector.detect_copies(audited.images).any()
    np.testing.assert_array_equal((audited.images != unaudited.images).any(axis=(1, 2, 3)), is_copy)
    np.testing.assert_allclose(auditing_generator.sample(2, wind=100).images, audited.images[:2], atol=1)


def test_sampling_raises_when_every_attempt_is_near_copy(generator, monkeypatch):
    monkeypatch.setattr(
        "serwed_jax.metrics.copying.CopyDetector.detect_copies", lambda _, images: np.ones(len(images), bool)
    )
    with pytest.raises(SerwedError, match=r"near-copies .*wind 100"):
        generator.sample(2, wind=100)


def test_sampling_warns_when_copy_detection_is_skipped(serwed, generator, data, tmp_path):
    run_directory = shutil.copytree(generator.run.path, tmp_path / "run")
    (run_directory / "run.json").write_text((run_directory / "run.json").read_text().replace(data.name, "moved.npz"))
    with pytest.warns(SerwedWarning, match="Near-copy detection was skipped"):
        serwed_jax.load(run_directory).sample(2, wind=100)
    assert not serwed("sample", run_directory, "-n", 2, "--wind", 100, "--data", data, "--out", "a.npz").err
