import io
import json
import tarfile

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import write_archive, write_files
from PIL import Image

import serwed_jax
from serwed_jax import SerwedError

NASA_TABLE = pd.DataFrame(
    {
        "image_id": ["abc_000", "abc_001", "xyz_000", "xyz_001"],
        "storm_id": ["abc", "abc", "xyz", "xyz"],
        "relative_time": [0, 1800, 0, 1800],
        "ocean": [1, 1, 2, 2],
        "wind_speed": [30, 46, 111, 151],
    }
)


@pytest.fixture(name="jpegs", scope="module")
def make_jpegs():
    """Return JPEG bytes by image id, for simulated frames of the NASA dataset's size."""
    contents = []
    for frame in serwed_jax.simulate(2, 2, 366).images:
        Image.fromarray(frame[..., 0].astype(np.uint8)).save(content := io.BytesIO(), "JPEG")
        contents.append(content.getvalue())
    return dict(zip(NASA_TABLE["image_id"], contents, strict=True))


def make_flat_layout(jpegs):
    tables = {"features.csv": NASA_TABLE.iloc[:, :4], "labels.csv": NASA_TABLE.iloc[::-1, [0, 4]]}
    return {f"train/{name}.jpg": jpeg for name, jpeg in jpegs.items()} | {
        name: rows.to_csv(index=False) for name, rows in tables.items()
    }


def make_sidecar_layout(jpegs, image_template, features_template, label_template):
    files = {}
    for row in NASA_TABLE.astype(str).to_dict("records"):
        template_fields = {"id": row.pop("image_id"), "storm": row["storm_id"]}
        template_fields["split"] = "train" if template_fields["id"].endswith("0") else "test"
        files[label_template.format(**template_fields)] = json.dumps({"wind_speed": row.pop("wind_speed")})
        files |= {
            features_template.format(**template_fields): json.dumps(row),
            image_template.format(**template_fields): jpegs[template_fields["id"]],
        }
    return files


def test_nasa_layouts_give_the_same_dataset(jpegs, prepare, tmp_path):
    expected, result = prepare(write_files(tmp_path / "flat", make_flat_layout(jpegs)))
    assert (expected.images.shape, result.view, result.skipped) == ((4, 32, 32, 1), 128, [])
    assert list(expected["label"]) == [0, 1, 3, 4]
    pixels = np.asarray(Image.open(io.BytesIO(jpegs["abc_000"])))[119:247, 119:247]
    np.testing.assert_allclose(expected.images[0, ..., 0], pixels.reshape(32, 4, 32, 4).mean(axis=(1, 3)), atol=1e-3)

    merged = {f"{name}.jpg": jpeg for name, jpeg in jpegs.items()}
    merged["all.csv"] = NASA_TABLE.assign(image_id=NASA_TABLE["image_id"] + ".jpg").to_csv(index=False, sep=";")
    per_storm = make_sidecar_layout(jpegs, "{storm}/{id}.jpg", "{storm}/{id}_features.json", "{storm}/{id}_label.json")
    source_directory = "c_{split}_source/c_{split}_source_{id}/"
    mlhub = make_sidecar_layout(
        jpegs,
        source_directory + "image.jpg",
        source_directory + "features.json",
        "c_{split}_labels/c_{split}_labels_{id}/labels.json",
    )
    archives = [
        write_archive(
            tmp_path / f"{prefix}.tar.gz", {name: content for name, content in mlhub.items() if name.startswith(prefix)}
        )
        for prefix in ("c_train_source", "c_train_labels", "c_test_source", "c_test_labels")
    ]
    layouts = [[write_files(tmp_path / str(index), files)] for index, files in enumerate((merged, per_storm, mlhub))]
    path_table = NASA_TABLE.rename(columns={"image_id": "path"}).assign(path="c_source_" + NASA_TABLE["image_id"])
    by_path = {f"c_source_{name}/image.jpg": jpeg for name, jpeg in jpegs.items()} | {
        "t.csv": path_table.to_csv(index=False)
    }
    layouts.append([write_files(tmp_path / "by_path", by_path)])
    for sources in (*layouts, archives, [write_archive(tmp_path / "flat.tgz", make_flat_layout(jpegs))]):
        assert prepare(*sources)[0].fingerprint() == expected.fingerprint(), sources


def test_larger_colour_frame_is_resized_before_cropping(jpegs, prepare, tmp_path):
    directory = write_files(tmp_path / "flat", make_flat_layout(jpegs))
    expected = prepare(directory)[0].images[3]
    path = directory / "train" / "xyz_001.jpg"
    Image.open(path).resize((1093, 1093)).convert("RGB").save(path, quality=95)
    np.testing.assert_allclose(prepare(directory)[0].images[3], expected, atol=2)


def test_skipped_items_are_listed_with_reasons(jpegs, prepare, tmp_path):
    files = make_flat_layout(jpegs) | {
        "train/abc_001.jpg": jpegs["abc_001"][:900],
        "train/no_row.jpg": jpegs["abc_000"],
    }
    files["labels.csv"] += "no_image,50\nxyz_000,60\n"
    dataset, result = prepare(write_files(tmp_path / "flat", files))
    assert list(dataset["id"]) == ["abc_000", "xyz_001"]
    assert {item.split("/")[-1]: reason.split(":")[0] for item, reason in result.skipped} == {
        "abc_001.jpg": "broken image",
        "no_row.jpg": "image without a table row",
        "no_image": "table row without an image",
        "xyz_000.jpg": "duplicate id with conflicting 'wind' values",
    }


def test_archives_are_not_extracted_and_truncation_is_rejected(jpegs, prepare, tmp_path):
    (tmp_path / "in").mkdir()
    archive = write_archive(tmp_path / "in" / "a.tar.gz", {f"../{name}.jpg": jpeg for name, jpeg in jpegs.items()})
    assert len(prepare(archive)[0]) == 4
    assert not list(tmp_path.rglob("*.jpg"))
    archive.write_bytes(archive.read_bytes()[:-2000])
    with pytest.raises(SerwedError, match="truncated"):
        prepare(archive)


@pytest.mark.parametrize(
    ("dtype", "suffix"), [("uint8", "png"), ("uint16", "png"), ("uint16", "tiff"), ("float32", "tiff")]
)
def test_subdirectories_become_labels_and_precision_is_preserved(prepare, tmp_path, dtype, suffix):
    frames = (np.random.default_rng(0).random((2, 8, 8)) * (255 if dtype == "uint8" else 60000)).astype(dtype)
    for name, frame in zip(("calm", "severe"), frames, strict=True):
        (tmp_path / "in" / name).mkdir(parents=True)
        Image.fromarray(frame).save(tmp_path / "in" / name / f"one.{suffix}")
    dataset, result = prepare(tmp_path / "in")
    np.testing.assert_array_equal(dataset.images[..., 0], frames)
    assert list(dataset["label"]) == ["calm", "severe"]
    assert any("may leak" in note and "'storm' column" in note for note in result.notes)


@pytest.mark.parametrize("channel_count", [1, 3])
def test_paper_arrays_are_read_with_their_label_files(prepare, tmp_path, channel_count):
    images = np.random.default_rng(0).normal(size=(6, 16, 16, 1))
    np.save(tmp_path / "wind_1D16X16.npy", images.repeat(channel_count, axis=-1))
    np.save(tmp_path / "wind_label_1D16X16.npy", np.eye(5)[[0, 1, 2, 3, 4, 0]])
    np.save(tmp_path / "wind_context_1D16X16.npy", np.arange(4, 10))
    dataset = prepare(tmp_path / "wind_1D16X16.npy")[0]
    np.testing.assert_array_equal(dataset.images, images.astype(np.float32))
    assert dataset.table.to_dict("list") == {"label": [0, 1, 2, 3, 4, 0], "context": [4, 5, 6, 7, 8, 9]}


def test_channel_axis_is_inferred_unless_ambiguous(prepare, tmp_path):
    images = np.random.default_rng(0).random((5, 8, 8, 2), np.float32)
    np.savez(tmp_path / "first.npz", x=np.moveaxis(images, -1, 1), y=np.arange(5))
    dataset = prepare(tmp_path / "first.npz")[0]
    np.testing.assert_array_equal(dataset.images, images)
    assert list(dataset["label"]) == [0, 1, 2, 3, 4]
    np.save(tmp_path / "cube.npy", np.zeros((5, 8, 8, 8)))
    with pytest.raises(SerwedError, match="`channel_axis`"):
        prepare(tmp_path / "cube.npy")


@pytest.mark.parametrize("name", ["a.npy", "a.npz"])
def test_pickles_are_rejected(prepare, tmp_path, name):
    (np.save if name == "a.npy" else np.savez)(tmp_path / name, np.array([{}, {}]))
    with pytest.raises(SerwedError, match="pickled objects"):
        prepare(tmp_path / name)


@pytest.mark.parametrize("name", ["a.nc", "a.zarr"])
@pytest.mark.filterwarnings("ignore:Consolidated")
def test_gridded_files_are_flipped_north_up_mirrored_and_masked(prepare, tmp_path, name):
    northward_ramp = np.broadcast_to(np.arange(8.0)[:, None], (2, 8, 8)).copy()  # row 0 is the file's southern edge
    temperatures = 200 + northward_ramp
    temperatures[0, 0, 0] = np.nan
    dimensions = ("time", "y", "x")
    gridded = xr.Dataset(
        {
            "ir": (dimensions, temperatures, {"units": "K", "long_name": "brightness temperature"}),
            "u": (dimensions, northward_ramp),
            "v": (dimensions, northward_ramp),
            "vmax": ("time", [51.4444, 0], {"units": "m s-1"}),
            "latitude": ("time", [15.0, -15.0]),
            "shear": ("time", [3.5, np.nan]),
        },
        coords={axis: (axis, np.arange(8.0) * 10, {"units": "km"}) for axis in "yx"},
    )
    save = (
        gridded.to_zarr
        if name == "a.zarr"
        else lambda path, **options: gridded.to_netcdf(path, engine="h5netcdf", **options)
    )
    save(tmp_path / name, encoding={"ir": {"dtype": "int16", "scale_factor": 0.01, "_FillValue": -20100}})
    with pytest.raises(SerwedError, match="`variables`"):
        prepare(tmp_path / name)
    dataset = prepare(tmp_path / name, variables=["ir", "u", "v"])[0]
    assert (dataset.metadata.vector_pairs, dataset.metadata.pixel_km) == (((1, 2),), 10)
    assert (dataset.metadata.channels[0].units, dataset.metadata.channels[0].bright_is_cold) == ("K", False)
    np.testing.assert_allclose(dataset.images[0, [0, -1], 0], [[207, 7, 7], [np.nan, 0, 0]], atol=1e-3)
    np.testing.assert_allclose(dataset.images[1, -1, 0], [207, 7, -7], atol=1e-3)
    np.testing.assert_allclose(dataset.table[["wind", "shear"]], [[100, 3.5], [np.nan, np.nan]], atol=1e-3)


def test_oversized_input_is_rejected_from_its_header(prepare, tmp_path):
    Image.new("1", (9000, 9000)).save(tmp_path / "huge.png")
    with pytest.raises(SerwedError, match="over the limit of 32,000,000 pixels"):
        prepare(tmp_path / "huge.png")
    member = tarfile.TarInfo("a.jpg")
    member.size = 5 << 30
    (tmp_path / "oversized.tar").write_bytes(member.tobuf() + bytes(2048))
    with pytest.raises(SerwedError, match="over the limit of 100 times"):
        prepare(tmp_path / "oversized.tar")


def test_character_arrays_are_read_as_storm_ids(tmp_path):
    characters = np.array([list("abc"), list("xyz")], "S1")
    frames = np.random.default_rng(0).normal(size=(2, 8, 8))
    gridded = xr.Dataset({"ir": (("time", "y", "x"), frames), "sid": (("time", "character"), characters)})
    gridded.to_netcdf(tmp_path / "frames.nc", engine="h5netcdf")
    serwed_jax.prepare(tmp_path / "frames.nc", tmp_path / "data.npz")
    assert list(serwed_jax.load_dataset(tmp_path / "data.npz")["storm"]) == ["abc", "xyz"]
