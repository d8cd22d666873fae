"""The parts of CF decoding that xarray leaves out: valid ranges and netCDF's default fill values."""

import numpy as np
import xarray as xr

from serwed_jax.data.corruption import MAX_MAGNITUDE

_DEFAULT_FILL_VALUES = {"i2": -32767, "i4": -2147483647}  # a float's exceeds `MAX_MAGNITUDE`


def read_valid_values(variable: xr.Variable) -> np.ndarray:
    """Return the decoded values as float64, with NaN for those that are invalid or were never written."""
    values, encoding = variable.values.astype(np.float64), variable.encoding
    low, high = compute_valid_range(variable)
    margin = abs(encoding.get("scale_factor", 1)) / 2 if _get_stored_dtype(variable).kind in "iu" else 0
    is_invalid = (values < low - margin) | (values > high + margin)
    fill_value = _DEFAULT_FILL_VALUES.get(_get_stored_dtype(variable).str[1:])
    if fill_value and not {"_FillValue", "_Unsigned"} & set(encoding):
        is_invalid |= np.abs(values - _unpack_values(variable, np.array(fill_value))) < margin
    return np.where(is_invalid, np.nan, values)


def compute_valid_range(variable: xr.Variable) -> tuple[float, float]:
    """Return the bounds in decoded units, with `MAX_MAGNITUDE` for an absent one. Integer bounds are packed."""
    attributes, bounds = variable.attrs, []
    stated = np.ravel(attributes.get("valid_range", [attributes.get("valid_min"), attributes.get("valid_max")]))
    is_reversed = variable.encoding.get("scale_factor", 1) < 0
    for index, bound in enumerate(map(np.asarray, stated if len(stated) == 2 else [None, None])):
        sign = 2 * index - 1
        if bound.dtype.kind in "iu":
            if str(variable.encoding.get("_Unsigned")).lower() == "true":
                bound = bound.astype(np.int64) % (1 << 8 * _get_stored_dtype(variable).itemsize)
            bounds.append(float(_unpack_values(variable, bound)))
        else:
            bounds.append(float(bound) if bound.dtype.kind == "f" else (-sign if is_reversed else sign) * MAX_MAGNITUDE)
    return min(bounds), max(bounds)


def mask_outside_limits(values: np.ndarray, limits: tuple[float, float] | None) -> np.ndarray:
    low, high = limits or (-MAX_MAGNITUDE, MAX_MAGNITUDE)
    return np.where((values >= low) & (values <= high), values, np.nan).astype(np.float32)


def _get_stored_dtype(variable: xr.Variable) -> np.dtype:
    return np.dtype(variable.encoding.get("dtype", variable.dtype))


def _unpack_values(variable: xr.Variable, packed: np.ndarray) -> np.ndarray:
    return packed.astype(float) * variable.encoding.get("scale_factor", 1) + variable.encoding.get("add_offset", 0)
