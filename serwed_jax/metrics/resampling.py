"""Bootstrap intervals and weighted statistics. Storms are resampled, since a storm's frames are correlated."""

from typing import Any

import numpy as np
import pandas as pd

from serwed_jax.splits.holdout import MIN_INTERVAL_STORMS, encode_storms

_RESAMPLE_COUNT = 200
_STORM_SET_COUNT = 500
_ROW_BLOCK_COUNT = 20


def compute_storm_groups(table: pd.DataFrame) -> np.ndarray:
    """Return each row's integer storm code. Without storm ids, blocks of consecutive rows are the groups."""
    if "storm" in table and table["storm"].notna().any():
        return encode_storms(table.assign(storm=table["storm"].fillna("")))
    return np.arange(len(table)) * _ROW_BLOCK_COUNT // max(len(table), 1)


def compute_bootstrap_weights(groups: np.ndarray, resample_count: int = _RESAMPLE_COUNT) -> np.ndarray:
    """Return (1 + resample_count, frame) weights whose rows sum to 1: uniform in row 0, then resampled by storm."""
    unique_groups, group_indices = np.unique(groups, return_inverse=True)
    counts = np.random.default_rng(0).multinomial(
        len(unique_groups), np.full(len(unique_groups), 1 / len(unique_groups)), resample_count
    )
    weights = np.vstack([np.ones(len(unique_groups)), counts])[:, group_indices]
    return weights / weights.sum(axis=1, keepdims=True)


def draw_storm_set_means(
    values: np.ndarray, groups: np.ndarray, storm_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the mean of `values` over each of `_STORM_SET_COUNT` random sets of `storm_count` storms."""
    storm_totals = pd.Series(values).groupby(groups).agg(["sum", "size"]).to_numpy()
    sums, sizes = rng.choice(storm_totals, (_STORM_SET_COUNT, storm_count)).sum(axis=1).T
    return sums / sizes


def summarise_bootstrap(values: np.ndarray, storm_count: int, confidence_level: float = 0.9) -> dict[str, Any]:
    """Return the `value` and `interval` of a score, given one entry per row of `compute_bootstrap_weights`.

    The interval is the percentile one, extended to contain the value. It is None if `storm_count` is under
    `MIN_INTERVAL_STORMS`.
    """
    if not np.isfinite(values[0]):
        return {"value": None, "interval": None}
    value, interval = float(values[0]), None
    if storm_count >= MIN_INTERVAL_STORMS:
        lower, upper = np.nanquantile(values[1:], [(1 - confidence_level) / 2, (1 + confidence_level) / 2]).tolist()
        interval = [min(value, lower), max(value, upper)]
    return {"value": value, "interval": interval}


def recentre_resamples(values: np.ndarray) -> np.ndarray:
    """Scale the resamples of a positive score so that their median is the score, `values[0]`.

    Resampling repeats storms, which adds noise and so biases a distance upwards.
    """
    median = np.median(values[1:])
    return np.append(values[:1], values[1:] * values[0] / median) if median > 0 else values


def compute_weighted_median(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    order = np.argsort(values)
    return values[order][(np.cumsum(weights[:, order], axis=1) < 0.5).sum(axis=1)]


def compute_weighted_auc(real_scores: np.ndarray, other_scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return P(other score > real score), ties counting half, for each row of `weights`. Each row sums to 1."""
    order = np.argsort(real_scores)
    sorted_weights: np.ndarray = weights[:, order]
    cumulative_weights = np.pad(np.cumsum(sorted_weights, axis=1), ((0, 0), (1, 0)))
    ranks = (np.searchsorted(real_scores[order], other_scores, side) for side in ("left", "right"))  # type: ignore[call-overload]
    lower, upper = (cumulative_weights.take(rank, axis=1) for rank in ranks)
    return (weights * (lower + upper)).sum(axis=1) / 2
