import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import find_largest_file, flip_bit
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import serwed_jax
from serwed_jax import Dataset, SerwedError
from serwed_jax.data.columns import normalise_table
from serwed_jax.data.grid import make_captions

OUTPUT_NAMES = ["a.npz", "a.nc", "a.zarr", "directory"]
EDGE_CASE_STRINGS = ["<b>x</b>", "=1+1", "../x", "nan", "007", "'quoted", "a,b"]
TEXT_STRATEGY = st.sampled_from(EDGE_CASE_STRINGS) | st.text(st.characters(exclude_categories=["Cs", "Cc"]), min_size=1)


@st.composite
def draw_dataset(draw):
    row_count, channel_count = draw(st.integers(1, 3)), draw(st.integers(1, 3))
    images = draw(
        arrays(np.float32, (row_count, 4, 5, channel_count), elements=st.floats(-1e6, 1e6, width=32) | st.just(np.nan))
    )
    column_strategies = {
        "storm": TEXT_STRATEGY,
        "wind": st.floats(1, 200) | st.just(np.nan),
        "basin": TEXT_STRATEGY,
        "synthetic": st.booleans(),
    }
    return Dataset(
        images,
        pd.DataFrame(
            {
                name: draw(st.lists(strategy, min_size=row_count, max_size=row_count))
                for name, strategy in column_strategies.items()
            }
        ),
    )


@pytest.mark.parametrize("name", OUTPUT_NAMES)
@settings(max_examples=15)
@given(dataset=draw_dataset())
def test_dataset_round_trips_in_every_format(tmp_path_factory, name, dataset):
    path = tmp_path_factory.mktemp("round-trip") / name
    serwed_jax.save_dataset(dataset, path)
    loaded = serwed_jax.load_dataset(path)
    np.testing.assert_array_equal(loaded.images, dataset.images)
    pd.testing.assert_frame_equal(loaded.table, dataset.table)
    assert loaded.metadata == dataset.metadata


def test_saved_dataset_opens_in_numpy_and_xarray(storms, tmp_path):
    for name in OUTPUT_NAMES[:3]:
        serwed_jax.save_dataset(storms, tmp_path / name)
    external_datasets = [
        np.load(tmp_path / "a.npz"),
        xr.open_zarr(tmp_path / "a.zarr"),
        xr.open_dataset(tmp_path / "a.nc", engine="h5netcdf"),
    ]
    for external_dataset in external_datasets:
        np.testing.assert_array_equal(external_dataset["images"], storms.images)
        assert list(np.asarray(external_dataset["storm"])) == list(storms["storm"])


def test_image_directory_prevents_path_traversal_and_formula_injection(storms, tmp_path):
    dataset = Dataset(
        storms.images[:7], pd.DataFrame({"id": EDGE_CASE_STRINGS, "storm": EDGE_CASE_STRINGS}), storms.metadata
    )
    serwed_jax.save_dataset(dataset, tmp_path / "directory")
    assert [path.name for path in tmp_path.iterdir()] == ["directory"]
    assert ",=" not in (tmp_path / "directory" / "table.csv").read_text()
    assert list(serwed_jax.load_dataset(tmp_path / "directory")["storm"]) == EDGE_CASE_STRINGS


@pytest.mark.parametrize("name", OUTPUT_NAMES[:3])
def test_load_dataset_detects_flipped_bit(storms, tmp_path, name):
    serwed_jax.save_dataset(storms, tmp_path / name)
    flip_bit(find_largest_file(tmp_path))
    with pytest.raises(SerwedError, match="damaged"):
        serwed_jax.load_dataset(tmp_path / name)


def test_load_dataset_rejects_newer_format_version(storms, tmp_path):
    serwed_jax.save_dataset(storms.select(slice(2)), tmp_path / "directory")
    header_path = tmp_path / "directory" / "serwed.json"
    header_path.write_text(header_path.read_text().replace('"format_version": 2', '"format_version": 99'))
    with pytest.raises(SerwedError, match="format version 99"):
        serwed_jax.load_dataset(tmp_path / "directory")


def test_grid_captions_group_sampled_winds_by_class_and_requested_winds_by_value():
    assert list(make_captions(normalise_table(pd.DataFrame({"wind": [40, 35, 35, 120]})))) == ["<=45 kt"] * 3 + [
        "111-150 kt"
    ]
    assert list(make_captions(normalise_table(pd.DataFrame({"wind": [40, 35]})))) == ["40 kt", "35 kt"]
