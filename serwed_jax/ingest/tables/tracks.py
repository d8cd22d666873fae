"""Interpolate the storms of a best track at the times of a grid."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from serwed_jax.errors import SerwedError, format_list
from serwed_jax.ingest.identities import merge_storms
from serwed_jax.ingest.reused_ids import split_reused_ids
from serwed_jax.ingest.source import ReaderOptions
from serwed_jax.ingest.tables.track_formats import read_track_file

_MAX_GAP = np.timedelta64(24, "h")  # between two fixes that are interpolated
_REQUIRED_COLUMNS = ["storm", "time", "lat", "lon"]
_INTERPOLATED_COLUMNS = ("lat", "lon", "wind", "pressure", "usa_pres")
_HELD_COLUMNS = ("storm_name", "nature")  # those of the preceding fix


@dataclass(frozen=True)
class Track:
    fixes: pd.DataFrame  # one row per storm and time, sorted by both
    spans: pd.DataFrame  # by storm: its `start` and `end` times, and its `first_row` and `row_count` in `fixes`
    wind_minutes: int | None

    def describe_period(self) -> str:
        return f"{self.spans['start'].min():%Y-%m-%d %H:%M} to {self.spans['end'].max():%Y-%m-%d %H:%M}"

    def interpolate_fixes(self, times: pd.Series) -> pd.DataFrame:
        """Return a row per storm and element of `times` that it has a position at. `frame` is that element's index."""
        tables = [pd.DataFrame({"frame": np.zeros(0, int)})]
        for span in self.spans[(self.spans["start"] <= times.max()) & (self.spans["end"] >= times.min())].itertuples():
            fixes = self.fixes.iloc[span.first_row : span.first_row + span.row_count]
            frames = np.flatnonzero(times.between(span.start, span.end))
            fix_times, frame_times = fixes["time"].to_numpy("M8[s]"), times.to_numpy("M8[s]")[frames]
            table = fixes.filter(_HELD_COLUMNS).iloc[np.searchsorted(fix_times, frame_times, "right") - 1]
            table = table.assign(frame=frames, storm=span.Index, time=frame_times)
            for name, values in fixes.filter(_INTERPOLATED_COLUMNS).select_dtypes("number").items():
                table[name] = _interpolate_values(frame_times, fix_times, values.to_numpy(), is_angle=name == "lon")
            tables.append(
                table.assign(id=f"{span.Index}_" + table["time"].dt.strftime("%Y%m%d%H%M")).dropna(subset="lat")
            )
        return pd.concat(tables[1:] or tables, ignore_index=True).sort_values("frame", kind="stable", ignore_index=True)


def read_track(path: Path, options: ReaderOptions) -> Track:
    """Read one file, or every file of a directory, such as one of b-decks."""
    paths = sorted(file for file in path.glob("[!.]*") if file.is_file()) if path.is_dir() else [path]
    if not paths or not paths[0].is_file():
        raise SerwedError(f"The track {path} does not exist or is empty. Check the path.")
    tables, periods = zip(*(read_track_file(file, options) for file in paths), strict=True)
    for file, table in zip(paths, tables, strict=True):
        if absent := [
            name
            for name in _REQUIRED_COLUMNS
            if name not in table or (name == "time" and table[name].dtype.kind != "M")
        ]:
            raise SerwedError(
                f"The track {file} has no {absent[0]!r}, only {format_list(table.columns)}. "
                f"Select the column with `columns={{{absent[0]!r}: NAME}}`."
            )
    if len(set(periods)) > 1:
        raise SerwedError(f"The tracks in {path} may differ in their winds' averaging period. Use those of one agency.")
    table = pd.concat(tables, ignore_index=True)
    if incomplete_count := int(table[_REQUIRED_COLUMNS].isna().any(axis=1).sum()):
        options.skipped.append((f"{incomplete_count} rows", "track row without a storm, a time or a position"))
    if (table := table.dropna(subset=_REQUIRED_COLUMNS, ignore_index=True)).empty:
        raise SerwedError(f"The track {path} has no row with a storm, a time and a position.")
    if "sid" not in map(str.lower, options.seen_columns):  # serial ids are unique
        table = split_reused_ids(merge_storms(table, options), options)
    fixes = table.drop_duplicates([*_REQUIRED_COLUMNS, *table.filter(["wind"])]).sort_values(
        ["storm", "time"], ignore_index=True
    )
    for storm, time in fixes.loc[fixes.duplicated(["storm", "time"]), ["storm", "time"]].head(1).to_numpy():
        raise SerwedError(f"The track {path} has two different positions or winds for {storm} at {time}. Keep one.")
    spans = (
        fixes.reset_index(names="row")
        .groupby("storm")
        .agg(start=("time", "min"), end=("time", "max"), first_row=("row", "min"), row_count=("row", "size"))
    )
    return Track(fixes, spans, periods[0])


def _interpolate_values(times: np.ndarray, fix_times: np.ndarray, values: np.ndarray, is_angle: bool) -> np.ndarray:
    """Interpolate between the reported `values`. A time outside them, or within a long gap, gets NaN."""
    fix_times, values = fix_times[np.isfinite(values)], values[np.isfinite(values)]
    if not len(values):
        return np.full(len(times), np.nan)
    previous, following = np.searchsorted(fix_times, times, "right") - 1, np.searchsorted(fix_times, times)
    gaps = fix_times.take(following, mode="clip") - fix_times.take(previous, mode="clip")
    values = np.unwrap(values, period=360) if is_angle else values
    interpolated = np.interp(times.astype(float), fix_times.astype(float), values, left=np.nan, right=np.nan)
    interpolated = (interpolated + 180) % 360 - 180 if is_angle else interpolated
    return np.where(gaps <= _MAX_GAP, interpolated.round(6), np.nan)
