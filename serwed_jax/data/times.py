"""Frame timestamps, and the wind change and clips derived from them."""

import numpy as np
import pandas as pd

from serwed_jax.errors import SerwedError

CHANGE_HOURS = 24
RAPID_GAIN_KNOTS = 30
CHANGE_COLUMNS = ("wind_change", "rapid_intensification")
TIME_FORMAT = "%Y-%m-%dT%H:%M:%S"
CALENDAR_SECONDS = "calendar_seconds"  # a reader's column of absolute times in a model's calendar, such as 360-day
MAX_CLIP_FRAMES = 32
_TIME_COLUMNS = ("time", "iso_time", "datetime", "date_time", "timestamp")
_YEAR_FIRST_PATTERN = r"\d{4}[-/]\d\d?[-/]\d"  # in other formats, the order of day and month is ambiguous
_CLIP_TIME_TOLERANCE = 0.1  # as a fraction of the interval between the frames of a clip
SECONDS_PER_HOUR = 3600


def add_relative_time(table: pd.DataFrame) -> pd.DataFrame:
    """Add `relative_time`, the seconds since the storm's first frame, and convert a datetime `time` column to text."""
    if "time" in table and pd.api.types.is_datetime64_any_dtype(table["time"]):
        table = table.assign(time=table["time"].dt.strftime(TIME_FORMAT))
    if CALENDAR_SECONDS in table:
        seconds, table = table[CALENDAR_SECONDS], table.drop(columns=CALENDAR_SECONDS)
        if "storm" in table and "relative_time" not in table:
            return table.assign(relative_time=seconds - seconds.groupby(table["storm"]).transform("min"))
    if "storm" not in table or "relative_time" in table:
        return table
    for _, values in table.filter(_TIME_COLUMNS).items():
        if 0 < (times := parse_timestamps(values)).count() == values.count():
            start_times = times.groupby(table["storm"]).transform("min")
            return table.assign(relative_time=(times - start_times).dt.total_seconds())
    return table


def describe_unreadable_time(table: pd.DataFrame) -> str | None:
    """Return a message about the first unparsable timestamp, or None if there is none or `relative_time` exists."""
    for name, values in table.filter([] if "relative_time" in table else _TIME_COLUMNS).items():
        for value in values[values.notna() & parse_timestamps(values).isna()].head(1):
            return (
                f"Cannot parse {str(value)[:40]!r} in column '{name}'. Write times year first, as in 2020-09-14 06:00."
            )
    return None


def parse_timestamps(values: pd.Series) -> pd.Series:
    text = values.astype("str")
    return pd.to_datetime(text.where(text.str.match(_YEAR_FIRST_PATTERN)), format="ISO8601", utc=True, errors="coerce")


def has_times(table: pd.DataFrame) -> bool:
    return {"storm", "relative_time"} <= set(table) and pd.api.types.is_numeric_dtype(table["relative_time"])


def add_wind_change(table: pd.DataFrame) -> pd.DataFrame:
    """Add `wind_change` (knots over the next 24 h) and `rapid_intensification` (30 kt or more), where absent.

    The later wind is interpolated in time. Both values are missing if the storm's record ends within 24 h.
    """
    if not has_times(table) or "wind" not in table or set(CHANGE_COLUMNS) <= set(table):
        return table
    seconds, winds = (table[name].to_numpy(float) for name in ("relative_time", "wind"))
    change = np.full(len(table), np.nan)
    for rows in table.groupby("storm").indices.values():
        if len(rows := rows[np.isfinite(seconds[rows] + winds[rows])]):
            times, time_indices = np.unique(seconds[rows], return_inverse=True)  # two satellites may share a time
            mean_winds = np.bincount(time_indices, winds[rows]) / np.bincount(time_indices)
            change[rows] = (
                np.interp(seconds[rows] + CHANGE_HOURS * SECONDS_PER_HOUR, times, mean_winds, right=np.nan)
                - winds[rows]
            )
    if np.isnan(change).all():
        return table
    change = change.round(6)  # so that a gain of exactly 30 kt reaches the threshold
    rapid_flags = pd.array(np.where(np.isnan(change), np.nan, change >= RAPID_GAIN_KNOTS), "Int64")
    derived_columns = zip(CHANGE_COLUMNS, (change, rapid_flags), strict=True)
    return table.assign(**{name: values for name, values in derived_columns if name not in table})


def count_rapid_intensification(table: pd.DataFrame) -> dict[str, int | None] | None:
    """Count the frames with a known 24 h wind change, those that intensify rapidly, and the storms of the latter."""
    flag = table.get("rapid_intensification")
    if flag is None or not pd.api.types.is_numeric_dtype(flag):
        return None
    rapid_rows = table[(flag == 1).fillna(False)]
    storm_count = int(rapid_rows["storm"].nunique()) if "storm" in table else None
    return {"known": int(flag.count()), "frames": len(rapid_rows), "storms": storm_count}


def check_clip_request(frame_count: int | None, interval_hours: float | None) -> None:
    """Validate the `frames` and `every` arguments of `prepare`."""
    if (frame_count is None) != (interval_hours is None):
        raise SerwedError("Clips require both `frames` and `every`, for example `frames=4` and `every=8`.")
    if frame_count is not None and frame_count not in range(2, MAX_CLIP_FRAMES + 1):
        raise SerwedError(f"`frames` must be an integer from 2 to {MAX_CLIP_FRAMES}, got {frame_count}.")
    if interval_hours is not None and not 0 < interval_hours < np.inf:
        raise SerwedError(f"`every` must be a finite, positive number of hours, got {interval_hours}.")


def find_clip_rows(table: pd.DataFrame, frame_count: int, interval_hours: float) -> np.ndarray:
    """Return the row indices (clip, frame_count) of all sequences of one storm's frames `interval_hours` apart."""
    if not has_times(table):
        raise SerwedError(
            describe_unreadable_time(table)
            or "Clips require the column 'storm', and either 'relative_time' (seconds) or 'time' (as in "
            "2020-09-14 06:00). Select the time column with `columns={'time': NAME}`."
        )
    frame_times = pd.DataFrame(
        {"storm": table["storm"], "at": table["relative_time"] / SECONDS_PER_HOUR, "row": range(len(table))}
    )
    frame_times = frame_times.dropna().sort_values("at", kind="stable")
    rows_by_step = [frame_times["row"].to_numpy(float)]
    for step in range(1, int(frame_count)):
        target_times = frame_times[["storm", "at"]].assign(at=frame_times["at"] + step * interval_hours)
        matches = pd.merge_asof(
            target_times,
            frame_times,
            on="at",
            by="storm",
            direction="nearest",
            tolerance=_CLIP_TIME_TOLERANCE * interval_hours,
        )
        rows_by_step.append(matches["row"].to_numpy(float))
    rows = np.column_stack(rows_by_step)
    rows = rows[np.isfinite(rows).all(axis=1)].astype(int)
    if not len(rows):
        median_interval = frame_times.groupby("storm")["at"].diff().median()
        cause = (
            "each storm has one frame"
            if np.isnan(median_interval)
            else f"frames are typically {median_interval:.3g} h apart"
        )
        raise SerwedError(
            f"No storm has {frame_count} frames {interval_hours:g} h apart: {cause}. Change `frames` or `every`."
        )
    return rows[rows[:, 0].argsort()]
