"""Read and write `.npz` datasets: `images`, one array per column, and the header in the ZIP comment."""

import json
from collections.abc import Iterator
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd
from numpy.lib import format as npy

from serwed_jax.data.columns import convert_columns_to_arrays
from serwed_jax.data.dataset import Stream, iterate_block_slices
from serwed_jax.data.metadata import Metadata
from serwed_jax.data.provenance import Provenance
from serwed_jax.formats.limits import check_expansion
from serwed_jax.runtime.records import Fields

_COMMENT_PREFIX = b"serwed "
_PROVENANCE_NAME = "_provenance"  # an array, as a ZIP comment is limited to 64 kB; no column name starts with _


def read_header(path: Path) -> Fields | None:
    with ZipFile(path) as archive:
        return (
            json.loads(archive.comment.removeprefix(_COMMENT_PREFIX))
            if archive.comment.startswith(_COMMENT_PREFIX)
            else None
        )


def write_stream(stream: Stream, path: Path, header: Fields) -> None:
    with ZipFile(path, "w") as archive:
        archive.comment = _COMMENT_PREFIX + json.dumps(header | {"provenance": None}).encode()
        with archive.open("images.npy", "w", force_zip64=True) as member:
            npy.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": stream.shape})
            for _, block in stream.iterate_indexed_blocks():
                member.write(block.tobytes())
        arrays = convert_columns_to_arrays(stream.table)
        if provenance := stream.metadata.provenance:
            arrays[_PROVENANCE_NAME] = np.array(provenance.model_dump_json().encode())
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, values, allow_pickle=False)


def read_stream(path: Path, header: Fields, metadata: Metadata) -> Stream:
    with np.load(path, allow_pickle=False) as arrays:
        check_expansion(path, sum(member.file_size for member in arrays.zip.infolist()))
        columns = {name: arrays[name] for name in arrays if name != "images"}
        if (provenance_json := columns.pop(_PROVENANCE_NAME, None)) is not None:
            metadata = metadata.model_copy(
                update={"provenance": Provenance.model_validate_json(provenance_json.item())}
            )
        with arrays.zip.open("images.npy") as member:
            npy.read_magic(member)
            shape, _, _ = npy.read_array_header_1_0(member)
            data_offset = member.tell()

    def iterate_blocks() -> Iterator[np.ndarray]:
        with ZipFile(path) as archive, archive.open("images.npy") as member:
            member.read(data_offset)
            for rows in iterate_block_slices(shape):
                row_count = len(range(shape[0])[rows])
                yield np.frombuffer(member.read(4 * row_count * int(np.prod(shape[1:]))), "<f4").reshape(
                    row_count, *shape[1:]
                )

    return Stream(pd.DataFrame(columns, index=range(shape[0])), metadata, shape[1:], iterate_blocks())
