"""Summarises each storm's earlier single-frame predictions. No function here reads a later frame."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from serwed_jax.data.times import SECONDS_PER_HOUR, add_relative_time, has_times
from serwed_jax.splits.storms import compute_storm_keys

# Each is an hour past a multiple of 6, so that jitter in the times of 6-hourly frames changes no window.
# A saved calibration depends on them.
WINDOW_HOURS = (7, 13, 25, 49)
DEPTH_COUNT = 1 + len(WINDOW_HOURS)


class History(NamedTuple):
    """A frame's depth is the number of windows up to the longest one that adds a frame: 0 without earlier frames."""

    means: np.ndarray  # (frame, DEPTH_COUNT): the frame's own prediction, then the mean over each window
    depths: np.ndarray
    hours: np.ndarray  # the age of the oldest frame in the longest window
    latitudes: np.ndarray  # degrees from the equator, or NaN


def get_frame_hours(table: pd.DataFrame) -> np.ndarray:
    """Return each row's time in hours within its storm, or NaN where its storm or time is unknown."""
    if not has_times(table := add_relative_time(table)):
        return np.full(len(table), np.nan)
    return np.where(table["storm"].notna(), table["relative_time"].to_numpy(float) / SECONDS_PER_HOUR, np.nan)


def summarise_history(predictions: np.ndarray, table: pd.DataFrame, is_usable: np.ndarray) -> History:
    """Average `predictions` over the windows that end at each row's time, within its storm.

    Args:
        is_usable: the rows that have a history and are part of others' histories.
    """
    hours = get_frame_hours(table)
    means = np.repeat(predictions[:, None], DEPTH_COUNT, axis=1)
    history = History(means, np.zeros(len(table), int), np.zeros(len(table)), _get_latitudes(table))
    timed_rows = np.flatnonzero(is_usable & np.isfinite(hours))
    order = np.argsort(hours[timed_rows], kind="stable")
    timed_rows = timed_rows[order]
    for indices in pd.Series(timed_rows).groupby(compute_storm_keys(table).to_numpy()[timed_rows]).indices.values():
        rows = timed_rows[indices]
        times = hours[rows]
        stops = np.searchsorted(times, times, side="right")[:, None]
        starts = np.searchsorted(times, times[:, None] - WINDOW_HOURS)
        totals = np.append(0, np.cumsum(predictions[rows]))
        history.means[rows, 1:] = (totals[stops] - totals[starts]) / (stops - starts)
        history.hours[rows] = times - times[starts[:, -1]]
        history.depths[rows] = np.searchsorted((0, *WINDOW_HOURS), history.hours[rows]).clip(max=DEPTH_COUNT - 1)
    return history


def _get_latitudes(table: pd.DataFrame) -> np.ndarray:
    latitudes = pd.to_numeric(table.reindex(columns=["lat"])["lat"], errors="coerce").abs()
    return latitudes.where(latitudes <= 90).to_numpy(float)
