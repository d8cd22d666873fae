import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import serwed_jax
from serwed_jax import SerwedError
from serwed_jax.data.scaling import fit_scaler

FRAMES = np.random.default_rng(0).uniform(200, 290, (2, 8, 8)).round(2)
DIMENSIONS = ("time", "lat", "lon")
COORDINATES = {
    "time": pd.date_range("2020-09-14", periods=2),
    "lat": 20 - np.arange(8) / 4,
    "lon": 179 + np.arange(8) / 4,
}


def make_grid(**variables):
    fields = {name: (DIMENSIONS, *values) for name, values in variables.items()}
    return xr.Dataset(fields or {"ir": (DIMENSIONS, FRAMES, {"units": "K"})}, COORDINATES)


def save_grid(grid, path, **encoding):
    path.parent.mkdir(exist_ok=True)
    grid.to_netcdf(path, engine="h5netcdf", encoding=encoding)
    return path


@settings(max_examples=16)
@given(
    st.sampled_from(["degrees", "wrapped", "metres", "2-D"]),
    st.permutations(DIMENSIONS),
    st.sets(st.sampled_from(["lat", "lon"])),
    st.sampled_from([("kt", 1), ("m s-1", 1852 / 3600), ("km/h", 1.852)]),
    st.sampled_from(["classic", "packed", "group", "zarr"]),
)
def test_every_layout_gives_the_same_dataset(tmp_path_factory, coordinates, order, flipped, wind_unit, container):
    grid, directory = make_grid(), tmp_path_factory.mktemp("layout")
    grid = grid.assign(storm=("time", ["a", "a"]), vmax=("time", wind_unit[1] * np.array([45, 80])))
    grid.attrs["vmax_unit"] = wind_unit[0]
    if coordinates == "wrapped":
        grid = grid.assign_coords(lon=(grid["lon"] + 180) % 360 - 180).sortby("lon")
    grid = grid.transpose(*order).isel({name: slice(None, None, -1) for name in flipped})
    if coordinates == "metres":
        metres = {name: (name, 111_200 * grid[name].values, {"units": "meters"}) for name in ("lat", "lon")}
        grid = grid.assign_coords(metres).rename(lat="y", lon="x")
    elif coordinates == "2-D":
        latitudes, longitudes = xr.broadcast(grid["lat"], grid["lon"])
        grid = grid.assign(XLAT=latitudes, XLONG=longitudes).drop_vars(["lat", "lon"]).rename_dims(lat="j", lon="i")
    path = directory / ("a.zarr" if container == "zarr" else "a.nc")
    if container == "zarr":
        grid.assign(storm=grid["storm"].astype(object)).to_zarr(path, consolidated=False)
    elif container == "packed":
        save_grid(grid, path, ir={"dtype": "i2", "scale_factor": 0.01, "add_offset": 200, "_FillValue": -1e4})
    else:
        grid.to_netcdf(path, **{"engine": "scipy"} if container == "classic" else {"group": "Grid"})
    dataset = serwed_jax.load_dataset(serwed_jax.prepare(path, directory / "out.npz").path)
    np.testing.assert_allclose(dataset.images[..., 0], FRAMES, atol=1e-3)
    assert dataset.metadata.pixel_km == pytest.approx(27.8)
    assert dataset.table[["storm", "wind", "label", "relative_time"]].to_numpy().tolist() == [
        ["a", 45, 0, 0],
        ["a", 80, 1, 86400],
    ]


@pytest.mark.parametrize(
    ("attributes", "packed", "expected"),
    [
        ({"_Unsigned": "true", "valid_range": np.int16([0, -6])}, [-10536, -2], [550, np.nan]),
        ({}, [700, -32767], [7, np.nan]),  # netCDF's default fill value
        ({"valid_min": np.int16(0)}, [0, -1], [0, np.nan]),
        ({"valid_range": np.float32([0, 10])}, [1000, 1002], [10, np.nan]),
    ],
)
def test_packed_values_are_masked_by_cf_rules(prepare, tmp_path, attributes, packed, expected):
    values = np.full((8, 8), packed[0], np.int16)
    values[0, 1] = packed[1]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("Grid/field", data=values).attrs.update(attributes | {"scale_factor": 0.01})
    dataset = prepare(tmp_path / "a.h5", variables=["Grid/field"])[0]
    np.testing.assert_allclose(dataset.images[0, 0, :2, 0], expected, atol=1e-4)


def test_levels_are_never_frames(prepare, tmp_path):
    grid = make_grid().rename(time="pressure_level").assign_coords(pressure_level=[850, 500])
    with pytest.raises(SerwedError, match=r"`select=\{'pressure_level'"):
        prepare(save_grid(grid, tmp_path / "a.nc"))


def test_era5_versions_are_combined(prepare, tmp_path):
    grid = make_grid().expand_dims(expver=[1, 5], axis=1)
    grid = grid.where(xr.DataArray(np.eye(2), dims=("time", "expver")))
    np.testing.assert_allclose(prepare(save_grid(grid, tmp_path / "a.nc"))[0].images[..., 0], FRAMES, atol=1e-3)


@pytest.mark.parametrize(("calendar", "start"), [("noleap", "2000-02-28"), ("360_day", "2000-02-30")])
def test_model_calendars_keep_their_intervals(prepare, tmp_path, calendar, start):
    grid = make_grid().assign_coords(time=("time", [0, 1], {"units": f"days since {start}", "calendar": calendar}))
    dataset = prepare(save_grid(grid.assign(storm="a", wind=("time", [40, 75])), tmp_path / "a.nc"))[0]
    assert (dataset["time"][1], dataset["wind_change"][0]) == ("2000-03-01T00:00:00", 35)


def test_dates_have_priority_over_a_lead_time(prepare, tmp_path):
    grid = make_grid().assign_coords(datetime=("time", COORDINATES["time"]), time=[0, 24])
    assert list(prepare(save_grid(grid.assign(storm="a"), tmp_path / "a.nc"))[0]["relative_time"]) == [0, 86400]


def test_mirrored_vorticity_agrees_with_the_mirrored_winds(prepare, tmp_path):
    u, v = np.random.default_rng(0).normal(size=(2, 2, 8, 8))

    def compute_vorticity(u, v):
        return np.gradient(v, axis=2) + np.gradient(u, axis=1)

    grid = make_grid(u=[u], v=[v], zeta=[compute_vorticity(u, v), {"standard_name": "atmosphere_relative_vorticity"}])
    path = save_grid(grid.assign_coords(lat=COORDINATES["lat"] - 40), tmp_path / "a.nc")
    mirrored_u, mirrored_v, vorticity = np.unstack(prepare(path, variables=["u", "v", "zeta"])[0].images, axis=-1)
    np.testing.assert_allclose(mirrored_u, u[:, ::-1], atol=1e-5)
    np.testing.assert_allclose(vorticity, compute_vorticity(mirrored_u, mirrored_v), atol=1e-5)


def test_files_with_one_variable_each_are_merged_by_time(prepare, tmp_path):
    grid = make_grid(u=[FRAMES], v=[-FRAMES])
    for name, row in (("u", 0), ("u", 1), ("v", 1)):
        save_grid(grid[[name]].isel(time=[row]), tmp_path / "in" / f"{name}{row}.nc")
    dataset, result = prepare(tmp_path / "in", variables=["u", "v"])
    np.testing.assert_allclose(dataset.images, np.stack([FRAMES[1:], -FRAMES[1:]], axis=-1), atol=1e-3)
    assert dataset.metadata.vector_pairs == ((0, 1),)
    assert [(item, reason[:19]) for item, reason in result.skipped] == [("in/u0.nc", "it has no field 'v'")]


def test_file_in_another_unit_and_a_blank_frame_are_listed(prepare, tmp_path):
    for name, frames in (("a", FRAMES), ("b", FRAMES - 273.15), ("c", np.stack([FRAMES[0].T, np.full((8, 8), 250)]))):
        save_grid(make_grid(ctt=[frames, {"units": "K"}]), tmp_path / "in" / f"{name}.nc")
    reasons = dict(prepare(tmp_path / "in")[1].skipped)
    assert list(reasons) == ["b.nc[0]", "b.nc[1]", "c.nc[1]"]
    assert "Celsius" in reasons["b.nc[0]"]
    assert "blank" in reasons["c.nc[1]"]


def test_samples_of_rain_are_clipped_at_zero_and_a_constant_channel_to_its_value(prepare, tmp_path):
    rain = np.maximum(FRAMES - 250, 0)
    grid = make_grid(rain=[rain, {"valid_min": 0.0}], snow=[0 * rain])
    grid = xr.concat([grid, grid.isel(time=[0]) * 0], "time")  # a dry frame is valid
    dataset = prepare(save_grid(grid, tmp_path / "a.nc"), variables=["rain", "snow"])[0]
    scaler = fit_scaler([dataset.images], dataset.metadata)
    assert len(dataset) == 3
    assert scaler.clip_images(np.array([[-3, -3], [500, 500]])).tolist() == [[0, 0], [500, 0]]


@pytest.mark.parametrize(
    ("dimension", "attributes", "row_step"), [("y", {}, 1), ("y", {"axis": "Y"}, -1), ("south_north", None, -1)]
)
def test_axis_without_units_is_flipped_only_if_it_is_known_to_run_north(
    prepare, tmp_path, dimension, attributes, row_step
):
    coordinates = {} if attributes is None else {dimension: (dimension, np.arange(8), attributes)}
    grid = xr.Dataset({"ir": (("time", dimension, "x"), FRAMES)}, coordinates)
    np.testing.assert_allclose(prepare(save_grid(grid, tmp_path / "a.nc"))[0].images[..., 0], FRAMES[:, ::row_step])
