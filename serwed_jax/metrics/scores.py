"""Scores of two matched sets of frames. Each returns one value per resample, or None if it does not apply."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from serwed_jax.metrics.frames import MeasuredFrames
from serwed_jax.metrics.neighbours import compute_neighbour_radii
from serwed_jax.metrics.resampling import compute_weighted_auc
from serwed_jax.metrics.spectra import compute_log_spectral_distance


@dataclass(frozen=True)
class MatchedFrames:
    """Two sets of N frames whose rows i are in the same stratum, so that one weight matrix resamples both.

    Attributes:
        real: the reference frames.
        other: the frames to score: samples, frames of other real storms, or Gaussian samples.
        classifier_scores: (2, N) out-of-fold scores of `real` and `other`. None if either set has a single storm.
        density: (N,) each real frame's term of the density.
        coverage: (N,) each real frame's term of the coverage.
        rows: the rows to score, such as those of one class.
        weights: (resample, selected row) weights that sum to 1 within each resample.
    """

    real: MeasuredFrames
    other: MeasuredFrames
    classifier_scores: np.ndarray | None
    density: np.ndarray
    coverage: np.ndarray
    rows: np.ndarray | slice
    weights: np.ndarray

    def compute_mean(self, values: np.ndarray) -> np.ndarray:
        """Return the weighted mean of the (N,) `values` over `rows`, for each resample."""
        return self.weights @ values[self.rows]

    def compute_std(self, values: np.ndarray) -> np.ndarray:
        """Return the weighted standard deviation of the (N,) `values` over `rows`, for each resample."""
        selected = values[self.rows]
        centred = selected.astype(float) - selected.mean()
        return np.sqrt(np.maximum(self.weights @ centred**2 - (self.weights @ centred) ** 2, 0))

    @cached_property
    def mean_power(self) -> tuple[np.ndarray, np.ndarray]:
        """The weighted mean power spectra of `other` and of `real`, each (resample, height, width, channel)."""
        weights = self.weights.astype(np.float32)
        other, real = self.other.power[self.rows], self.real.power[self.rows]
        return np.tensordot(weights, other, 1), np.tensordot(weights, real, 1)


def compute_radial_lsd(frames: MatchedFrames) -> np.ndarray:
    return compute_log_spectral_distance(*frames.mean_power)


def compute_2d_lsd(frames: MatchedFrames) -> np.ndarray:
    return compute_log_spectral_distance(*frames.mean_power, radial=False)


def compute_auc(frames: MatchedFrames) -> np.ndarray | None:
    if (scores := frames.classifier_scores) is None:
        return None
    return compute_weighted_auc(scores[0, frames.rows], scores[1, frames.rows], frames.weights)


def compute_density(frames: MatchedFrames) -> np.ndarray:
    return frames.compute_mean(frames.density)


def compute_coverage(frames: MatchedFrames) -> np.ndarray:
    return frames.compute_mean(frames.coverage)


def compute_handedness(frames: MatchedFrames) -> np.ndarray:
    return frames.compute_mean(frames.other["handedness"])


def compute_brightness_spread(frames: MatchedFrames) -> np.ndarray:
    real_std = frames.compute_std(frames.real["mean_brightness"])
    return frames.compute_std(frames.other["mean_brightness"]) / np.maximum(real_std, 1e-12)


def compute_label_fidelity_error(frames: MatchedFrames) -> np.ndarray | None:
    """Return the RMSE in knots for winds, or the misclassified fraction for classes."""
    if "prediction_error" not in frames.other.table:
        return None
    is_wind = frames.other.table["prediction"].dtype.kind == "f"
    return frames.compute_mean(frames.other["prediction_error"]) ** (0.5 if is_wind else 1)


def compute_out_of_range_fraction(frames: MatchedFrames) -> np.ndarray:
    return frames.compute_mean(frames.other["out_of_range"])


def compute_intensity_difference(frames: MatchedFrames) -> np.ndarray | None:
    if "prediction" not in frames.other.table or frames.other.table["prediction"].dtype.kind != "f":
        return None
    return frames.compute_mean(frames.other["prediction"] - frames.real["prediction"])


def compute_eye_contrast_difference(frames: MatchedFrames) -> np.ndarray | None:
    differences = frames.other["eye_contrast"] - frames.real["eye_contrast"]
    return None if np.isnan(differences).any() else frames.compute_mean(differences)


def compute_eye_radius_ratio(frames: MatchedFrames) -> np.ndarray | None:
    """Weight each frame by its eye's depth, since the radius of a frame without an eye is noise."""
    if np.isnan(frames.real["eye_depth"]).any():
        return None
    other, real = (
        (frames.compute_mean(measured["eye_depth"] * measured["eye_radius"]) + 1e-9)
        / (frames.compute_mean(measured["eye_depth"]) + 1e-9)
        for measured in (frames.other, frames.real)
    )
    return other / real


def compute_diversity_ratio(frames: MatchedFrames) -> np.ndarray:
    """Compare the mean squared distance within which a frame has a tenth of its own set.

    That is more frames than one of many storms has, so it is small if one storm dominates the set.
    """

    def compute_spacing(features: np.ndarray) -> np.ndarray:
        radii = compute_neighbour_radii(features, max(1, len(features) // 10))
        return frames.weights @ radii**2 + 1  # the features are z-scores; 1 keeps the ratio of duplicates positive

    return compute_spacing(frames.other.features[frames.rows]) / compute_spacing(frames.real.features[frames.rows])
