"""Read and write Zarr 3 datasets: an xarray-compatible group with `images` and one array per column."""

import json
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import zarr
from zarr.codecs import Crc32cCodec

from serwed_jax.data.dataset import Stream, compute_block_length, get_dimension_names, iterate_block_slices
from serwed_jax.data.metadata import Metadata
from serwed_jax.formats.conventions import GLOBAL_ATTRIBUTES, decode_column, describe_images, list_variables
from serwed_jax.runtime.outputs import FileMatcher
from serwed_jax.runtime.records import Fields


def read_header(path: Path) -> Fields:
    return json.loads(_read_group_record(path)["attributes"]["serwed"])


def read_file_matcher(path: Path, header: Fields) -> FileMatcher:
    array_names = header.get("arrays") or _read_group_record(path)["consolidated_metadata"]["metadata"]
    return re.compile(rf"zarr\.json|({'|'.join(map(re.escape, array_names))})/(zarr\.json|c(\.\d+)+)").fullmatch


def _read_group_record(path: Path) -> Fields:
    return json.loads((path / "zarr.json").read_bytes())


def write_stream(stream: Stream, path: Path, header: Fields) -> None:
    variables = list_variables(stream)
    header = header | {"arrays": ["images", *variables]}
    group = zarr.create_group(
        zarr.storage.LocalStore(path), attributes=GLOBAL_ATTRIBUTES | {"serwed": json.dumps(header)}
    )

    def create_array(
        name: str,
        shape: tuple[int, ...],
        rows_per_chunk: int,
        dtype: np.dtype,
        dimensions: tuple[str, ...],
        attributes: Fields,
    ) -> zarr.Array:
        return group.create_array(
            name,
            shape=shape,
            chunks=(rows_per_chunk, *shape[1:]),
            dtype=str if dtype.kind == "U" else dtype,
            dimension_names=dimensions,
            attributes=attributes,
            compressors=Crc32cCodec(),
            chunk_key_encoding={"name": "default", "separator": "."},
            config={"write_empty_chunks": True},  # so that a missing chunk always indicates corruption
        )

    rows_per_chunk = min(len(stream.table), compute_block_length(stream.shape))
    images = create_array(
        "images",
        stream.shape,
        rows_per_chunk,
        np.dtype("float32"),
        get_dimension_names(stream.shape),
        describe_images(stream),
    )
    for rows, block in stream.rechunk_rows(rows_per_chunk).iterate_indexed_blocks():
        images[rows] = block
    for name, (dimension, values, attributes) in variables.items():
        create_array(name, values.shape, len(values), values.dtype, (dimension,), attributes)[:] = values
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # consolidated metadata is not yet in the Zarr 3 specification
        zarr.consolidate_metadata(group.store)


def read_stream(path: Path, header: Fields, metadata: Metadata) -> Stream:
    group = zarr.open_group(zarr.storage.LocalStore(path, read_only=True), mode="r")
    arrays = dict(group.arrays())
    for name, array in arrays.items():
        if array.nchunks_initialized < array.nchunks:
            raise ValueError(f"a chunk of {name} is missing")
    images = arrays["images"]
    columns = {
        name: decode_column(np.asarray(array[:]), array.attrs).tolist()
        for name, array in arrays.items()
        if getattr(array.metadata, "dimension_names", None) == ("frame",)
    }
    blocks = (np.asarray(images[rows]) for rows in iterate_block_slices(images.shape))
    return Stream(pd.DataFrame(columns, index=range(images.shape[0])), metadata, images.shape[1:], blocks)
