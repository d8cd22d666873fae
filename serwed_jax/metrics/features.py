"""Per-frame feature vectors that are invariant to 90-degree rotations."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.fft

from serwed_jax.data.dataset import iterate_block_slices
from serwed_jax.data.metadata import Metadata
from serwed_jax.physics import structure

_BAND_COUNT = 8
_QUANTILES = (0.01, 0.1, 0.5, 0.9, 0.99)
_MAX_Z_SCORE = 6


@dataclass(frozen=True)
class FeatureExtractor:
    """Computes physical features, standardised by the training frames' mean and standard deviation."""

    metadata: Metadata
    pixel_std: np.ndarray
    feature_mean: np.ndarray
    feature_std: np.ndarray

    @classmethod
    def fit_scales(cls, images: np.ndarray, metadata: Metadata) -> Self:
        pixel_std = _replace_zero_std(images[:: max(1, len(images) // 500)].std(axis=(0, 1, 2)))
        features = _compute_features(images, metadata, pixel_std)
        return cls(metadata, pixel_std, features.mean(axis=0), _replace_zero_std(features.std(axis=0)))

    def __call__(self, images: np.ndarray) -> np.ndarray:
        z_scores = (_compute_features(images, self.metadata, self.pixel_std) - self.feature_mean) / self.feature_std
        return z_scores.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)


def append_squares(features: np.ndarray) -> np.ndarray:
    """Append the squared features, so that a linear model can detect a change of variance as well as of mean."""
    return np.concatenate([features, features**2 / 2], axis=1)


def _replace_zero_std(std: np.ndarray) -> np.ndarray:
    return np.where(std > 1e-6, std, 1)


def _compute_features(images: np.ndarray, metadata: Metadata, pixel_std: np.ndarray) -> np.ndarray:
    def compute_block_features(block: np.ndarray) -> np.ndarray:
        planes = dict(enumerate(np.moveaxis(block / pixel_std, -1, 0)))
        for east, north in metadata.vector_pairs:  # speed is rotation-invariant, unlike its components
            planes[east] = np.hypot(block[..., east], block[..., north]) / pixel_std[[east, north]].mean()
            del planes[north]
        return np.column_stack(
            [
                columns
                for channel_planes in planes.values()
                for columns in _compute_plane_features(channel_planes, metadata.pixel_km)
            ]
        )

    return np.concatenate(
        [compute_block_features(images[rows]) for rows in iterate_block_slices(images.shape)], dtype=float
    )


def _compute_plane_features(planes: np.ndarray, pixel_km: float | None) -> list[np.ndarray]:
    frame_count, side_length = len(planes), min(planes.shape[1:])
    edges = tuple(side_length / 2 * fraction for fraction in (0, 1 / 16, 1 / 8, 1 / 4, 3 / 8, 1 / 2, 3 / 4, 1))
    centred = planes - planes.mean(axis=(1, 2), keepdims=True)
    ring_variance = structure.compute_ring_means(centred**2, edges) - structure.compute_ring_means(centred, edges) ** 2
    gradients = structure.compute_polar_gradients(planes, pixel_km)
    gradient_magnitude = np.hypot(*gradients)
    return [
        structure.compute_ring_means(planes, edges),
        np.log(np.abs(ring_variance) + 1e-4),
        np.quantile(planes.reshape(frame_count, -1), _QUANTILES, axis=1).T,
        np.log(_compute_band_power(centred) + 1e-6),
        np.log(np.quantile(gradient_magnitude, _QUANTILES[1:], axis=1).T + 1e-3),
        (centred**3).mean(axis=(1, 2)) / (centred.std(axis=(1, 2)) ** 3 + 1e-6),
        structure.compute_deviation_angle_variance(*gradients),
        structure.compute_handedness(*gradients),
        structure.compute_autocorrelation(planes, pixel_km),
    ]


def _compute_band_power(planes: np.ndarray) -> np.ndarray:
    """Return the mean DCT power per frequency band. The discontinuity at the frame's edge would dominate an FFT."""
    power = scipy.fft.dctn(planes, axes=(1, 2), norm="ortho").reshape(len(planes), -1)[:, 1:] ** 2
    frequency = np.hypot(
        *np.meshgrid(*(np.arange(side_length) / side_length for side_length in planes.shape[1:]), indexing="ij")
    )
    band = (np.sqrt(frequency.ravel()[1:] / frequency.max()) * _BAND_COUNT).astype(int).clip(1, _BAND_COUNT - 1)
    membership = (band == np.unique(band)[:, None]).astype(np.float32)
    return power @ (membership / membership.sum(axis=1, keepdims=True)).T
