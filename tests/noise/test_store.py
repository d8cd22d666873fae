import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import zarr
from helpers import TINY, flatten_weights, flip_bit

import serwed_jax
from serwed_jax import SerwedError
from serwed_jax.noise.keyed import compute_keyed_noise
from serwed_jax.noise.store import NoiseStore

SETTINGS = {"timesteps": 50, "rotation": "twins"}


@pytest.fixture(name="store")
def make_store(data, tmp_path):
    serwed_jax.write_noise(data, tmp_path / "noise", settings=SETTINGS)
    return tmp_path / "noise"


def test_store_holds_keyed_tile_per_image_and_timestep(store, tmp_path):
    array = zarr.open_array(store)
    assert array.shape == (384, 50, 16, 16, 1)
    np.testing.assert_allclose(
        array[383, 49], compute_keyed_noise(0, np.array([383]), np.array([50]), (16, 16, 1))[0], atol=1e-5
    )
    assert serwed_jax.check_noise(store, tmp_path / "figure.png").failed == []
    assert (tmp_path / "figure.png").stat().st_size > 10_000


def test_check_noise_detects_wrong_standard_deviation(store):
    zarr.open_array(store, mode="r+")[:16] *= 2
    assert "deviation" in serwed_jax.check_noise(store).failed


def test_stored_and_keyed_noise_give_same_weights(data, store, tmp_path):
    """Train in float32: the two sources may differ in the last bit, which bfloat16 rounding would amplify."""

    def train_weights(name, **options):
        settings = TINY | SETTINGS | {"noise": "keyed", "precision": "float32"} | options.pop("settings", {})
        return flatten_weights(serwed_jax.train(data, tmp_path / name, steps=20, settings=settings, **options).weights)

    keyed_weights = train_weights("keyed")
    np.testing.assert_allclose(train_weights("stored", noise=store), keyed_weights, atol=1e-4)
    assert np.abs(train_weights("other", settings={"noise_seed": 1}) - keyed_weights).max() > 1e-3


def test_unfinished_store_is_rejected_and_can_be_resumed(data, store):
    expected_shard = (store / "c.2.0.0.0.0").read_bytes()
    (store / "c.2.0.0.0.0").unlink()
    (store / "noise.json").write_text(
        json.dumps(json.loads((store / "noise.json").read_text()) | {"images_written": 163})
    )
    with pytest.raises(SerwedError, match="unfinished"):
        NoiseStore.open_store(store)
    serwed_jax.write_noise(data, store, settings=SETTINGS)
    assert (store / "c.2.0.0.0.0").read_bytes() == expected_shard


@pytest.mark.parametrize("corrupt_file", [flip_bit, lambda path: path.unlink(), lambda path: path.write_bytes(b"")])
def test_corrupt_shard_raises_instead_of_returning_zeros(store, corrupt_file):
    corrupt_file(store / "c.0.0.0.0.0")
    rows, timestep_indices = np.indices((384, 5)).reshape(2, -1)
    with pytest.raises(SerwedError, match="damaged"):
        NoiseStore.open_store(store).read_tiles(rows, 1 + 10 * timestep_indices)


def test_train_rejects_missing_or_mismatched_store(storms, store, tmp_path):
    cases = [(storms, tmp_path / "absent", SETTINGS, "no noise store"), (storms, store, {}, "its shape is")]
    for dataset, path, settings, expected_message in (
        *cases,
        (storms.select(slice(100)), store, SETTINGS, "other data"),
    ):
        with pytest.raises(SerwedError, match=expected_message):
            serwed_jax.train(dataset, tmp_path / "run", noise=path, settings=settings)
    assert not (tmp_path / "run").exists()


def test_write_noise_rejects_insufficient_disk_space_before_writing(data, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**8))
    with pytest.raises(SerwedError, match=r"needs 0\.20 GB, but its disk has 0\.10"):
        serwed_jax.write_noise(data, tmp_path / "noise")
    assert not list(tmp_path.iterdir())
