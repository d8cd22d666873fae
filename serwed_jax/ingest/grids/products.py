"""What the field's gridded products leave to convention: their default variable, labels, scale and view."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr

from serwed_jax.ingest.grids.fields import Field
from serwed_jax.ingest.grids.opening import Groups, find_variable
from serwed_jax.ingest.source import ReaderOptions, Source

_HURSAT_COLUMNS = ("sid", "WindSpd", "CentLat", "CentLon", "CentPrs", "htime", "VZA")
_TC_PRIMED_NAME_PATTERN = re.compile(r"_([A-Z]{2}\d{6})_.*_(\d{14})\.nc$")
_TC_PRIMED_COLUMNS = {
    "intensity": "wind",
    "storm_latitude": "lat",
    "storm_longitude": "lon",
    "central_min_pressure": "pressure",
}
_TC_PRIMED_PIXEL_KM = 4.0


@dataclass(frozen=True)
class Product:
    """The defaults are those of a plain CF file.

    Attributes:
        select_labels: `(groups, dataset of the fields, file name)` -> the dataset that the table is built from.
        adjust_field: `(field, dataset of the fields)` -> the field to read. It raises `ValueError` to skip the file.
    """

    variable: str | None = None
    window: int | None = None  # about 500 km, like the default view of the NASA dataset
    wind_minutes: int | None = None
    select_labels: Callable[[Groups, xr.Dataset, str], xr.Dataset] = lambda _, dataset, __: dataset
    adjust_field: Callable[[Field, xr.Dataset], Field] = lambda field, _: field


def identify_product(groups: Groups) -> Product:
    if {"IRWIN", "sid", "CentLat"} <= set(groups["/"].variables):
        return Product("IRWIN", 64, select_labels=_select_hursat_labels)
    if {"/infrared", "/overpass_storm_metadata"} <= set(groups):
        return Product("infrared/IRWIN", 128, 1, _collect_tc_primed_labels, _rescale_tc_primed_field)
    return Product("irwin_cdr" if find_variable(groups, "irwin_cdr") else None)  # GridSat-B1


def keep_most_direct_views(source: Source, options: ReaderOptions) -> Source:
    """Keep one frame per storm and time: that of the satellite with the lowest view zenith angle."""
    if not {"vza", "storm", "time"} <= set(source.table) or source.table["time"].dtype.kind != "M":
        return source
    table = source.table.assign(time=source.table["time"].dt.round("min")).sort_values("vza", kind="stable")
    is_oblique = (table.duplicated(["storm", "time"]) & table["time"].notna()).sort_index().to_numpy()
    options.skipped.extend(
        (source.frame_names[row], "another satellite has a more direct view")
        for row in np.flatnonzero(is_oblique).tolist()
    )
    return source.select_rows(np.flatnonzero(~is_oblique))


def _select_hursat_labels(_: Groups, dataset: xr.Dataset, __: str) -> xr.Dataset:
    return dataset[[name for name in _HURSAT_COLUMNS if name in dataset.variables]]


def _collect_tc_primed_labels(groups: Groups, dataset: xr.Dataset, file_name: str) -> xr.Dataset:
    """The image's own time and position have priority over the overpass's, and those over the file's name."""
    labels: dict[str, object] = {}
    if match := _TC_PRIMED_NAME_PATTERN.search(file_name):
        labels |= {"storm": match[1], "time": pd.to_datetime(match[2]).to_datetime64()}
    overpass = groups.get("/overpass_metadata", xr.Dataset())
    if {"basin", "cyclone_number", "season"} <= set(overpass.variables):
        basin, number, season = (overpass[name].values.item() for name in ("basin", "cyclone_number", "season"))
        labels["storm"] = f"{basin.decode() if isinstance(basin, bytes) else basin}{int(number):02d}{int(season)}"
    for group in (overpass, groups["/overpass_storm_metadata"], dataset):
        for name, variable in group.variables.items():
            is_time = name == "time" and variable.dtype.kind == "M"
            if variable.size == 1 and (is_time or name in _TC_PRIMED_COLUMNS) and variable.notnull().all():
                labels[_TC_PRIMED_COLUMNS.get(str(name), "time")] = variable.squeeze()
    return xr.Dataset(labels)


def _rescale_tc_primed_field(field: Field, dataset: xr.Dataset) -> Field:
    """Enlarge the centre of an 8 km image, so that all files have 4 km pixels."""
    if "infrared_availability_flag" not in dataset:
        return field
    if not (factor := int(dataset["infrared_availability_flag"].values.item())):
        raise ValueError("it has no infrared image")
    sizes = {name: field.values.sizes[name] for name in (field.y, field.x)} if factor > 1 else {}
    indices = {
        name: (size / 2 + (np.arange(size) + 0.5 - size / 2) / factor).astype(int) for name, size in sizes.items()
    }
    return replace(field, values=field.values.isel(indices), pixel_km=_TC_PRIMED_PIXEL_KM)
