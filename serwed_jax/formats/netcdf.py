"""Read and write NetCDF 4 datasets, with the same variables as the Zarr format."""

import io
import json
from collections.abc import Buffer, Iterator
from contextlib import contextmanager
from pathlib import Path

import h5netcdf
import h5py
import numpy as np
import pandas as pd

from serwed_jax.data.dataset import Stream, compute_block_length, get_dimension_names, iterate_block_slices
from serwed_jax.data.metadata import Metadata
from serwed_jax.formats.conventions import GLOBAL_ATTRIBUTES, decode_column, describe_images, list_variables
from serwed_jax.runtime.records import Fields


class _DeferredErrorFile(io.FileIO):
    """A file that reports every write as successful and stores the first error, because HDF5 crashes on a failure."""

    error: OSError | None = None

    def write(self, content: Buffer, /) -> int:
        remaining = memoryview(content).cast("B")
        byte_count = len(remaining)
        with self._defer_error():
            while remaining and not self.error:
                remaining = remaining[super().write(remaining) :]
        return byte_count

    def truncate(self, size: int | None = None, /) -> int:
        with self._defer_error():
            return super().truncate(size)
        return size or 0

    def raise_deferred_error(self) -> None:
        if self.error:
            raise self.error

    @contextmanager
    def _defer_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.error = self.error or error


def read_header(path: Path) -> Fields:
    with h5py.File(path, "r") as file:
        return json.loads(file.attrs["serwed"])


def write_stream(stream: Stream, path: Path, header: Fields) -> None:
    with _DeferredErrorFile(path, "w+") as raw_file:
        try:
            _write_variables(stream, raw_file, header)
        finally:
            raw_file.raise_deferred_error()


def _write_variables(stream: Stream, raw_file: _DeferredErrorFile, header: Fields) -> None:
    with h5netcdf.File(raw_file, "w") as file:
        file.attrs.update(GLOBAL_ATTRIBUTES | {"serwed": json.dumps(header)})
        dimensions = get_dimension_names(stream.shape)
        file.dimensions = dict(zip(dimensions, stream.shape, strict=True))
        rows_per_chunk = min(len(stream.table), compute_block_length(stream.shape))
        images = file.create_variable(
            "images", dimensions, "f4", chunks=(rows_per_chunk, *stream.frame_shape), fletcher32=True
        )
        images.attrs.update(describe_images(stream))
        for rows, block in stream.rechunk_rows(rows_per_chunk).iterate_indexed_blocks():
            images[rows] = block
            raw_file.raise_deferred_error()
        for name, (dimension, values, attributes) in list_variables(stream).items():
            if values.dtype.kind == "U":
                variable = file.create_variable(name, (dimension,), h5py.string_dtype())
                variable[:] = values.astype(object)
            elif values.dtype.kind == "b":  # NetCDF has no booleans; this is xarray's convention
                variable = file.create_variable(name, (dimension,), data=values.astype("i1"))
                variable.attrs["dtype"] = "bool"
            else:
                variable = file.create_variable(name, (dimension,), data=values)
            variable.attrs.update(attributes)


def read_stream(path: Path, header: Fields, metadata: Metadata) -> Stream:
    with h5netcdf.File(path, "r", decode_vlen_strings=True) as file:
        shape = file["images"].shape
        columns = {
            name: decode_column(values[:], values.attrs)
            for name, values in file.variables.items()
            if values.dimensions == ("frame",)
        }

    def iterate_blocks() -> Iterator[np.ndarray]:
        with h5py.File(path, "r") as file:
            yield from (file["images"][rows] for rows in iterate_block_slices(shape))

    return Stream(pd.DataFrame(columns, index=range(shape[0])), metadata, shape[1:], iterate_blocks())
