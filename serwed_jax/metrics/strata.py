"""Stratified sampling, which gives two sets of frames the same distribution of winds or classes."""

import numpy as np
import pandas as pd

from serwed_jax.data.labels import WIND_CLASS_UPPER_BOUNDS

_WIND_EDGES = sorted({35, 55, 65, 95, 130, *WIND_CLASS_UPPER_BOUNDS})


def compute_strata(table: pd.DataFrame, columns: list[str]) -> np.ndarray:
    """Return a string per row that names its wind bin and class. It is empty if any of `columns` is missing."""
    names = pd.Series("all", index=table.index, dtype="str")
    for column in columns:
        values = table[column]
        binned = pd.Series(np.searchsorted(_WIND_EDGES, values), values.index) if column == "wind" else values
        names += " " + binned.astype("str").where(values.notna())
    return names.fillna("").to_numpy(dtype=str)


def subsample_rows(rows: np.ndarray, max_count: int) -> np.ndarray:
    """Return at most `max_count` of `rows`, evenly spaced, so that every storm keeps its fraction of the rows."""
    return rows if len(rows) <= max_count else rows[np.arange(max_count) * len(rows) // max(max_count, 1)]


def pair_rows(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the row indices of as many same-stratum pairs as the two sets allow, using no row twice."""
    pairs = [np.zeros((2, 0), int)]
    for stratum in sorted((set(first) & set(second)) - {""}):
        stratum_rows = [np.flatnonzero(strata == stratum) for strata in (first, second)]
        pairs.append(np.stack([subsample_rows(rows, min(map(len, stratum_rows))) for rows in stratum_rows]))
    first_rows, second_rows = np.concatenate(pairs, axis=1)
    return np.sort(first_rows), second_rows[np.argsort(first_rows)]


def draw_matching_rows(
    requested_strata: np.ndarray,
    strata: np.ndarray,
    groups: np.ndarray,
    rng: np.random.Generator,
    storm_count: int | None = None,
) -> np.ndarray:
    """Draw a row for each entry of `requested_strata`, or -1 where the stratum has no row.

    With `storm_count`, rows come from that many random storms, and from others only once those are exhausted.
    """
    unique_groups, group_indices = np.unique(groups, return_inverse=True)
    group_priority = np.maximum(rng.permutation(len(unique_groups)), (storm_count or len(unique_groups)) - 1)
    priority = group_priority[group_indices] + rng.random(len(groups))
    rows = np.full(len(requested_strata), -1)
    for stratum in np.unique(requested_strata):
        if len(candidate_rows := np.flatnonzero(strata == stratum)):
            rows[requested_strata == stratum] = np.resize(
                candidate_rows[priority[candidate_rows].argsort()], (requested_strata == stratum).sum()
            )
    return rows
