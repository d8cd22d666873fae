"""The probability with which each training frame is drawn, and the noise on its wind."""

import numpy as np
import pandas as pd

from serwed_jax.data.labels import has_wind_class_labels

WIND_BIN_KNOTS = 15


def compute_sampling_weights(
    table: pd.DataFrame, balance: float, max_repeats: float, by_change: bool = False
) -> np.ndarray:
    """Return probabilities that favour rare winds (or classes) and, within them, storms with few frames.

    Args:
        balance: 0 is uniform over frames; 1 is uniform over wind bins, and over the storms in a bin.
        max_repeats: the largest ratio of a frame's probability to the uniform one.
        by_change: give frames that intensify rapidly bins of their own.
    """
    if "label" not in table:
        bins = pd.Series(0, index=table.index)
    else:
        bins = table["wind"] // WIND_BIN_KNOTS if has_wind_class_labels(table) else table["label"]
    if by_change and "rapid_intensification" in table:
        bins = bins.astype("str") + table["rapid_intensification"].isin([1]).astype("str")
    rows = pd.DataFrame({"bin": bins, "storm": table.get("storm", ""), "weight": 1.0})
    rows["weight"] = rows.groupby(["bin", "storm"], dropna=False)["weight"].transform("size") ** -float(balance)
    by_bin = rows.groupby("bin", dropna=False)["weight"]
    weights = (rows["weight"] / by_bin.transform("sum") * by_bin.transform("size") ** (1 - balance)).to_numpy()
    return _cap_probabilities(weights, max_repeats / len(weights))


def compute_thresholds(probabilities: np.ndarray) -> np.ndarray:
    """Return the cumulative probabilities times 2^32, in which 32 random bits select a row by binary search."""
    return np.minimum(np.cumsum(probabilities) * 2.0**32, 2**32 - 1).astype(np.uint32)


def compute_wind_jitter(table: pd.DataFrame, max_jitter: float, storm_count: int | None) -> np.ndarray:
    """Return each frame's relative jitter: `max_jitter`, reduced where over `storm_count` storms reach its wind.

    Such a wind identifies no storm, so jitter would only blur the label.
    """
    if storm_count is None or not {"wind", "storm"} <= set(table):
        return np.full(len(table), max_jitter, np.float32)
    peak_winds = np.sort(table.groupby("storm")["wind"].max().dropna().to_numpy(float))
    reaching_counts = len(peak_winds) - np.searchsorted(peak_winds, table["wind"].to_numpy(float))
    return (max_jitter * (storm_count / np.maximum(reaching_counts, storm_count))).astype(np.float32)


def _cap_probabilities(weights: np.ndarray, cap: float) -> np.ndarray:
    """Normalise `weights`, and redistribute the probability above `cap` in proportion to the other weights."""
    is_capped = np.zeros(len(weights), bool)
    while True:
        scale = (1 - cap * is_capped.sum()) / max(weights[~is_capped].sum(), np.finfo(float).tiny)
        exceeds_cap = ~is_capped & (weights * scale > cap)
        if not exceeds_cap.any():
            return np.where(is_capped, cap, weights * scale)
        is_capped |= exceeds_cap
