"""The field's archives, as small imitations of their publishers' layouts."""

import io
import pickle
import zipfile

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import write_archive, write_files

import serwed_jax
from serwed_jax import SerwedError

FRAMES = np.random.default_rng(0).uniform(200, 290, (4, 16, 16)).astype(np.float32)


def encode_hdf5(arrays, attributes=()):
    with h5py.File(content := io.BytesIO(), "w") as file:
        file.update(arrays)
        for name, values in dict(attributes).items():
            file[name].attrs.update(values)
    return content.getvalue()


def make_digital_typhoon_files(basin, band, track_rows):
    files = {
        f"{band}/{basin}/image/202201/202204070{hour}-202201-HMW8-{band}.h5": encode_hdf5({"Data": frame - band})
        for hour, frame in enumerate(FRAMES if basin == "WP" else FRAMES[::-1].swapaxes(1, 2) + 5)
    }
    rows = [f"2022,4,7,{hour},{row}" for hour, row in enumerate(track_rows)]
    return files | {f"{band}/{basin}/metadata/202201.csv": "\n".join(["year,month,day,hour,pressure,wind,intp", *rows])}


def test_digital_typhoon_zip_has_channels_basins_and_unreported_labels(prepare, tmp_path):
    rows = ["-1,0,0", "400,17.5,1", "980,35,0", "975,40,1"]
    files = make_digital_typhoon_files("WP", 1, rows) | make_digital_typhoon_files("AU", 1, ["950,90,0"] * 4)
    with zipfile.ZipFile(tmp_path / "v3.zip", "w") as archive:
        for name, content in (files | dict(reversed(make_digital_typhoon_files("WP", 3, rows).items()))).items():
            archive.writestr(name, content)
    dataset = prepare(tmp_path / "v3.zip", size=16)[0]
    assert list(dataset["storm"]) == ["202201"] * 4 + ["AU202201"] * 4
    np.testing.assert_array_equal(dataset["wind"], [np.nan, np.nan, 35, 40, 90, 90, 90, 90])
    np.testing.assert_array_equal(dataset["pressure"][:3], [np.nan, np.nan, 980])
    two_channels = prepare(tmp_path / "v3.zip", size=16, variables=["1", "3"])[0]
    np.testing.assert_allclose(two_channels.images, np.stack([FRAMES - 1, FRAMES - 3], axis=-1))


def test_hursat_archive_keeps_the_most_direct_view(prepare, tmp_path):
    files = {}
    for frame, (hour, angle) in zip(FRAMES, [(12, 74), (12, 20), (15, 20), (15, 74)], strict=True):
        labels = {"sid": "2005092S11102", "CentLat": 11.0, "WindSpd": 50.0, "VZA": angle}
        grid = xr.Dataset({"IRWIN": (("lat", "lon"), frame, {"units": "K"}), "IRWVP": (("lat", "lon"), frame)} | labels)
        grid = grid.assign_coords(htime=pd.Timestamp(2005, 4, 1, hour))
        files[f"{hour}.{angle}.nc"] = bytes(grid.to_netcdf(engine="h5netcdf"))
    dataset, result = prepare(write_archive(tmp_path / "a.tar.gz", files), size=16)
    np.testing.assert_array_equal(dataset.images[..., 0], FRAMES[1:3])
    assert [item for item, _ in result.skipped] == ["12.74.nc", "15.74.nc"]
    assert prepare(write_files(tmp_path / "in", files), size=16)[0].fingerprint() == dataset.fingerprint()


class FileCreator:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def write_tcir(path, text_block):
    info = {
        "axis0": [b"ID"],
        "block0_items": [b"lat", b"Vmax"],
        "block0_values": [[12, 30], [12, 40], [-12, 90], [-12, 130]],
    }
    arrays = {f"info/{name}": values for name, values in (info | {"block1_items": [b"ID", b"time"]}).items()}
    path.write_bytes(encode_hdf5(arrays | {"matrix": np.stack([FRAMES] * 4, axis=-1)}, {"info": {"nblocks": 2}}))
    with h5py.File(path, "a") as file:
        block = file.create_dataset("info/block1_values", (1,), h5py.vlen_dtype(np.uint8))
        block[0] = np.frombuffer(text_block, np.uint8)
    return path


@pytest.mark.parametrize("protocol", [2, 5])
def test_tcir_is_read_from_its_pickled_table(prepare, tmp_path, protocol):
    text = np.array(
        [[storm, time] for storm in ("200301L", "200302S") for time in ("2003010100", "2003010200")], object
    )
    dataset = prepare(write_tcir(tmp_path / "a.h5", pickle.dumps(text, protocol)), size=16)[0]
    np.testing.assert_array_equal(dataset.images[..., 0], [*FRAMES[:2, ::-1], *FRAMES[2:]])
    assert list(dataset["storm"]) == list(text[:, 0])
    np.testing.assert_array_equal(dataset["wind_change"], [10, np.nan, 40, np.nan])


def test_tcir_pickle_is_never_run_and_an_exported_table_replaces_it(prepare, tmp_path):
    path = write_tcir(tmp_path / "a.h5", pickle.dumps(FileCreator(tmp_path / "marker")))
    with pytest.raises(SerwedError, match="read_hdf"):
        prepare(path)
    write_files(tmp_path, {"t.csv": "ID,time,Vmax\na,2003010100,30\na,2003010103,40\nb,2003010100,50\nb,2003010103,60"})
    assert list(prepare(path, table=tmp_path / "t.csv")[0]["storm"]) == list("aabb")
    assert not (tmp_path / "marker").exists()


def test_tc_primed_has_one_scale_and_lists_files_without_an_image(prepare, tmp_path):
    (tmp_path / "in").mkdir()
    for flag in range(3):
        latitudes, longitudes = 20 + np.indices((16, 16)) * 0.036 * max(flag, 1)
        infrared = {"IRWIN": FRAMES[0], "latitude": latitudes, "longitude": longitudes}
        groups = {
            "infrared": {name: (("ny", "nx"), values) for name, values in infrared.items()}
            | {"infrared_availability_flag": flag},
            "overpass_metadata": {"season": 2018, "basin": "AL", "cyclone_number": 6}
            | {"time": ((), 1536105600 + flag, {"units": "seconds since 1970-01-01"})},
            "overpass_storm_metadata": {"intensity": 110, "storm_latitude": 20.0},
        }
        for name, variables in groups.items():
            xr.Dataset(variables).to_netcdf(
                tmp_path / "in" / f"{flag}.nc", "a" if name != "infrared" else "w", group=name
            )
    dataset, result = prepare(tmp_path / "in", size=16)
    north_up = FRAMES[0, ::-1]
    np.testing.assert_array_equal(dataset.images[..., 0], [north_up, np.kron(north_up[4:12, 4:12], np.ones((2, 2)))])
    assert dataset.table[["storm", "wind", "time"]].iloc[0].tolist() == ["AL062018", 110, "2018-09-05T00:00:01"]
    assert [item for item, _ in result.skipped] == ["in/0.nc"]


def test_winds_of_different_averaging_periods_are_not_joined(prepare, tmp_path):
    dataset = prepare(write_files(tmp_path / "in", make_digital_typhoon_files("WP", 1, ["950,90,0"] * 4)))[0]
    assert dataset.metadata.wind_minutes == 10
    other = serwed_jax.Dataset(
        dataset.images + 1, dataset.table, dataset.metadata.model_copy(update={"wind_minutes": 1})
    )
    for name, part in (("a.npz", dataset), ("b.npz", other)):
        serwed_jax.save_dataset(part, tmp_path / name)
    with pytest.raises(SerwedError, match="means over 1 and 10 minutes"):
        prepare(tmp_path / "a.npz", tmp_path / "b.npz")
