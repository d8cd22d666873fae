"""Cut a storm-centred window from a large grid, reading only the pixels that it covers."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.ndimage import map_coordinates

from serwed_jax.ingest.grids.fields import Field
from serwed_jax.ingest.source import TrackView


def choose_window_size(view: TrackView, pixel_km: float | None) -> int:
    """Return the least multiple of `view.size` that keeps the grid's resolution, to within a twentieth."""
    return view.size * max(1, math.ceil(0.95 * view.side_km / (pixel_km or math.inf) / view.size))


def cut_window(fields: Sequence[Field], frame: int, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Interpolate bilinearly at the fractional indices `rows` and `columns` (H, W), and return (H, W, C)."""
    _, height, width, _ = fields[0].shape
    is_inside = np.isfinite(rows + columns)
    window = np.full((*rows.shape, sum(field.shape[-1] for field in fields)), np.nan, np.float32)
    if not is_inside.any():
        return window
    rows, columns = rows[is_inside], columns[is_inside]
    steps = np.diff(sorted_columns := np.sort(columns), append=columns.max())
    if steps.max() > width / 2:  # the window crosses the seam of a global grid
        columns = np.where(columns <= sorted_columns[steps.argmax()], columns + width, columns)
    top, left, right = int(rows.min()), int(columns.min()), math.ceil(columns.max()) + 1
    row_slice = slice(top, min(height, math.ceil(rows.max()) + 1))
    column_slices = [slice(left, min(width, right))] * (left < width) + [slice(0, right - width)] * (right > width)
    parts = [
        np.concatenate([field.read_block(slice(frame, frame + 1), row_slice, part)[0] for field in fields], axis=-1)
        for part in column_slices
    ]
    for index, plane in enumerate(np.unstack(np.concatenate(parts, axis=1), axis=-1)):
        window[is_inside, index] = map_coordinates(plane, [rows - top, columns - left], order=1, mode="nearest")
    return window
