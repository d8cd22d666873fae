from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from helpers import TINY
from PIL import Image

import serwed_jax
from serwed_jax import Dataset, SerwedError
from serwed_jax.metrics.copying import CopyDetector
from serwed_jax.sampling.rare_end import draw_augmentation_values
from serwed_jax.sampling.redrawing import draw_without_copies
from serwed_jax.workflows.drawable_winds import choose_drawable_winds


def test_augment_oversamples_rare_end_and_excludes_held_out_storms(generator, storms, tmp_path):
    serwed_jax.augment(generator, tmp_path / "more.npz", n=60, seed=5)
    loaded = serwed_jax.load_dataset(tmp_path / "more.npz")
    real, synthetic = loaded.select(~loaded["synthetic"]), loaded.select(loaded["synthetic"])
    np.testing.assert_array_equal(real.images, storms.images[~generator.run.held_out])
    assert len(synthetic) == 60
    assert synthetic["wind"].mean() > real["wind"].mean() + 25
    assert (set(synthetic["run"]), synthetic["seed"].min()) == ({"run"}, 5)
    assert loaded.table["id"].is_unique
    with pytest.raises(SerwedError, match="only synthetic frames or held-out storms"):
        serwed_jax.augment(generator, data=storms.select(generator.run.held_out))


def test_output_directory_has_nasa_layout_and_round_trips(generator, serwed, tmp_path):
    assert "144 real and 60 generated" in serwed("augment", generator.run.path, "--out", "more", "-n", 60).out
    features, labels = (pd.read_csv(tmp_path / "more" / f"training_set_{name}.csv") for name in ("features", "labels"))
    assert list(features) == ["image_id", "storm_id", "relative_time", "ocean", "Storm ID"]
    assert features["Storm ID"].nunique() == 9 + 60
    assert list(labels) == ["image_id", "wind_speed"]
    assert features["ocean"].dtype.kind == labels["wind_speed"].dtype.kind == "i"
    expected, loaded = serwed_jax.augment(generator, n=60).dataset, serwed_jax.load_dataset(tmp_path / "more")
    np.testing.assert_allclose(loaded.images, expected.images, atol=1)
    margin = (366 - expected.metadata.pixel_km * 16 / 4) / 2  # in NASA pixels of 4 km
    with Image.open(tmp_path / "more" / "train" / f"{labels['image_id'][0]}.jpg") as image:
        view = image.resize((366, 366)).resize((16, 16), Image.Resampling.BOX, (margin, margin, *[366 - margin] * 2))
    np.testing.assert_allclose(view, expected.images[0, ..., 0], atol=2)
    assert loaded.metadata == expected.metadata
    assert loaded.table.equals(expected.table)


def test_near_copies_are_counted_and_redrawn(storms):
    def draw_images(table, seed):
        images = np.random.default_rng(seed).uniform(0, 255, (len(table), 16, 16, 1)).astype(np.float32)
        if seed == 0:
            images[:3] = np.rot90(storms.images[:3], axes=(1, 2))
        return images

    copy_detector, requested_table = (
        CopyDetector.fit_threshold(storms, np.arange(len(storms))),
        pd.DataFrame({"wind": np.arange(100.0, 110)}),
    )
    samples, copy_count = draw_without_copies(draw_images, requested_table, copy_detector, 0)
    assert (copy_count, sorted(samples["wind"])) == (3, list(requested_table["wind"]))
    with pytest.warns(serwed_jax.SerwedWarning), pytest.raises(SerwedError, match="Every sample is a near-copy"):
        draw_without_copies(lambda table, _: storms.images[: len(table)], requested_table, copy_detector, 0)


def test_augment_oversamples_rare_user_defined_class(storms, tmp_path):
    dataset = Dataset(
        storms.images, storms.table[["storm"]].assign(label=np.where(storms["wind"] > 90, "rare", "usual"))
    )
    generator = serwed_jax.train(dataset, tmp_path / "run", steps=1, settings=TINY)
    table = serwed_jax.augment(generator, data=dataset, n=20).dataset.table
    assert list(table["label"][table["synthetic"]]) == ["rare"] * 20
    with pytest.raises(SerwedError, match="none of the run's conditions"):
        generator.sample_like(storms.table[["wind"]])


def test_wind_distribution_is_constant_above_two_samples_per_frame(storms):
    def compute_strong_fraction(n):
        winds = np.append(storms["wind"], draw_augmentation_values(storms.table, n, "wind", np.random.default_rng(0)))
        assert len(winds) == len(storms) + n
        return np.mean(winds >= 96)

    assert compute_strong_fraction(len(storms)) > 1.5 * np.mean(storms["wind"] >= 96)
    assert compute_strong_fraction(9 * len(storms)) == pytest.approx(compute_strong_fraction(2 * len(storms)), abs=0.02)


def test_augment_excludes_winds_outside_the_training_range(generator, storms):
    training_winds = generator.run.training_winds
    winds = np.where(storms["storm"] == "sim005", np.arange(len(storms)) % 16 * 12 + 5, storms["wind"])
    data = Dataset(storms.images, storms.table.drop(columns="label").assign(wind=winds), storms.metadata)
    with pytest.warns(serwed_jax.SerwedWarning, match=f"outside {training_winds[0]:g} to {training_winds[-1]:g} kt"):
        table = serwed_jax.augment(generator, data=data, n=200).dataset.table
    assert table["wind"].max() > training_winds[-1] + 20
    assert table["synthetic"].sum() == 200
    assert table["wind"][table["synthetic"]].between(training_winds[0], training_winds[-1]).all()


def choose_winds(n, get_copy_rates):
    """Choose winds for a mock run whose near-copy rate at each wind is `get_copy_rates(winds)`."""
    winds = np.repeat(np.arange(30.0, 151, 5), np.arange(25, 0, -1))

    def draw_copy_flags(table, seed):
        return np.random.default_rng(seed).random(len(table)) < get_copy_rates(table["wind"].to_numpy())

    detector = SimpleNamespace(detect_copies=lambda copy_flags: copy_flags)
    table = pd.DataFrame({"wind": winds})
    return table, choose_drawable_winds(table, n, winds.astype(np.float32), draw_copy_flags, detector, 0)


@pytest.mark.parametrize("n", [100, 1000])
def test_bins_of_mostly_near_copies_are_excluded_and_their_samples_reallocated(n):
    def is_copied(winds):
        return (winds >= 138) | (abs(winds - 120) <= 2)

    with pytest.warns(serwed_jax.SerwedWarning, match="No samples at 118 to 122 kt, 138 to 150 kt, where most"):
        _, winds = choose_winds(n, lambda winds: np.where(is_copied(winds), 0.85, 0.15))
    assert len(winds) == n
    assert not is_copied(winds).any()
    assert winds.max() >= 133


def test_winds_equal_those_of_a_study_if_no_bin_is_excluded():
    table, winds = choose_winds(1000, lambda _: 0.15)
    assert winds.equals(draw_augmentation_values(table, 1000, "wind", np.random.default_rng(0)))


def test_rare_end_of_only_near_copies_is_an_error():
    with pytest.raises(SerwedError, match=r"no wind at the rare end, 65 to 150 kt.*most are near-copies"):
        choose_winds(100, lambda _: 1)
