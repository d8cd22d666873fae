"""Read and write a directory of images with a CSV table: PNG for 8-bit imagery, otherwise float TIFF."""

import json
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from serwed_jax.data.columns import get_synthetic_mask
from serwed_jax.data.dataset import Stream
from serwed_jax.data.metadata import Metadata
from serwed_jax.errors import SerwedError
from serwed_jax.formats.csv_tables import FORMULA_ESCAPE, encode_csv, list_text_columns
from serwed_jax.formats.nasa_layout import TABLE_NAMES, Canvas, make_file_stems, write_nasa_tables
from serwed_jax.formats.pictures import SYNTHETIC_MARKER, decode_picture, make_comment_options
from serwed_jax.runtime.outputs import FileMatcher
from serwed_jax.runtime.records import Fields

_FILE_COLUMN = "image file"  # no dataset column has a space in its name


def read_header(path: Path) -> Fields:
    return json.loads((path / "serwed.json").read_bytes())


def read_file_matcher(path: Path, header: Fields) -> FileMatcher:
    file_names = set(pd.read_csv(path / "table.csv", usecols=[_FILE_COLUMN])[_FILE_COLUMN])
    nasa_tables = TABLE_NAMES if any(name.startswith("train/") for name in file_names) else ()
    return {"serwed.json", "table.csv", *nasa_tables, *file_names}.__contains__


def write_stream(stream: Stream, path: Path, header: Fields, nasa_layout: bool = False) -> None:
    if len(stream.frame_shape) != 3:
        raise SerwedError("Clips cannot be written as an image directory. Use the suffix .npz, .nc or .zarr.")
    channels, table = stream.metadata.channels, stream.table.copy()
    is_8_bit = len(channels) in (1, 3) and all(channel.limits == (0, 255) for channel in channels)
    nasa_layout = nasa_layout and is_8_bit and len(channels) == 1 and "wind" in table
    stems = make_file_stems(table) if nasa_layout else [f"{row:07d}" for row in range(len(table))]
    (path / ("train" if nasa_layout else "images")).mkdir(parents=True)
    is_synthetic = get_synthetic_mask(table)
    canvas = Canvas.fit_frame(stream.frame_shape, stream.metadata.pixel_km) if nasa_layout else None
    file_names = []
    options: dict[str, Any]
    for rows, block in stream.iterate_indexed_blocks():
        for stem, frame, is_synthetic_frame in zip(stems[rows], block, is_synthetic[rows], strict=True):
            if is_8_bit and ((frame > -0.5) & (frame < 255.5)).all():
                pixels = frame.round().astype(np.uint8)
                pixels = canvas.embed_frame(pixels) if canvas else pixels
                image = Image.fromarray(pixels[..., 0] if len(channels) == 1 else pixels)
                suffix, options = ".jpg" if nasa_layout else ".png", {"quality": 100}
            else:
                image, *extra_pages = (Image.fromarray(plane) for plane in np.moveaxis(frame, -1, 0).copy())
                suffix, options = ".tiff", {"save_all": True, "append_images": extra_pages}
            file_names.append(f"{'train' if nasa_layout else 'images'}/{stem}{suffix}")
            marker_options = make_comment_options(suffix, SYNTHETIC_MARKER) if is_synthetic_frame else {}
            image.save(path / file_names[-1], **options, **marker_options)
    text_columns = list_text_columns(table)
    if nasa_layout:
        has_jpeg = np.char.endswith(file_names, ".jpg")
        write_nasa_tables(table[has_jpeg], list(compress(stems, has_jpeg)), path)
    table.insert(0, _FILE_COLUMN, file_names)
    (path / "table.csv").write_bytes(encode_csv(table))
    header = header | {"frame_shape": stream.frame_shape, "text_columns": text_columns, "canvas": canvas}
    (path / "serwed.json").write_text(json.dumps(header, indent=2), encoding="utf-8")


def read_stream(path: Path, header: Fields, metadata: Metadata) -> Stream:
    table = pd.read_csv(
        path / "table.csv",
        dtype=dict.fromkeys(header["text_columns"], "str"),
        keep_default_na=False,
        na_values=[""],
    )
    for name in header["text_columns"]:
        table[name] = table[name].str.removeprefix(FORMULA_ESCAPE)
    image_paths = [
        path / ("train" if name.startswith("train/") else "images") / Path(name).name
        for name in table.pop(_FILE_COLUMN)
    ]
    shape = tuple(header["frame_shape"])

    def read_block(image_path: Path) -> np.ndarray:
        pixels = decode_picture(image_path.read_bytes())
        if header.get("canvas") and image_path.suffix == ".jpg":
            pixels = Canvas(*header["canvas"]).extract_frame(pixels, shape)
        return np.broadcast_to(pixels, (1, *shape))

    return Stream(table, metadata, shape, map(read_block, image_paths))
