"""Find a field's horizontal axes, their direction and their spacing, from its coordinates."""

import re
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import xarray as xr

from serwed_jax.data.columns import normalise_name

KM_PER_DEGREE = 111.2
_GEOSTATIONARY_HEIGHT_KM = 35786  # converts a scan angle to the distance at nadir
KM_PER_UNIT = {
    **dict.fromkeys(("km", "kilometer", "kilometers", "kilometre", "kilometres"), 1.0),
    **dict.fromkeys(("m", "meter", "meters", "metre", "metres"), 0.001),
    **dict.fromkeys(("rad", "radian", "radians"), _GEOSTATIONARY_HEIGHT_KM),
}
_POSITION_PATTERNS = {  # of the name, and of the normalised units
    "y": (r"(g\d_|x|nav_)?lat(itude)?(_\w*|\d*|s)", r"degrees?n(orth)?"),
    "x": (r"(g\d_|x|nav_)?lon(g|gitude)?(_\w*|\d*|s)", r"degrees?e(ast)?"),
}
_PROJECTED_NAMES = {"y": ("y", "rlat", "northing", "south_north"), "x": ("x", "rlon", "easting", "west_east")}
_VERTICAL_PATTERN = r"(?i)z|lev|plev|lv_.*|.*level.*|.*isobaric.*|.*pressure.*|height\d*|altitude|depth|bottom_top.*"


class Axis(NamedTuple):
    dimension: Hashable
    direction: float = 0  # positive if the indices run north or east, and 0 if that is unknown
    step_km: float | None = None  # at the centre


def is_position(variable: xr.DataArray, axis: str) -> bool:
    """Return whether `variable` holds latitudes (`axis` "y") or longitudes ("x")."""
    name_pattern, units_pattern = _POSITION_PATTERNS[axis]
    return bool(
        re.fullmatch(name_pattern, str(variable.name).lower())
        or re.fullmatch(units_pattern, normalise_name(variable.attrs.get("units", "")))
    )


def is_vertical(coordinate: xr.DataArray) -> bool:
    attributes = coordinate.attrs
    return bool(
        re.fullmatch(_VERTICAL_PATTERN, str(coordinate.name))
        or "positive" in attributes
        or attributes.get("axis") == "Z"
        or normalise_name(attributes.get("units", "")) in ("pa", "hpa", "mb", "millibar", "millibars")
    )


def find_position_grid(values: xr.DataArray, axis: str) -> xr.DataArray | None:
    """Return the latitudes or longitudes that vary along two dimensions of `values`, if it has any."""
    grids = (grid for grid in values.coords.values() if sum(size > 1 for size in grid.shape) >= 2)
    return next((grid for grid in grids if is_position(grid, axis)), None)


def find_axes(values: xr.DataArray) -> tuple[Axis, Axis] | None:
    """Return the (y, x) axes, or None if neither names nor coordinates identify them."""
    y, x = (_find_dimension_axis(values, axis) for axis in "yx")
    latitudes, longitudes = (find_position_grid(values, axis) for axis in "yx")
    if latitudes is not None and longitudes is not None and not (y and y.step_km):
        return _measure_position_grids(latitudes, longitudes) or (y and x and (y, x))
    return (y, x) if y and x else None


def wrap_degrees(degrees: np.ndarray) -> np.ndarray:
    return (degrees + 180) % 360 - 180


def join_across_seam(values: xr.DataArray, dimension: Hashable) -> xr.DataArray:
    """Make a region contiguous that is stored as two parts on either side of the dateline or of 0 degrees."""
    if dimension in values.coords and is_position(values[dimension], "x") and values.sizes[dimension] > 2:
        steps = np.abs(wrap_degrees(np.diff(values[dimension].values.astype(float), append=values[dimension][:1])))
        if steps[:-1].max() > 1.5 * np.median(steps) > steps[-1]:
            return values.isel({dimension: np.roll(np.arange(len(steps)), -1 - steps.argmax())})
    return values


def _find_dimension_axis(values: xr.DataArray, axis: str) -> Axis | None:
    for dimension in values.dims:
        coordinate = values[dimension]
        attributes, is_geographic = coordinate.attrs, is_position(coordinate, axis)
        is_projected = attributes.get("axis") == axis.upper() or f"projection_{axis}" in str(
            attributes.get("standard_name")
        )
        if is_geographic or is_projected or str(dimension).lower() in _PROJECTED_NAMES[axis]:
            if dimension not in values.coords or coordinate.size < 2:
                return Axis(dimension, dimension == _PROJECTED_NAMES[axis][-1])
            steps, units = np.diff(coordinate.values.astype(float)), normalise_name(attributes.get("units", ""))
            is_angle = is_geographic or units.startswith("deg")
            step = float(np.median(wrap_degrees(steps) if is_angle else steps))
            scale = KM_PER_DEGREE if is_angle else KM_PER_UNIT.get(units)
            # An axis with neither units nor attributes may be an image's row numbers, which run south.
            return Axis(dimension, step if scale or is_projected else 0, scale and scale * abs(step))
    return None


def select_centre(grid: xr.DataArray, dimensions: tuple[Hashable, ...]) -> xr.DataArray:
    """Return the two or three central points along each of `dimensions`."""
    sizes = {name: size for name, size in grid.sizes.items() if name in dimensions}
    return grid.isel({name: slice(max(0, size // 2 - 1), (size + 3) // 2) for name, size in sizes.items()})


def _measure_position_grids(latitudes: xr.DataArray, longitudes: xr.DataArray) -> tuple[Axis, Axis] | None:
    dimensions = latitudes.dims[-2:]
    latitude, longitude = (
        select_centre(grid, dimensions).isel(dict.fromkeys(grid.dims[:-2], 0)).transpose(*dimensions).values
        for grid in (latitudes, longitudes)
    )
    north = KM_PER_DEGREE * np.array([np.diff(latitude, axis=axis).mean() for axis in (0, 1)], float)
    east = KM_PER_DEGREE * np.array([wrap_degrees(np.diff(longitude, axis=axis)).mean() for axis in (0, 1)], float)
    east *= np.cos(np.radians(latitude.mean()))
    if not np.isfinite(north + east).all():
        return None
    y = int(np.abs(north).argmax())
    distances = np.hypot(north, east)
    return (
        Axis(dimensions[y], north[y], float(distances[y])),
        Axis(dimensions[1 - y], east[1 - y], float(distances[1 - y])),
    )
