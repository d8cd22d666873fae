"""Split a storm id that several storms share, by gaps in time, season, basin and agency id."""

import numpy as np
import pandas as pd

from serwed_jax.data.times import parse_timestamps
from serwed_jax.errors import format_list
from serwed_jax.ingest.source import ReaderOptions

_KEY_COLUMNS = ("season", "basin", "atcf_id", "usa_atcf_id")
_PLACEHOLDER_PATTERN = r"(?i)un[-_ ]?named|not?[-_ ]?named?|nameless|invest|unknown"
_MAX_GAP = pd.Timedelta(days=45)  # longer than any recorded storm
# One storm may cross into another basin or year, and must then stay one storm, or it could be on both sides of a split.
_MAX_GAP_BETWEEN_KEYS = pd.Timedelta(days=5)
_MAX_KEY_CHANGES = 4  # more are two simultaneous storms


def split_reused_ids(table: pd.DataFrame, options: ReaderOptions) -> pd.DataFrame:
    """Return `table` with a suffix on each part of an id that names several storms."""
    key_columns = list(table.columns.intersection(_KEY_COLUMNS))
    if "storm" not in table or not (key_columns or "time" in table):
        return table
    times = parse_timestamps(table.reindex(columns=["time"])["time"]).dt.tz_localize(None)
    rows = table[["storm", *key_columns]].assign(time=times, at=table.get("relative_time", times))
    is_candidate = rows.groupby("storm")[key_columns].transform("nunique").gt(1).any(axis=1) if key_columns else False
    spans = times.groupby(rows["storm"])
    is_candidate |= spans.transform("max") - spans.transform("min") > _MAX_GAP_BETWEEN_KEYS
    storms, new_ids = table["storm"].astype("str"), []
    for storm, storm_rows in rows[is_candidate].sort_values("time", kind="stable").groupby("storm"):
        if (suffixes := _compute_suffixes(str(storm), storm_rows, key_columns)).nunique() > 1:
            storms[suffixes.index] = f"{storm}-" + suffixes
            new_ids += list(storms[suffixes.index].unique())
    if not new_ids:
        return table
    options.add_note(f"Ids that several storms share were split by time, season or basin: {format_list(new_ids, 40)}.")
    return table.assign(storm=storms)


def _compute_suffixes(storm: str, rows: pd.DataFrame, key_columns: list[str]) -> pd.Series:
    """Return a text per row of one id's `rows`, which are sorted by time. Equal texts are one storm."""
    keys = rows[key_columns].ffill().bfill().convert_dtypes().astype("str").fillna("")
    keys = keys.loc[:, keys.nunique() > 1]
    is_placeholder = bool(pd.Series([storm]).str.fullmatch(_PLACEHOLDER_PATTERN).all())
    labels, has_times = _join_columns(keys), rows["time"].notna().all()
    gaps, key_changes = rows["time"].diff(), labels.ne(labels.shift()) & labels.shift().notna()
    is_simultaneous = (labels.groupby(rows["at"]).nunique() > 1).any() or (
        has_times and key_changes.sum() > _MAX_KEY_CHANGES
    )
    if not has_times:
        return labels if is_placeholder or is_simultaneous else _join_columns(keys.filter(["season"]))
    if not (is_placeholder or is_simultaneous):
        starts = (gaps > _MAX_GAP) | (key_changes & (gaps > _MAX_GAP_BETWEEN_KEYS))
        return rows["time"].groupby(starts.cumsum()).transform("first").dt.strftime("%Y%m%d")
    starts = rows["time"].groupby(labels).diff() > (_MAX_GAP_BETWEEN_KEYS if is_placeholder else _MAX_GAP)
    dates = rows["time"].groupby([labels, starts.groupby(labels).cumsum()]).transform("first").dt.strftime("%Y%m%d")
    return (labels + "-" + dates).str.lstrip("-") if starts.any() else labels


def _join_columns(cells: pd.DataFrame) -> pd.Series:
    return pd.Series(["-".join(row) for row in np.asarray(cells)], cells.index, "str")
