from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import serwed_jax
from serwed_jax import Dataset, SerwedError, SerwedWarning
from serwed_jax.data.corruption import mask_corrupt_values
from serwed_jax.formats.datasets import load_real_data
from serwed_jax.training.setup import plan_run

CORRUPT_VALUES = [1e6, -1e6, -9999, -999, 9.97e36, np.inf]


@pytest.mark.parametrize("value", CORRUPT_VALUES)
def test_prepare_masks_or_skips_corrupt_values_and_reports_them(storms, tmp_path, value):
    images = storms.images[:40].copy()
    images[3], images[5, 2, 2] = value, value
    np.save(tmp_path / "frames.npy", images)
    result = serwed_jax.prepare(tmp_path / "frames.npy", tmp_path / "data.npz", size=8)
    assert [name for name, _ in result.skipped] == ["frames.npy[3]", "1 in frames.npy[5]"]
    images[5, 2, 2] = np.nan
    expected = np.nanmean(np.delete(images, 3, axis=0).reshape(39, 8, 2, 8, 2, 1), axis=(2, 4))
    np.testing.assert_allclose(serwed_jax.load_dataset(result.path).images, expected, rtol=1e-5)


@pytest.mark.parametrize("value", CORRUPT_VALUES)
def test_scaler_ignores_corrupt_values_in_a_dataset(storms, value):
    def fit_deviation(dataset):
        return plan_run(
            Path(), load_real_data(dataset), None, serwed_jax.load_config(), ["sim000"], None, None
        ).scaler.spread

    images = storms.images.copy()
    images[30], images[50, 2, 2] = value, value
    with pytest.warns(SerwedWarning) as recorded_warnings:
        deviation = fit_deviation(Dataset(images, storms.table))
    assert [
        storms["id"][row] in str(warning.message) for row, warning in zip((30, 50), recorded_warnings, strict=True)
    ] == [True, True]
    assert deviation == pytest.approx(fit_deviation(storms), rel=0.01)


def test_training_masks_corrupt_values(storms, tmp_path, monkeypatch):
    images = storms.images.copy()
    images[-1, 2, 2] = 1e6
    monkeypatch.setattr("serwed_jax.training.train.Trainer", None)  # fails after the run record is written
    with pytest.warns(SerwedWarning, match="masked as missing"), pytest.raises(AttributeError, match="load_task"):
        serwed_jax.train(replace(storms, images=images), tmp_path / "run")
    assert np.load(tmp_path / "run" / "arrays.npz")["spread"] == pytest.approx(storms.images.std(), rel=0.1)


@given(st.integers(0, 1000), st.integers(1, 60), st.sampled_from([1e-6, 1, 1e5]))
def test_sparse_heavy_tailed_fields_are_not_masked(seed, frame_count, scale):
    rng = np.random.default_rng(seed)
    rain = rng.lognormal(0, 1.5, (frame_count, 16, 16, 1)) * (rng.random((frame_count, 16, 16, 1)) < 0.1)
    dataset = Dataset(scale * rain * (rng.random((frame_count, 1, 1, 1)) < 0.5))
    assert mask_corrupt_values(dataset) is dataset


def test_fill_values_in_every_frame_are_masked_unless_within_the_data_range():
    images = np.tile(np.float32([[1, 2], [-999, -32768]]), (3, 1, 1))[..., None]
    images[2, 0, 0] = -1200
    with pytest.warns(SerwedWarning, match="3 frames"):
        masked = mask_corrupt_values(Dataset(images)).images
    assert list(np.isnan(masked).sum(axis=(1, 2, 3))) == [2, 2, 1]


@pytest.mark.parametrize("wind", [1e9, -5, np.inf])
def test_training_rejects_an_invalid_wind_in_the_table(storms, tmp_path, wind):
    table = storms.table.assign(wind=storms.table["wind"].mask(storms.table.index == 7, wind))
    with pytest.raises(SerwedError, match="in row 7"):
        serwed_jax.train(replace(storms, table=table), tmp_path / "run")
