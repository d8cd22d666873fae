"""Resample a source frame: resize it to the common shape, crop the central window, and take the area mean."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from serwed_jax.errors import SerwedError

MIN_SIZE = 4
MAX_SIZE = 1024
MAX_VIEW_KM = 8000  # a larger grid is a basin, a full disk or the globe


@dataclass(frozen=True)
class View:
    """The central `window` pixels of a `frame_shape` frame, resampled to `size` pixels per side."""

    frame_shape: tuple[int, int]
    window: int
    size: int

    def __post_init__(self) -> None:
        height, width = self.frame_shape
        if not 0 < self.window <= min(height, width):
            raise SerwedError(
                f"`view` must be from 1 to {min(height, width)} for frames of {width}x{height} px, got {self.window}."
            )
        check_size(self.size)

    def resample_frame(self, frame: np.ndarray) -> np.ndarray:
        """Resample (H, W, C) of any size to (size, size, C). A pixel is NaN if over half of its area is missing."""
        rows, row_weights = _compute_axis_weights(frame.shape[0], self.frame_shape[0], self.window, self.size)
        columns, column_weights = _compute_axis_weights(frame.shape[1], self.frame_shape[1], self.window, self.size)
        window = frame[rows, columns].transpose(2, 0, 1).astype(np.float32)
        if frame.dtype.kind != "f" or (is_finite := np.isfinite(window)).all():
            return (row_weights @ window @ column_weights.T).transpose(1, 2, 0)
        finite_fraction = row_weights @ is_finite.astype(np.float32) @ column_weights.T
        weighted_sum = row_weights @ np.where(is_finite, window, 0) @ column_weights.T
        return (weighted_sum / np.where(finite_fraction >= 0.5, finite_fraction, np.nan)).transpose(1, 2, 0)


def check_size(size: int) -> None:
    if not MIN_SIZE <= size <= MAX_SIZE:
        raise SerwedError(f"`size` must be from {MIN_SIZE} to {MAX_SIZE} px, got {size}.")


def convert_view_to_pixels(view_km: float, pixel_km: float | None, frame_shape: tuple[int, int]) -> int:
    if not pixel_km:
        raise SerwedError("`view_km` needs the source's scale, which it does not record. Give `pixel_km`.")
    if not 1 <= (window := round(view_km / pixel_km)) <= min(frame_shape):
        raise SerwedError(
            f"`view_km` must be from {pixel_km:.4g} to {pixel_km * min(frame_shape):.4g}, got {view_km:g}."
        )
    return window


def compute_area_weights(source_size: int, target_size: int) -> np.ndarray:
    """Return (target_size, source_size): the fraction of each target pixel that each source pixel covers."""
    edges = np.arange(target_size + 1)[:, None] * source_size / target_size
    pixel_indices = np.arange(source_size)
    stops, starts = np.minimum(edges[1:], pixel_indices + 1), np.maximum(edges[:-1], pixel_indices)
    overlap = stops - starts
    return overlap.clip(0) * target_size / source_size


@lru_cache(maxsize=64)
def _compute_axis_weights(side: int, common_side: int, window: int, size: int) -> tuple[slice, np.ndarray]:
    """Return the source slice along one axis, and the matrix that resizes, crops and averages it in one product."""
    start = (common_side - window) // 2
    if side == common_side:
        return slice(start, start + window), compute_area_weights(window, size).astype(np.float32)
    weights = compute_area_weights(window, size) @ compute_area_weights(side, common_side)[start : start + window]
    used_indices = np.flatnonzero(weights.any(axis=0))
    source_slice = slice(used_indices[0], used_indices[-1] + 1)
    return source_slice, weights[:, source_slice].astype(np.float32)
