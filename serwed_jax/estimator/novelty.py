"""Detects frames that are far outside the training distribution."""

from typing import Self

import numpy as np
from pydantic import BaseModel

from serwed_jax.data.dataset import Dataset
from serwed_jax.estimator.scales import Scales
from serwed_jax.physics.structure import compute_ring_means

_RING_EDGES = (0, 0.125, 0.25, 0.5, 0.75, 1)  # in half-widths of the frame
_MIN_VARIANCE = 1e-4  # of standardised pixels, and of each feature
_TRAINING_QUANTILE = 0.995
_THRESHOLD_FACTOR = 1.25
_MAX_MISSING_FRACTION = 0.1
_MAX_MISSING_CORE_FRACTION = 0.25  # within a quarter of the half-width


class NoveltyDetector(BaseModel):
    """Thresholds the Mahalanobis distance of a frame's radial profile, contrast and roughness."""

    means: list[float]
    precision: list[list[float]]
    threshold: float

    @classmethod
    def fit_frames(cls, training: Dataset, scales: Scales) -> Self:
        features = np.concatenate([_compute_features(block, scales) for block in training.stream().blocks])
        covariance = np.cov(features, rowvar=False) + _MIN_VARIANCE * np.eye(features.shape[1])
        detector = cls(means=features.mean(axis=0).tolist(), precision=np.linalg.inv(covariance).tolist(), threshold=0)
        detector.threshold = _THRESHOLD_FACTOR * float(
            np.quantile(detector._compute_distances(features), _TRAINING_QUANTILE)
        )
        return detector

    def detect_outliers(self, images: np.ndarray, scales: Scales) -> np.ndarray:
        """Return a mask of the `images` that are too distant, or that lack too many pixels."""
        is_missing = (~np.isfinite(images)).mean(axis=-1, dtype=np.float32)
        core_fraction = compute_ring_means(is_missing, (0, min(images.shape[1:3]) / 8))[:, 0]
        is_incomplete = (is_missing.mean(axis=(1, 2)) > _MAX_MISSING_FRACTION) | (
            core_fraction > _MAX_MISSING_CORE_FRACTION
        )
        return is_incomplete | ~(self._compute_distances(_compute_features(images, scales)) <= self.threshold)

    def _compute_distances(self, features: np.ndarray) -> np.ndarray:
        deviations = features - self.means
        return np.sqrt(np.vecdot(deviations @ self.precision, deviations))


def _compute_features(images: np.ndarray, scales: Scales) -> np.ndarray:
    planes = np.moveaxis(scales.standardise_images(images), -1, 1).astype(float)
    edges = tuple(edge * min(planes.shape[2:]) / 2 for edge in _RING_EDGES)
    roughness = [sum(np.diff(planes, order, axis).var(axis=(2, 3)) for axis in (2, 3)) for order in (1, 2)]
    variances = np.stack([planes.var(axis=(2, 3)), *roughness], axis=-1)
    features = np.concatenate([compute_ring_means(planes, edges), np.log(variances + _MIN_VARIANCE)], axis=-1)
    return features.reshape(len(images), -1)
