"""Detects near-copies: samples that are closer to a training frame than real frames of other storms are."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from serwed_jax.data.dataset import Dataset
from serwed_jax.metrics.nearest import NearestFrames, TrainingIndex
from serwed_jax.metrics.resampling import (
    compute_bootstrap_weights,
    compute_storm_groups,
    draw_storm_set_means,
    summarise_bootstrap,
)
from serwed_jax.metrics.strata import subsample_rows

_FALSE_POSITIVE_RATE = 0.01  # the fraction of real frames under the threshold, by its definition
_MAX_CALIBRATION_FRAMES = 1000
_MAX_CLASS_CALIBRATION_FRAMES = 300
_DUPLICATE_RATIO = 0.05
_LIMIT_QUANTILE = 0.99
_MIN_COPIED_STORMS = 0.5
# Median ratio / threshold was at most 0.62 for rotated training storms, and at least 1.15 for other storms.
_COPIED_STORM_FACTOR = 0.8
_MIN_STORM_FRAMES = 3


@dataclass(frozen=True)
class CopyDetector:
    """Thresholds `NearestFrames.ratio`. It is calibrated on training frames, each searched among the other storms."""

    index: TrainingIndex
    threshold: float
    calibration: pd.DataFrame  # columns `group` and `ratio`, for a subsample of the training frames

    @classmethod
    def fit_threshold(cls, dataset: Dataset, rows: np.ndarray) -> Self | None:
        """Calibrate a detector on the training `rows`. Return None if they have fewer than 3 storms."""
        groups = compute_storm_groups(dataset.table.iloc[rows])
        if len(np.unique(groups)) < 3:
            return None
        index = TrainingIndex(dataset.images, rows, groups, dataset.metadata.vector_pairs)
        calibration = _calibrate_index(index, subsample_rows(np.arange(len(rows)), _MAX_CALIBRATION_FRAMES))
        ratios = calibration["ratio"].to_numpy()
        threshold = float(np.quantile(ratios, _FALSE_POSITIVE_RATE)) if len(ratios) else _DUPLICATE_RATIO
        return cls(index, threshold, calibration)

    def is_copy(self, nearest: NearestFrames) -> np.ndarray:
        return nearest.ratio < self.threshold

    def detect_copies(self, images: np.ndarray) -> np.ndarray:
        """Return a mask of the frames that are near-copies, or of the clips that contain one."""
        frames = images.reshape(-1, *images.shape[-3:])
        return self.is_copy(self.index.find_nearest(frames)).reshape(len(images), -1).max(axis=1)

    def find_copied_storms(self, nearest: NearestFrames, storms: np.ndarray) -> list[str]:
        """Return the `storms` (one id per frame) that are rotated, shifted or resampled training storms."""
        ratios = pd.Series(nearest.ratio).groupby(storms).agg(["median", "size"])
        is_copied = (ratios["median"] < _COPIED_STORM_FACTOR * self.threshold) & (ratios["size"] >= _MIN_STORM_FRAMES)
        return list(ratios.index[is_copied])

    def compute_copy_rate(
        self, nearest: NearestFrames, groups: np.ndarray, rows: np.ndarray | slice = slice(None)
    ) -> dict[str, Any]:
        """Return the fraction of near-copies among `rows`, and the rows' median distance to the training frames."""
        is_copy, groups = self.is_copy(nearest)[rows], groups[rows]
        if not len(is_copy):
            return {"value": None, "interval": None, "frames": 0, "median_distance": None}
        rate = summarise_bootstrap(compute_bootstrap_weights(groups) @ is_copy, len(np.unique(groups)))
        return rate | {"frames": len(is_copy), "median_distance": float(np.median(nearest.distance[rows]))}

    def compute_rate_limit(self, frame_count: int, storm_count: int, calibration: pd.DataFrame | None = None) -> float:
        """Return a near-copy rate that `frame_count` frames of `storm_count` real storms very rarely exceed.

        For a class, pass its `calibration`: strong storms resemble each other more than weak ones do.
        """
        import scipy.stats  # slow to import, and sampling does not need it

        # False positives cluster in the few storms that resemble another, and a small training set may have none.
        rate = max(_FALSE_POSITIVE_RATE, _MIN_COPIED_STORMS / len(np.unique(self.index.groups)))
        for frames in (self.calibration, calibration):
            if frames is not None and len(frames):
                is_copy, groups = (frames["ratio"] < self.threshold).to_numpy(), frames["group"].to_numpy()
                rates = draw_storm_set_means(is_copy, groups, max(storm_count, 3), np.random.default_rng(0))
                rate = max(rate, float(np.quantile(rates, _LIMIT_QUANTILE)))
        return float(scipy.stats.binom.ppf(_LIMIT_QUANTILE, frame_count, rate) / frame_count)

    def calibrate_class(self, class_rows: np.ndarray) -> pd.DataFrame | None:
        """Return the `calibration` of the training frames among `class_rows`, which are rows of their dataset."""
        indices = subsample_rows(np.flatnonzero(np.isin(self.index.rows, class_rows)), _MAX_CLASS_CALIBRATION_FRAMES)
        return _calibrate_index(self.index, indices) if len(indices) else None


def _calibrate_index(index: TrainingIndex, indices: np.ndarray) -> pd.DataFrame:
    """Search for the training frames at `indices` among the other storms."""
    groups = index.groups[indices]
    ratios = index.find_nearest(index.images[index.rows[indices]], groups).ratio
    # Exclude duplicates: a dataset that stores each frame twice would lower the threshold to 0.
    return pd.DataFrame({"group": groups, "ratio": ratios})[ratios > _DUPLICATE_RATIO]
