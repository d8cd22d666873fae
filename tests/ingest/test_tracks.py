import numpy as np
import pandas as pd
import pyproj
import pytest
import xarray as xr
from helpers import write_files

from serwed_jax import SerwedError

TIMES = pd.date_range("2018-09-05", periods=4, freq="3h")
TRACKS = {
    "ibtracs.csv": "SID,SEASON,NAME,ISO_TIME,LAT,LON,WMO_WIND,WMO_AGENCY,USA_WIND\n"
    " ,Year, , ,degrees_north,degrees_east,kts, ,kts\n"
    "WP062018,2018,A,2018-09-05 00:00:00,8.0,179.0,70,tokyo,80\n"
    "WP062018,2018,A,2018-09-05 06:00:00,9.0,181.0,99,cphc,90",
    "hurdat2.txt": "WP062018,   A,  2,\n20180905, 0000,  , HU,  8.0N, 179.0E,  80, -999,   0,\n"
    "20180905, 0600, L, HU,  9.0N, 179.0W,  90,  970,   0,\n",
    "bwp062018.dat": "WP, 06, 2018090500,   , BEST,   0,  80N, 1790E,  80,  975, TY,  34, NEQ\n"
    "WP, 06, 2018090500,   , BEST,   0,  80N, 1790E,  80,  975, TY,  50, NEQ\n"
    "WP, 06, 2018090506,   , BEST,   0,  90N, 1790W,  90,  970, TY,  34, NEQ\n",
}
GEOSTATIONARY = {
    "grid_mapping_name": "geostationary",
    "perspective_point_height": 35786023.0,
    "longitude_of_projection_origin": -160.0,
    "latitude_of_projection_origin": 0.0,
    "sweep_angle_axis": "x",
}


def write_position_grid(path, kind="global"):
    """Write fields whose values are their own latitude and longitude, so that a window shows where it was cut."""
    coordinates, attributes = {"lat": np.arange(-30, 30.0), "lon": np.arange(-180, 180.0)}, {}
    latitudes, longitudes = np.meshgrid(*coordinates.values(), indexing="ij")
    dimensions = ("lat", "lon") if kind == "global" else ("y", "x")
    if kind == "geostationary":
        y, x = np.linspace(0.05, 0, 40), np.linspace(-0.09, -0.03, 40)
        metres = np.multiply(np.meshgrid(x, y), GEOSTATIONARY["perspective_point_height"])
        longitudes, latitudes = pyproj.Proj(pyproj.CRS.from_cf(GEOSTATIONARY))(*metres, inverse=True)
        coordinates = {"y": ("y", y, {"units": "rad"}), "x": ("x", x, {"units": "rad"}), "crs": ((), 0, GEOSTATIONARY)}
        attributes = {"grid_mapping": "crs"}
    elif kind == "curvilinear":
        rows, columns = np.indices((40, 40)) / 2 - 10
        latitudes, longitudes = 8 + rows + 0.2 * columns, (columns - 0.2 * rows) % 360 - 180
        coordinates = {"XLAT": (dimensions, latitudes), "XLONG": (dimensions, longitudes)}
    fields = {"north": latitudes, "east": longitudes % 360}
    grid = xr.Dataset({name: (dimensions, values, attributes) for name, values in fields.items()})
    grid.expand_dims(time=TIMES).assign_coords(coordinates).to_netcdf(path, engine="h5netcdf")
    return path


@pytest.mark.parametrize(
    ("track_name", "kind"), list(zip(TRACKS, ["global", "geostationary", "curvilinear"], strict=True))
)
def test_windows_follow_the_interpolated_track_across_the_dateline(prepare, tmp_path, track_name, kind):
    grid, track = write_position_grid(tmp_path / "a.nc", kind), write_files(tmp_path, TRACKS) / track_name
    dataset, result = prepare(grid, track=track, variables=["north", "east"], view_km=444.8, size=4)
    assert dataset.table[["storm", "wind", "lat", "lon"]].to_numpy().tolist() == [
        ["WP062018", 80, 8, 179],
        ["WP062018", 85, 8.5, -180],
        ["WP062018", 90, 9, -179],
    ]
    assert (dataset.metadata.pixel_km, dataset.metadata.wind_minutes) == (pytest.approx(111.2), 1)
    offsets = np.indices((4, 4)) - 1.5
    for frame, latitude, longitude in zip(dataset.images, (8, 8.5, 9), (179, 180, 181), strict=True):
        latitudes = latitude - offsets[0]
        expected = np.dstack([latitudes, longitude + offsets[1] / np.cos(np.radians(latitudes))])
        np.testing.assert_allclose(frame, expected, atol=0.02)
    assert [item for item, _ in result.skipped] == ["1 times of a.nc"]


def test_simultaneous_storms_get_a_frame_each_and_long_gaps_none(prepare, tmp_path):
    rows = [
        "a,2018-09-05 00:00,10,100",
        "b,2018-09-05 00:00,-10,50",
        "c,2018-09-01 00:00,5,5",
        "c,2018-09-09 00:00,5,5",
    ]
    track = write_files(tmp_path, {"t.csv": "\n".join(["storm,time,lat,lon", *rows])}) / "t.csv"
    dataset = prepare(write_position_grid(tmp_path / "a.nc"), track=track, variables=["north"])[0]
    assert list(dataset["id"]) == ["a_201809050000", "b_201809050000"]
    assert dataset.images[0, 0].mean() > 12
    assert dataset.images[1, 0].mean() < -12  # mirrored, so that the pole is up


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"track": None}, "not storm-centred.*`track`"),
        ({"columns": {"wind": "WMO_WIND"}}, "mixes means over 1 and 10 minutes"),
        ({"view": 16}, "`view_km`"),
    ],
)
def test_invalid_track_request_states_the_cause(prepare, tmp_path, options, message):
    options = {"track": write_files(tmp_path, TRACKS) / "ibtracs.csv", "variables": ["north"]} | options
    with pytest.raises(SerwedError, match=message):
        prepare(write_position_grid(tmp_path / "a.nc"), **options)
