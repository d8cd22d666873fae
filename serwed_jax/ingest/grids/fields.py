"""Read one gridded variable as north-up frames, using its attributes and coordinates."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

import numpy as np
import xarray as xr

from serwed_jax.data.corruption import MAX_MAGNITUDE
from serwed_jax.data.metadata import Channel, Metadata
from serwed_jax.errors import SerwedError, format_list
from serwed_jax.ingest.grids.geometry import (
    Axis,
    find_axes,
    find_position_grid,
    is_position,
    is_vertical,
    join_across_seam,
    select_centre,
)
from serwed_jax.ingest.grids.values import compute_valid_range, mask_outside_limits, read_valid_values
from serwed_jax.ingest.source import ReaderOptions, SourceProfile, is_channels_last
from serwed_jax.ingest.vectors import infer_vector_pairs

BRIGHTNESS_LIMITS_KELVIN = (150.0, 350.0)  # no cloud top is colder and no surface is warmer
_CHANNEL_DIMENSIONS = ("channel", "channels", "band", "bands")
_VERSION_DIMENSION = "expver"  # ERA5 stores each time under either its final or its preliminary version
_NON_NEGATIVE_PATTERN = (
    r"rainfall_(rate|amount|flux)|precipitation_(rate|amount|flux)|wind_speed|(specific|relative)_humidity"
)


@dataclass(frozen=True)
class Field:
    values: xr.DataArray  # lazy, (version, frame, y, x, channel); only y and x are required
    frame_dimension: Hashable | None
    y: Hashable
    x: Hashable
    pixel_km: float | None  # along y
    is_oriented: bool  # whether the coordinates showed where north is

    @classmethod
    def arrange_dimensions(cls, values: xr.DataArray, source_name: str, options: ReaderOptions) -> Field:
        """Transpose `values`, and flip them so that north is up and east is right."""
        channel_dimensions = [name for name in values.dims if str(name).lower() in _CHANNEL_DIMENSIONS]
        if (axes := find_axes(values)) is None:
            if values.ndim == 4 and not channel_dimensions and not set(values.dims[1:]) & set(values.coords):
                channel_dimensions = [values.dims[3 if is_channels_last(values.shape, source_name, options) else 1]]
            dimensions = [name for name in values.dims if name not in channel_dimensions]
            axes = Axis(dimensions[-2]), Axis(dimensions[-1])
        (y, northward, step_km), (x, eastward, _) = axes
        other_dimensions = [name for name in values.dims if name not in (y, x, *channel_dimensions, _VERSION_DIMENSION)]
        values = values.isel({name: 0 for name in other_dimensions if values.sizes[name] == 1})
        other_dimensions = [name for name in other_dimensions if name in values.dims]
        levels = [name for name in other_dimensions if is_vertical(values[name])]
        if levels or len(other_dimensions) > 1:
            extra_dimension = (levels or other_dimensions)[-1]
            raise SerwedError(
                f"{values.name} in {source_name} varies along {format_list(other_dimensions)}, but only one dimension "
                "can index frames, and never a vertical one. Select one value of each other dimension, as in "
                f"`select={{'{extra_dimension}': '{values[extra_dimension].values[-1]}'}}`."
            )
        values = join_across_seam(values.transpose(..., *other_dimensions, y, x, *channel_dimensions), x)
        if northward > 0:
            values = values.isel({y: slice(None, None, -1)})
        if eastward < 0:
            values = values.isel({x: slice(None, None, -1)})
        pixel_km = round(step_km, 3) if step_km else None
        return cls(values, other_dimensions[0] if other_dimensions else None, y, x, pixel_km, bool(northward))

    @property
    def shape(self) -> tuple[int, ...]:
        """(frame, y, x, channel)"""
        sizes = [size for name, size in self.values.sizes.items() if name != _VERSION_DIMENSION]
        return (*([] if self.frame_dimension else [1]), *sizes, 1)[:4]

    @cached_property
    def channel(self) -> Channel:
        name, attributes = str(self.values.name), self.values.attrs
        units, standard_name = (str(attributes.get(key, "")) for key in ("units", "standard_name"))
        description = f"{name} {attributes.get('long_name', '')} {standard_name}"
        is_kelvin = re.fullmatch(r"k|k \(kelvin\)|kelvin|degk", units.lower())
        if is_kelvin and re.search(r"bright|infrared|\bir|\btbb?\b|\bbt\b", description.lower().replace("_", " ")):
            return Channel(name=name, units="K", bright_is_cold=False, limits=BRIGHTNESS_LIMITS_KELVIN)
        low, high = compute_valid_range(self.values.variable)
        low = max(low, 0) if re.fullmatch(rf"(\w+_)?({_NON_NEGATIVE_PATTERN})", standard_name) else low
        is_bounded = low > -MAX_MAGNITUDE or high < MAX_MAGNITUDE
        return Channel(name=name, units=units, limits=(low, high) if is_bounded else None)

    @property
    def channels(self) -> list[Channel]:
        names = [f"{self.channel.name}_{band}" for band in range(self.shape[-1])]
        return [self.channel.model_copy(update={"name": name}) for name in names] if names[1:] else [self.channel]

    def read_block(self, frames: slice, rows: slice = slice(None), columns: slice = slice(None)) -> np.ndarray:
        """Return (frame, y, x, channel) in float32."""
        indexers = {self.y: rows, self.x: columns} | ({self.frame_dimension: frames} if self.frame_dimension else {})
        block = self.values.variable.isel(indexers)
        values = read_valid_values(block)
        values = np.fmax.reduce(values) if _VERSION_DIMENSION in block.dims else values
        values = values.reshape(-1, block.sizes[self.y], block.sizes[self.x], self.shape[-1])
        return mask_outside_limits(values, self.channel.limits if self.channel.bright_is_cold is False else None)

    def compute_central_latitudes(self) -> np.ndarray | None:
        """Return one latitude per frame, or None without geographic coordinates."""
        if self.y in self.values.coords and is_position(self.values[self.y], "y"):
            return np.full(self.shape[0], float(self.values[self.y].mean()))
        if (grid := find_position_grid(self.values, "y")) is None:
            return None
        return np.broadcast_to(select_centre(grid, (self.y, self.x)).mean((self.y, self.x)), self.shape[:1])


def open_fields(dataset: xr.Dataset, names: Sequence[str], source_name: str, options: ReaderOptions) -> list[Field]:
    positions = [name for name in dataset.data_vars if any(is_position(dataset[name], axis) for axis in "yx")]
    dataset = dataset.set_coords(positions)
    fields = [Field.arrange_dimensions(dataset[PurePosixPath(name).name], source_name, options) for name in names]
    if len({field.shape[:3] for field in fields}) > 1:
        raise SerwedError(
            f"{format_list(names)} in {source_name} are on different grids, so they cannot be channels of one frame."
        )
    return fields


def describe_fields(fields: Sequence[Field]) -> SourceProfile:
    channels = tuple(channel for field in fields for channel in field.channels)
    standard_names = tuple(str(field.values.attrs.get("standard_name", "")) for field in fields for _ in field.channels)
    pairs = {*infer_vector_pairs([channel.name for channel in channels]), *infer_vector_pairs(standard_names)}
    metadata = Metadata(channels=channels, vector_pairs=tuple(sorted(pairs)), pixel_km=fields[0].pixel_km)
    profile = SourceProfile(metadata, standard_names=standard_names)
    return profile._replace(orientation="north up, from the coordinates") if fields[0].is_oriented else profile
