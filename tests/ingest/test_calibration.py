import numpy as np
import pandas as pd
import pytest
from PIL import Image

import serwed_jax
from serwed_jax import Dataset, SerwedError
from serwed_jax.data.metadata import Channel, Metadata

PLAIN = Channel(name="plain")
TEMPERATURE = Channel(name="irwin", units="K", bright_is_cold=False)


@pytest.fixture(name="prepare_dataset")
def make_dataset_preparer(tmp_path):
    def prepare_dataset(metadata, **options):
        images = np.random.default_rng(0).uniform(200, 255, (2, 8, 8, len(metadata.channels)))
        serwed_jax.save_dataset(Dataset(images, pd.DataFrame({"wind": [50, 60]}), metadata), tmp_path / "source.npz")
        result = serwed_jax.prepare(tmp_path / "source.npz", tmp_path / "out.npz", **options)
        return serwed_jax.load_dataset(result.path).metadata, " ".join(result.notes)

    return prepare_dataset


@pytest.mark.parametrize(
    ("side", "flag", "expected_polarity"),
    [(64, "--bright-is-cold", True), (64, "--bright-is-warm", False), (366, "--bright-is-warm", False)],
)
def test_images_get_the_resampled_pixel_size_and_the_polarity(serwed, tmp_path, side, flag, expected_polarity):
    Image.fromarray(np.full((side, side), 200, np.uint8)).save(tmp_path / "a.png")
    printed = serwed("prepare", "a.png", "--out", "a.npz", "--view", 32, "--size", 8, "--pixel-km", 4.9, flag).out
    dataset = serwed_jax.load_dataset(tmp_path / "a.npz")
    assert dataset.metadata.pixel_km == pytest.approx(19.6)
    assert dataset.metadata.channels[0].bright_is_cold is expected_polarity
    np.testing.assert_allclose(dataset.images, 200)
    is_nasa_size = side == 366
    assert ("--pixel-km 4.9 overrides the source's nominal 4 km" in printed) == is_nasa_size
    assert ("--bright-is-warm overrides" in printed) == is_nasa_size


def test_pixel_size_of_a_resampled_dataset_refers_to_its_own_pixels(prepare_dataset):
    metadata, notes = prepare_dataset(Metadata(channels=(PLAIN,), view=32), pixel_km=5, size=4)
    assert metadata.pixel_km == 10
    assert "prepare it again with `pixel_km=20`" in notes


def test_values_that_agree_with_the_source_change_no_metadata(prepare_dataset):
    expected = Metadata(channels=(PLAIN, TEMPERATURE), pixel_km=7.78, view=8)
    assert prepare_dataset(expected, pixel_km=7.8, bright_is_cold=False)[0] == expected


def test_polarity_skips_vector_components(prepare_dataset):
    metadata, notes = prepare_dataset(Metadata.create_generic(4), vectors=["0,2"], bright_is_cold=True)
    assert [channel.bright_is_cold for channel in metadata.channels] == [None, True, None, True]
    assert "cold in channel_1, channel_3. The eye checks read the first" in notes


@pytest.mark.parametrize(
    ("channels", "options", "cause"),
    [
        ((PLAIN,), {"pixel_km": 4}, "records 16 km per pixel"),
        ((PLAIN, TEMPERATURE), {"bright_is_cold": True}, "high values of 'irwin' are warm"),
        ((Channel(name="band13", units="K"),), {"bright_is_cold": True}, "high values of 'band13' are warm"),
        ((Channel(name="grey", bright_is_cold=True),), {"bright_is_cold": False}, "high values of 'grey' are cold"),
        ((PLAIN, Channel(name="v")), {"bright_is_cold": True, "vectors": ["0,1"]}, "every channel is a vector"),
        ((PLAIN,), {"bright_is_cold": "false"}, "must be True, False or None"),
        *(((PLAIN,), {"pixel_km": value}, "must be a number above 0") for value in (0, -4, np.nan, 4900, "4", True)),
    ],
)
def test_contradictory_or_invalid_value_is_rejected(prepare_dataset, tmp_path, channels, options, cause):
    with pytest.raises(SerwedError, match=cause):
        prepare_dataset(Metadata(channels=channels, pixel_km=16), **options)
    assert not (tmp_path / "out.npz").exists()
