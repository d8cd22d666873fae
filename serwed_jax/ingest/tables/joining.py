"""Join the user's table to the frames of arrays, grids or datasets: by a key if there is one, else by position."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from serwed_jax.data.labels import has_wind_class_labels
from serwed_jax.data.times import CHANGE_COLUMNS, parse_timestamps
from serwed_jax.errors import SerwedError, format_list
from serwed_jax.ingest.source import FrameKind, ReaderOptions, Source, SourceProfile
from serwed_jax.ingest.tables.matching import match_rows, strip_suffix
from serwed_jax.ingest.tables.reader import read_user_table
from serwed_jax.splits.storms import compute_storm_keys

_INDEX_COLUMNS = ("id", "index", "idx", "frame_index", "column_frame")


def attach_user_table(source: Source, options: ReaderOptions) -> Source:
    """Add the columns of `options.table`. A frame that has no row under the key is skipped."""
    if (table := read_user_table(options)) is None:
        return source
    if "id" in table and "storm" not in table and _are_storm_ids(table["id"], source.table):
        options.add_note(f"The ids in {options.table} repeat, so they are read as storms.")
        options.interpretation["storm"] = options.interpretation.pop("id")
        table = table.rename(columns={"id": "storm"})
    rows, key = _match_table(table, source, options)
    options.interpretation["table rows"] = f"joined to the frames by {key}"
    source, stale_columns = source.select_rows(rows.index.to_numpy()), []
    if "wind" in table and source.is_prepared:  # columns derived from the winds that are being replaced
        stale_columns = [*CHANGE_COLUMNS, *["label"] * has_wind_class_labels(source.table)]
    if "wind" in table:
        source = replace(source, get_profile=partial(_clear_averaging_period, source.get_profile))
    columns = dict(rows.reset_index(drop=True).items())
    return replace(source, table=source.table.drop(columns=stale_columns, errors="ignore").assign(**columns))


def _clear_averaging_period(get_profile: Callable[[FrameKind], SourceProfile], kind: FrameKind) -> SourceProfile:
    profile = get_profile(kind)
    return profile._replace(metadata=profile.metadata.model_copy(update={"wind_minutes": None}))


def _are_storm_ids(ids: pd.Series, frames: pd.DataFrame) -> bool:
    """TCIR's table has a storm in its column `ID`."""
    names_frames = "id" in frames and ids.dropna().map(strip_suffix).isin(frames["id"].astype("str")).any()
    return not names_frames and 2 * ids.nunique() <= ids.count() and ids.nunique() < len(frames) == len(ids)


def _match_table(table: pd.DataFrame, source: Source, options: ReaderOptions) -> tuple[pd.DataFrame, str]:
    """Return the rows of `table` indexed by their frame, and the name of the key."""
    frames = source.table

    def match_keys(row_keys: pd.Series, frame_keys: pd.Series, key_name: str) -> tuple[pd.DataFrame, str]:
        keyed_table = table.rename(columns={"id": "own id"}).assign(id=row_keys)
        rows = match_rows([keyed_table], list(frame_keys), source.frame_names, options)
        if rows.empty:
            raise SerwedError(f"Every frame was skipped: {options.skipped[-1][1]}. Correct {options.table}.")
        return rows.rename(columns={"own id": "id"}), key_name

    if "id" in table and "id" in frames and frames["id"].is_unique:
        frame_ids = frames["id"].astype("str").map(strip_suffix)
        indices = _parse_frame_indices(table["id"], len(frames))
        if indices is None or table["id"].isin(frame_ids).any():
            row_ids, table = table["id"], table.drop(columns="id")
            return match_keys(row_ids, frame_ids, "id")
    for name, values in table.filter(_INDEX_COLUMNS).items():
        if (indices := _parse_frame_indices(values, len(frames))) is not None:
            return match_keys(
                indices.astype("str"), pd.Series(range(len(frames)), dtype="str"), f"the index in {name!r}"
            )
    if "time" in table and "time" in frames:
        with_storm = "storm" in table and "storm" in frames
        row_keys, frame_keys = (_compute_time_keys(rows, with_storm) for rows in (table, frames))
        if frame_keys.is_unique and frame_keys.notna().all() and row_keys.isin(frame_keys).any():
            return match_keys(row_keys, frame_keys, "storm and time" if with_storm else "time")
    if len(table) != len(frames):
        raise SerwedError(
            f"{options.table} has {len(table)} rows for {len(frames)} frames. "
            "Provide one row per frame in frame order, or a column 'id' with each frame's index from 0."
        )
    if "id" in table and not (table["id"].is_monotonic_increasing or table["id"].hasnans):
        indices = _parse_frame_indices(table["id"].str.extract(r"^\D*(\d+)\D*$")[0], len(frames))
        if indices is not None and not indices.is_monotonic_increasing:
            raise SerwedError(
                f"The ids in {options.table} are numbered, and not in order, as in {format_list(table['id'].head(3))}. "
                "If they give each row's frame, write only the numbers. If the rows are in frame order, remove them."
            )
    return table, "position"


def _parse_frame_indices(values: pd.Series, frame_count: int) -> pd.Series | None:
    """Return `values` as indices from 0, if they count the frames from 0 or from 1."""
    numbers = pd.to_numeric(values, errors="coerce")
    if numbers.is_unique and (numbers % 1 == 0).all():
        for first in (0, 1):
            indices = (numbers - first).astype(int)
            # A subset that includes neither 0 nor `frame_count` could count from either.
            if indices.between(0, frame_count - 1).all() and np.isin(first * frame_count, numbers):
                return indices
    return None


def _compute_time_keys(table: pd.DataFrame, with_storm: bool) -> pd.Series:
    keys = parse_timestamps(table["time"]).dt.round("min").dt.strftime("%Y-%m-%d %H:%M")
    return compute_storm_keys(table).str.replace("/", " ") + " at " + keys if with_storm else keys
