"""Read image files, labelled by tables, by JSON sidecar files, or by their subdirectories."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from serwed_jax.data.columns import normalise_table
from serwed_jax.data.metadata import Metadata
from serwed_jax.errors import SerwedError, format_list
from serwed_jax.formats.pictures import PICTURE_SUFFIXES, decode_picture, has_synthetic_marker
from serwed_jax.ingest.files import TABLE_SUFFIXES, FileEntry, iterate_contents, list_entries
from serwed_jax.ingest.readers import nasa
from serwed_jax.ingest.source import BIT_DEPTH_LIMITS, FrameKind, FrameLoaders, ReaderOptions, Source, SourceProfile
from serwed_jax.ingest.tables.matching import compute_shortest_ids, match_rows, strip_suffix
from serwed_jax.ingest.tables.reader import read_table, read_user_table

_SPLIT_DIRECTORIES = {"train", "training", "test", "testing", "val", "valid", "validation"}


def is_image_entry(entry: FileEntry) -> bool:
    return entry.suffix in PICTURE_SUFFIXES


def is_table_entry(entry: FileEntry) -> bool:
    if entry.suffix == ".json":
        return nasa.parse_frame_id(entry.name) is not None
    return entry.suffix in TABLE_SUFFIXES and not entry.name.endswith(nasa.PLACEHOLDER_TABLE)


def read_images(entries: Sequence[FileEntry], table_entries: Sequence[FileEntry], options: ReaderOptions) -> Source:
    paths = [nasa.parse_frame_id(entry.name) or strip_suffix(entry.name) for entry in entries]
    tables = _read_tables(table_entries, options)
    table = pd.DataFrame(index=range(len(paths)))
    if any(nasa.parse_frame_id(entry.name) for entry in entries[:1]):
        tables = [rows.assign(id=nasa.shorten_mlhub_ids(rows["id"])) for rows in tables]
    if tables:
        table = match_rows(tables, paths, [entry.name for entry in entries], options)
        if not len(table):
            raise SerwedError(f"Every image was skipped: {options.skipped[-1][1]}. Correct the table.")
    matched_entries = [entries[index] for index in table.index]
    table = table.reset_index(drop=True).assign(id=compute_shortest_ids([paths[index] for index in table.index]))
    if not {"wind", "label"} & set(table):
        table = _add_directory_labels(table, matched_entries, options)

    synthetic_rows = set()

    def decode_frame(row: int, read_bytes: Callable[[], bytes]) -> np.ndarray:
        if has_synthetic_marker(content := read_bytes()):
            synthetic_rows.add(row)
        return decode_picture(content)

    def iterate_frames() -> FrameLoaders:
        return ((row, partial(decode_frame, row, read_bytes)) for row, read_bytes in iterate_contents(matched_entries))

    frame_names = [entry.name for entry in matched_entries]
    return Source(table, frame_names, iterate_frames, partial(_get_profile, table), synthetic_rows=synthetic_rows)


def read_label_tables(path: Path) -> pd.DataFrame | None:
    """Join the tables at `path` by id without reading any images. Return None if there are no tables."""
    options = ReaderOptions()
    entries = [entry for entry in list_entries([path]) if is_table_entry(entry)]
    if not (tables := _read_tables(entries, options)):
        return None
    ids = list(dict.fromkeys(strip_suffix(row_id) for table in tables for row_id in table["id"].dropna()))
    return normalise_table(match_rows(tables, ids, ids, options))


def _read_tables(entries: Sequence[FileEntry], options: ReaderOptions) -> list[pd.DataFrame]:
    """Return the tables that have an id column. `options.table` overrides `entries`."""
    if (table := read_user_table(options)) is not None:
        tables_by_name = {str(options.table): table}
        unused_entries = (entry for entry in entries if not Path(entry.path).samefile(str(options.table)))
        options.skipped.extend((entry.name, "`table` is used instead") for entry in unused_entries)
    else:
        tables_by_name = {entry.name: read_table(entry, options) for entry in entries if entry.suffix != ".json"}
        sidecars = nasa.read_sidecars([entry for entry in entries if entry.suffix == ".json"], options)
        tables_by_name |= dict(zip(["the JSON files"], sidecars, strict=False))
    usable_tables = [table for table in tables_by_name.values() if "id" in table]
    for name, table in tables_by_name.items():
        if "id" not in table:
            if not usable_tables or "wind" in table:
                raise SerwedError(
                    f"{name} has no column that names the images, only {format_list(table.columns)}. "
                    "Select one with `columns={'id': NAME}`."
                )
            options.skipped.append((name, "table without an id column"))
    return usable_tables


def _add_directory_labels(table: pd.DataFrame, entries: Sequence[FileEntry], options: ReaderOptions) -> pd.DataFrame:
    """Label each image by its parent directory, unless the directories denote storms, frames or data splits."""
    directories = pd.Series([["", *entry.name.split("/")][-2] for entry in entries], dtype="str")
    is_per_storm = "storm" in table and directories.equals(table["storm"])
    is_per_frame = any(nasa.parse_frame_id(entry.name) for entry in entries[:1])
    if directories.nunique() < 2 or is_per_storm or is_per_frame or set(directories.str.lower()) <= _SPLIT_DIRECTORIES:
        return table
    options.add_note("Subdirectory names are used as class labels.")
    return table.assign(
        label=directories.astype(int) if directories.str.fullmatch(r"0|[1-9][0-9]{0,8}").all() else directories
    )


def _get_profile(table: pd.DataFrame, kind: FrameKind) -> SourceProfile:
    if nasa.is_nasa_frame(kind, table):
        has_nasa_labels = {"ocean", "relative_time", "wind"} <= set(table)
        metadata = nasa.PROFILE.metadata.model_copy(update={"wind_minutes": 1 if has_nasa_labels else None})
        return nasa.PROFILE._replace(metadata=metadata, orientation="north up, as published")
    return SourceProfile(Metadata.create_generic(kind.channel_count, limits=BIT_DEPTH_LIMITS.get(kind.bit_depth)))
