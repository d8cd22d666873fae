"""Convert geographic positions to fractional pixel indices of a regular, projected or curvilinear grid."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyproj
import xarray as xr
from scipy.interpolate import LinearNDInterpolator

from serwed_jax.data.columns import normalise_name
from serwed_jax.errors import SerwedError
from serwed_jax.ingest.grids.fields import Field
from serwed_jax.ingest.grids.geometry import KM_PER_DEGREE, KM_PER_UNIT, find_position_grid, is_position, wrap_degrees

# (frame, latitudes, longitudes) -> (rows, columns), which are NaN outside the grid. On a grid that encircles the
# globe, a column may exceed the last one.
type Locator = Callable[[int, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
_SPHERE = pyproj.Geod(a=KM_PER_DEGREE * 180e3 / np.pi, f=0)
_MAX_TRIANGULATED_SIDE = 48


def compute_window_positions(latitude: float, longitude: float, side_km: float, size: int) -> tuple[np.ndarray, ...]:
    """Return the latitudes and longitudes (size, size) of a north-up azimuthal equidistant grid."""
    north, east = (np.indices((size, size)) - (size - 1) / 2) * 1000 * side_km / size * [[[-1]], [[1]]]
    centres = np.full_like(north, longitude), np.full_like(north, latitude)
    longitudes, latitudes, _ = _SPHERE.fwd(*centres, np.degrees(np.arctan2(east, north)), np.hypot(east, north))
    return latitudes, longitudes


def create_locator(dataset: xr.Dataset, field: Field, source_name: str) -> Locator:
    y, x = field.values[field.y], field.values[field.x]
    has_coordinates = {field.y, field.x} <= set(field.values.coords)
    if has_coordinates and is_position(y, "y") and is_position(x, "x"):
        return _create_regular_locator(y.values.astype(float), x.values.astype(float))
    if has_coordinates and (mapping_name := field.values.attrs.get("grid_mapping")) in dataset.variables:
        return _create_projected_locator(dataset[mapping_name].attrs, y, x)
    latitudes, longitudes = (find_position_grid(field.values, axis) for axis in "yx")
    if latitudes is None or longitudes is None:
        raise SerwedError(
            f"{field.values.name} in {source_name} has no latitudes and longitudes and no grid_mapping, so `track` "
            "cannot locate a storm in it."
        )

    def locate_positions(frame: int, *positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        grids = (grid.isel({field.frame_dimension: frame}, missing_dims="ignore") for grid in (latitudes, longitudes))
        return _triangulate_positions(*(grid.transpose(field.y, field.x).values for grid in grids), *positions)

    return locate_positions


def _interpolate_indices(positions: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
    order = np.argsort(coordinates)
    return np.interp(positions, coordinates[order], order, left=np.nan, right=np.nan)


def _create_regular_locator(latitudes: np.ndarray, longitudes: np.ndarray) -> Locator:
    offsets = np.unwrap(longitudes, period=360) - longitudes[0]
    if 0 < 360 - offsets[-1] < 1.5 * np.diff(offsets).max():
        offsets = np.append(offsets, 360)
    return lambda _, latitude, longitude: (
        _interpolate_indices(latitude, latitudes),
        _interpolate_indices((longitude - longitudes[0]) % 360, offsets),
    )


def _create_projected_locator(mapping: dict[str, Any], y: xr.DataArray, x: xr.DataArray) -> Locator:
    try:
        projection = pyproj.CRS.from_cf(mapping)
    except pyproj.exceptions.CRSError as error:
        raise ValueError(f"its grid_mapping is invalid ({error})") from None
    transformer = pyproj.Transformer.from_crs(projection.source_crs or projection, projection, always_xy=True)
    units = normalise_name(y.attrs.get("units", ""))
    scale = 1000 * KM_PER_UNIT[units] if units in KM_PER_UNIT else 1
    scale = float(np.ravel(mapping.get("perspective_point_height", scale))[0]) if units.startswith("rad") else scale

    def locate_positions(_: int, latitudes: np.ndarray, longitudes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        eastings, northings = transformer.transform(longitudes, latitudes)
        return _interpolate_indices(northings / scale, y.values), _interpolate_indices(eastings / scale, x.values)

    return locate_positions


def _triangulate_positions(
    grid_latitudes: np.ndarray, grid_longitudes: np.ndarray, latitudes: np.ndarray, longitudes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Interpolate between a subsample of the grid's points near the positions."""
    centre = longitudes[len(longitudes) // 2, len(longitudes) // 2]
    grid_longitudes, longitudes = wrap_degrees(grid_longitudes - centre), wrap_degrees(longitudes - centre)
    is_inside = (np.abs(grid_longitudes) <= np.abs(longitudes).max()) & (
        np.abs(grid_latitudes - latitudes.mean()) <= np.ptp(latitudes) / 2
    )
    if not is_inside.any():
        return np.full(latitudes.shape, np.nan), np.full(latitudes.shape, np.nan)
    bounds = [
        (max(0, hits.min() - 2), min(size - 1, hits.max() + 2))
        for hits, size in zip(is_inside.nonzero(), is_inside.shape, strict=True)
    ]
    axes = [np.unique(np.linspace(*pair, _MAX_TRIANGULATED_SIDE).round().astype(int)) for pair in bounds]
    indices = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 2)
    points = np.column_stack([grid[*indices.T] for grid in (grid_latitudes, grid_longitudes)])
    is_finite = np.isfinite(points).all(axis=1)
    rows, columns = np.unstack(
        LinearNDInterpolator(points[is_finite], indices[is_finite])(latitudes, longitudes), axis=-1
    )
    return rows, columns
