import numpy as np
import pytest
import xarray as xr

import serwed_jax


@pytest.mark.parametrize("level", [850, "850", "850.0"])
def test_select_accepts_either_spelling_of_a_float_coordinate(tmp_path, level):
    values = np.random.default_rng(0).normal(size=(3, 2, 8, 8)).astype(np.float32)
    dataset = xr.Dataset({"temperature": (("time", "level", "y", "x"), values)}, {"level": [500.0, 850.0]})
    dataset.to_netcdf(tmp_path / "fields.nc", engine="h5netcdf")
    result = serwed_jax.prepare(tmp_path / "fields.nc", tmp_path / "out.npz", select={"level": level})
    np.testing.assert_allclose(serwed_jax.load_dataset(result.path).images[..., 0], values[:, 1], atol=1e-6)
