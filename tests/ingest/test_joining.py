"""How rows are joined to frames, and frames to storms."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import prepare_indexed_frames, write_files
from hypothesis import given, settings
from hypothesis import strategies as st

from serwed_jax import SerwedError

DAYS = pd.Timestamp("2001-12-29") + pd.to_timedelta(range(6), "D")


@settings(max_examples=8)
@given(st.permutations(range(5)), st.sampled_from([0, 1]))
def test_array_rows_follow_their_index_in_any_order(tmp_path_factory, order, first_index):
    table = pd.DataFrame({"id": np.add(order, first_index), "wind": np.add(order, 30)})
    dataset = prepare_indexed_frames(tmp_path_factory.mktemp("order"), table)
    np.testing.assert_array_equal(dataset["wind"], dataset.images[:, 0, 0, 0] + 30)


def test_gridded_rows_follow_their_time_and_unmatched_ones_are_listed(prepare, tmp_path):
    frames = np.random.default_rng(0).random((3, 8, 8), np.float32)
    xr.Dataset({"ir": (("time", "y", "x"), frames)}, {"time": DAYS[:3]}).to_netcdf(tmp_path / "a.nc", engine="scipy")
    pd.DataFrame({"time": DAYS[[2, 5, 0]], "wind": [50, 99, 30]}).to_csv(tmp_path / "t.csv", index=False)
    dataset, result = prepare(tmp_path / "a.nc", table=tmp_path / "t.csv")
    np.testing.assert_array_equal(dataset.images[..., 0], frames[[0, 2]])
    assert list(dataset["wind"]) == [30, 50]
    assert [item for item, _ in result.skipped] == ["2002-01-03 00:00", "a.nc[1]"]


@pytest.mark.parametrize("template", ["{split}/{name}.npy", "{name}_{split}.npy"])
def test_each_split_of_arrays_keeps_its_labels(prepare, tmp_path, template):
    for split, labels in (("train", [3, 1, 2]), ("test", [5, 4])):
        for name, array in (("x", np.reshape(labels, (-1, 1, 1)) * np.eye(8)), ("y", labels)):
            (path := tmp_path / "in" / template.format(split=split, name=name)).parent.mkdir(
                parents=True, exist_ok=True
            )
            np.save(path, array)
    dataset = prepare(tmp_path / "in")[0]
    assert list(dataset["label"]) == list(dataset.images[:, 0, 0, 0]) == [5, 4, 3, 1, 2]


def test_disputed_columns_are_missing_and_their_frames_kept(prepare, tmp_path):
    np.savez(tmp_path / "a.npz", images=np.random.default_rng(0).random((2, 8, 8)), id=["a", "b"])
    write_files(tmp_path, {"t.csv": "id,wind,radius\nb,60,34\nb,60,50\na,40,34\n"})
    dataset = prepare(tmp_path / "a.npz", table=tmp_path / "t.csv")[0]
    np.testing.assert_array_equal(dataset.table[["wind", "radius"]], [[40, 34], [60, np.nan]])


@pytest.mark.parametrize(
    ("columns", "expected_groups"),
    [
        ({"time": DAYS[:2].append(DAYS[:2] + pd.Timedelta(days=400))}, "aabb"),
        ({"time": DAYS[[0, 1, 0, 1]], "basin": list("EEWW")}, "aabb"),
        ({"time": DAYS[:4], "storm": "UNNAMED", "atcf_id": ["AL01", "AL01", "EP07", "EP07"]}, "aabb"),
        ({"season": [2001, 2007, 2001, 2007]}, "abab"),
        ({"time": DAYS[:4], "basin": list("EEWW")}, "aaaa"),  # one storm that crosses into another basin
        ({"time": DAYS[1:5], "season": DAYS[1:5].year}, "aaaa"),  # or into another year
    ],
)
def test_reused_id_is_split_only_between_different_storms(tmp_path, columns, expected_groups):
    dataset = prepare_indexed_frames(tmp_path, pd.DataFrame({"storm": "Alpha", "wind": [30, 35, 90, 95]} | columns))
    assert list(pd.factorize(dataset.table["storm"])[0]) == list(pd.factorize(pd.Series(list(expected_groups)))[0])


def test_frames_without_a_latitude_have_their_storm_hemisphere(tmp_path):
    table = pd.DataFrame({"storm": list("aabb"), "lat": [14, -99, -15, np.nan]})
    assert list(prepare_indexed_frames(tmp_path, table)["mirrored"]) == [0, 0, 1, 1]


def test_dates_without_hours_give_no_wind_change(tmp_path):
    table = pd.DataFrame({"storm": "a", "wind": [35, 50, 65, 100], "date": DAYS[[0, 0, 1, 1]]})
    assert "wind_change" not in prepare_indexed_frames(tmp_path, table).table


def test_table_without_a_key_needs_one_row_per_frame(prepare, tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((5, 8, 8)))
    write_files(tmp_path, {"t.csv": "id,wind\n1,30\n2,40\n"})  # it could count from 0 or from 1
    with pytest.raises(SerwedError, match="2 rows for 5 frames"):
        prepare(tmp_path / "a.npy", table=tmp_path / "t.csv")


def test_shuffled_numbered_names_are_ambiguous(tmp_path):
    with pytest.raises(SerwedError, match="not in order, as in f2, f0, f1"):
        prepare_indexed_frames(tmp_path, pd.DataFrame({"id": ["f2", "f0", "f1"], "wind": 40}))


def test_southern_basin_is_mirrored_without_latitudes(tmp_path):
    assert list(prepare_indexed_frames(tmp_path, pd.DataFrame({"basin": ["NA", "SI", "SP"]}))["mirrored"]) == [0, 1, 1]


def test_named_arrays_in_different_directories_are_channels(prepare, tmp_path):
    for name in ("ir", "rain"):
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / f"{name}.npy", np.random.default_rng(len(name)).random((3, 8, 8)))
    assert prepare(tmp_path / "ir", tmp_path / "rain", variables=["ir", "rain"])[1].shape == (3, 8, 8, 2)
