"""Build the table of a gridded file from its variables that have one value per frame, or one per file."""

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from serwed_jax.data.times import CALENDAR_SECONDS
from serwed_jax.ingest.grids.fields import Field
from serwed_jax.ingest.grids.values import read_valid_values
from serwed_jax.ingest.source import ReaderOptions
from serwed_jax.ingest.tables.quantities import standardise_columns

_TIME_NAMES = ("valid_time", "datetime", "time")  # in a forecast, `time` is the start or the lead


def build_frame_table(dataset: xr.Dataset, field: Field, source_name: str, options: ReaderOptions) -> pd.DataFrame:
    columns, units = {}, {}
    for name, variable in dataset.variables.items():
        if name not in options.select and (values := _read_column(variable, field)) is not None:
            columns[str(name)] = values
            stated_units = (variable.attrs.get("units"), *map(dataset.attrs.get, (f"{name}_unit", f"{name}_units")))
            units[str(name)] = next((str(unit) for unit in stated_units if unit), "")
    times = _pop_times(columns)
    table = standardise_columns(pd.DataFrame(columns, index=range(field.shape[0])), units, source_name, options)
    if times:
        table = table.rename(columns={"time": "other_time"}).assign(**times)
        options.interpretation["time"] = "the files' time coordinate, as UTC"
    if "lat" not in table and (latitudes := field.compute_central_latitudes()) is not None:
        table["lat"] = latitudes
        options.interpretation.setdefault("lat", "the centre of the grid")
    return table


def read_frame_times(dataset: xr.Dataset, field: Field) -> pd.Series | None:
    """Return each frame's time in UTC. A date that the standard calendar lacks is NaT."""
    variables = {str(name): variable for name, variable in dataset.variables.items() if variable.dtype.kind in "MO"}
    columns = {name: _read_column(variable, field) for name, variable in variables.items()}
    times = _pop_times({name: values for name, values in columns.items() if values is not None})
    return pd.Series(pd.to_datetime(times["time"], errors="coerce")) if times else None


def _read_column(variable: xr.Variable, field: Field) -> np.ndarray | None:
    if variable.dtype == "S1" and variable.dims[-1:] not in ((), (field.frame_dimension,)):
        # In some files xarray does not join a character array into strings, which would lose the storm id.
        characters = np.ascontiguousarray(variable.values)
        variable = xr.Variable(variable.dims[:-1], characters.view(f"S{characters.shape[-1]}")[..., 0])
    varying_dimensions = tuple(dimension for dimension, size in variable.sizes.items() if size != 1)
    if varying_dimensions not in ((), (field.frame_dimension,)) or variable.dtype.kind not in "biufSUOMT":
        return None
    values = read_valid_values(variable).ravel() if variable.dtype.kind in "iuf" else variable.values.ravel()
    if values.dtype.kind in "SOT" and not isinstance(values[0], cftime.datetime):
        values = np.array(
            [value.decode(errors="replace") if isinstance(value, bytes) else str(value) for value in values]
        )
    return values if varying_dimensions else values.repeat(field.shape[0])


def _pop_times(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Remove the frames' dates from `columns`, and return them as `time`. Other dates become text."""
    names = [name for name, values in columns.items() if values.dtype.kind in "MO"]
    if not names:
        return {}
    values = columns.pop(chosen_name := next((name for name in _TIME_NAMES if name in names), names[0]))
    columns |= {name: columns[name].astype(str) for name in names if name != chosen_name}
    if values.dtype.kind == "M":
        return {"time": pd.DatetimeIndex(values).round("s").to_numpy()}
    return {
        "time": np.array([value.isoformat(timespec="seconds") for value in values]),
        CALENDAR_SECONDS: cftime.date2num(values, "seconds since 1970-01-01").astype(float),
    }
