"""The variables and CF attributes that the NetCDF and Zarr formats share."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from serwed_jax.data.columns import convert_columns_to_arrays
from serwed_jax.data.dataset import Stream
from serwed_jax.data.times import TIME_FORMAT

GLOBAL_ATTRIBUTES = {"Conventions": "CF-1.11", "title": "Storm-centred frames"}
_TIME_UNITS = "seconds since 1970-01-01 00:00:00"
_COORDINATE_COLUMNS = ("time", "lat", "lon")
_NUMERIC_COLUMN_ATTRIBUTES = {
    "wind": {"units": "knot", "standard_name": "tropical_cyclone_maximum_sustained_wind_speed"},
    "wind_change": {"units": "knot", "long_name": "change of the wind over the next 24 hours"},
    "relative_time": {"units": "s", "long_name": "time since the storm's first frame"},
    "lat": {"units": "degrees_north", "standard_name": "latitude"},
    "lon": {"units": "degrees_east", "standard_name": "longitude"},
}


class Variable(NamedTuple):
    dimension: str
    values: np.ndarray
    attributes: dict[str, str]


def list_variables(stream: Stream) -> dict[str, Variable]:
    """Return every variable but `images`."""
    metadata = stream.metadata
    variables = {"channel": Variable("channel", np.array([channel.name for channel in metadata.channels]), {})}
    if "channel_units" not in stream.table:
        variables["channel_units"] = Variable("channel", np.array(_list_units(stream)), {})
    axes = zip("yx", stream.frame_shape[-3:-1], (-1, 1), ("northward", "eastward"), strict=True)
    for name, size, sign, direction in axes:
        offsets = sign * (np.arange(size) - (size - 1) / 2) * (metadata.pixel_km or 1)
        attributes = {"axis": name.upper(), "long_name": f"{direction} offset from the storm's centre"}
        variables[name] = Variable(name, offsets, attributes | {"units": "km" if metadata.pixel_km else "1"})
    if len(stream.frame_shape) == 4 and metadata.clip_hours:
        hours = np.arange(stream.frame_shape[0]) * metadata.clip_hours
        variables["clip_step"] = Variable("clip_step", hours, {"units": "h", "long_name": "time within the clip"})
    for name, values in convert_columns_to_arrays(stream.table).items():
        attributes = _NUMERIC_COLUMN_ATTRIBUTES.get(name, {}) if values.dtype.kind == "f" else {}
        variables[name] = Variable("frame", values, attributes)
    if "time" in variables and variables["time"].values.dtype.kind == "U":
        times = pd.to_datetime(stream.table["time"], format=TIME_FORMAT, errors="coerce")
        if times.dt.strftime(TIME_FORMAT).equals(stream.table["time"]):  # so that reading restores the same text
            seconds = (times - pd.Timestamp(0).as_unit("s")).dt.total_seconds().to_numpy()
            attributes = {"units": _TIME_UNITS, "calendar": "proleptic_gregorian", "standard_name": "time"}
            variables["time"] = Variable("frame", seconds, attributes)
    return variables


def describe_images(stream: Stream) -> dict[str, str]:
    """Return the attributes of `images`. It has `units` only if all channels share them."""
    attributes = {"long_name": ", ".join(channel.name for channel in stream.metadata.channels)}
    if names := [name for name in _COORDINATE_COLUMNS if name in stream.table]:
        attributes["coordinates"] = " ".join(names)
    units = set(_list_units(stream))
    return attributes | ({"units": units.pop()} if len(units) == 1 and "" not in units else {})


def decode_column(values: np.ndarray, attributes: Mapping[str, object]) -> np.ndarray | pd.Index:
    if attributes.get("units") != _TIME_UNITS:
        return values
    return pd.to_datetime(values, unit="s").strftime(TIME_FORMAT)


def _list_units(stream: Stream) -> list[str]:
    return ["1" if channel.units == "grey level" else channel.units for channel in stream.metadata.channels]
