import numpy as np
import pandas as pd
import pytest
import xarray as xr
from PIL import Image

import serwed_jax
from serwed_jax import SerwedError

FRAMES = np.random.default_rng(0).uniform(200, 290, (4, 32, 32)).astype(np.float32)


def test_like_repeats_the_view_scale_polarity_and_clips(tmp_path):
    np.savez(tmp_path / "a.npz", images=FRAMES, storm=["a"] * 4, relative_time=3600 * np.arange(4))
    options = {"view_km": 80, "size": 8, "pixel_km": 5, "bright_is_cold": False, "frames": 2, "every": 1}
    serwed_jax.prepare(tmp_path / "a.npz", tmp_path / "old.zarr", **options)
    serwed_jax.prepare(tmp_path / "a.npz", tmp_path / "new.npz", like=tmp_path / "old.zarr")
    old, new = (serwed_jax.load_dataset(tmp_path / name) for name in ("old.zarr", "new.npz"))
    assert (old.images.shape, old.metadata.view) == ((3, 2, 8, 8, 1), 16)
    assert (new.fingerprint(), new.metadata) == (old.fingerprint(), old.metadata)
    np.savez(tmp_path / "b.npz", images=FRAMES - 273, storm=["a"] * 4, relative_time=3600 * np.arange(4))
    with pytest.raises(SerwedError, match="different units"):
        serwed_jax.prepare(tmp_path / "b.npz", tmp_path / "refused.npz", like=tmp_path / "old.zarr")
    assert not (tmp_path / "refused.npz").exists()


def test_like_takes_a_run_or_an_estimator(estimator, generator, storms, serwed, tmp_path):
    np.save("wide.npy", np.pad(storms.images[:8].repeat(2, 1).repeat(2, 2), [(0, 0), (4, 4), (4, 4), (0, 0)]))
    for model in (generator.run, estimator):
        options = "--like", model.path, "--pixel-km", storms.metadata.pixel_km / 2, "--force"
        serwed("prepare", "wide.npy", "--out", "new.npz", *options)
        np.testing.assert_allclose(serwed_jax.load_dataset("new.npz").images, storms.images[:8], atol=1e-3)
    assert (
        "--like determines --size"
        in serwed("prepare", "wide.npy", "--out", "a.npz", "--size", 8, *options, status=2).err
    )


def test_prepare_states_its_reading_and_info_draws_it(serwed, tmp_path):
    np.save("a.npy", FRAMES)
    pd.DataFrame({"sid": list("aa$$"), "Vmax (m/s)": [20, 30, 40, 60]}).to_csv("t.csv", index=False)
    output = serwed("prepare", "a.npy", "--table", "t.csv", "--pixel-km", 4, "--out", "a.zarr").out
    for line in ("wind: 'Vmax (m/s)' in t.csv, in m/s", "joined to the frames by position", "128 km across"):
        assert line in output
    serwed("info", "a.zarr", "--plot", "sheet.png")
    with Image.open("sheet.png") as sheet:
        assert len(sheet.getcolors(1 << 24)) > 100
    assert "--force" in serwed("info", "a.zarr", "--plot", "sheet.png", status=2).err


@pytest.mark.parametrize("name", ["a.nc", "a.zarr"])
def test_outputs_have_cf_times_units_and_coordinates(storms, tmp_path, name):
    table = storms.table[:2].assign(time=["2020-09-14T06:00:00", None], lat=15.0)
    serwed_jax.save_dataset(dataset := serwed_jax.Dataset(storms.images[:2], table, storms.metadata), tmp_path / name)
    with xr.open_dataset(tmp_path / name) as output:
        np.testing.assert_array_equal(output["images"]["time"], np.array(["2020-09-14T06", "NaT"], "M8[s]"))
        np.testing.assert_allclose(output["y"][[0, -1]], np.array([7.5, -7.5]) * storms.metadata.pixel_km)
        assert [output[key].attrs["units"] for key in ("x", "wind", "lat")] == ["km", "knot", "degrees_north"]
    assert serwed_jax.load_dataset(tmp_path / name).fingerprint() == dataset.fingerprint()
