"""Read NetCDF, HDF5 and Zarr, with the selected variables as channels: whole, or in windows along a track."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import numpy as np
import xarray as xr

from serwed_jax.data.dataset import iterate_block_slices
from serwed_jax.errors import SerwedError, format_list, suggest_name, summarise_error
from serwed_jax.formats.limits import check_pixels
from serwed_jax.ingest.files import FileEntry
from serwed_jax.ingest.grids.fields import Field, describe_fields, open_fields
from serwed_jax.ingest.grids.frame_table import build_frame_table, read_frame_times
from serwed_jax.ingest.grids.geometry import is_position
from serwed_jax.ingest.grids.opening import READ_ERRORS, Groups, find_variable, list_fields, open_groups, select_dataset
from serwed_jax.ingest.grids.products import Product, identify_product, keep_most_direct_views
from serwed_jax.ingest.source import FrameLoaders, ReaderOptions, Source, join_sources, make_constant_loader
from serwed_jax.ingest.tables.joining import attach_user_table
from serwed_jax.ingest.tables.matching import compute_shortest_ids, strip_suffix
from serwed_jax.ingest.tables.tracks import Track, read_track
from serwed_jax.ingest.views import MAX_VIEW_KM
from serwed_jax.runtime.progress import show_progress


@dataclass(frozen=True)
class _Grid:
    """One file, or several with the same coordinates that hold the variables between them."""

    entries: Sequence[FileEntry]
    variables: Sequence[str]
    product: Product
    options: ReaderOptions

    @property
    def name(self) -> str:
        return PurePosixPath(self.entries[0].name).name

    def select_fields(self, groups: Groups) -> tuple[xr.Dataset, list[Field]]:
        dataset = select_dataset(groups, self.variables, self.name, self.options)
        fields = open_fields(dataset, self.variables, self.name, self.options)
        return dataset, [self.product.adjust_field(field, dataset) for field in fields]

    @contextmanager
    def reopen_fields(self) -> Iterator[tuple[xr.Dataset, list[Field]]]:
        try:
            with open_groups(self.entries, self.options) as groups:
                yield self.select_fields(groups)
        except READ_ERRORS as error:
            raise SerwedError(f"{self.name} is corrupt ({summarise_error(error)}). Copy it again.") from error


def read_gridded(entries: Sequence[FileEntry], _table_entries: Sequence[FileEntry], options: ReaderOptions) -> Source:
    track = read_track(options.track, options) if options.track else None
    sources: dict[str, Source] = {}  # by file
    partial_files: dict[str, list[FileEntry]] = {}  # those that lack a variable, by their coordinates

    def read_files(files: Sequence[FileEntry], defers_partial: bool) -> None:
        try:
            with open_groups(files, options) as groups:
                product = identify_product(groups)
                grid = _Grid(files, _choose_variables(groups, product, files[0].name, options), product, options)
                if not (absent := [name for name in grid.variables if not find_variable(groups, name)]):
                    source = _read_windows(grid, groups, track) if track else _read_frames(grid, groups)
                    sources.update({_get_full_path(files[0]): source} if source else {})
                elif defers_partial:
                    partial_files.setdefault(_hash_coordinates(groups), []).append(files[0])
                else:
                    reason = f"no field {absent[0]!r}. {suggest_name(absent[0], list_fields(groups))}".rstrip(".")
                    options.skipped.extend((entry.name, f"it has {reason}") for entry in files)
        except READ_ERRORS as error:
            reason = f"not readable as NetCDF, HDF5 or Zarr: {summarise_error(error)}"
            options.skipped.extend((entry.name, reason) for entry in files)

    with show_progress("Opening", len(entries)) as advance:
        for entry in entries:
            read_files([entry], defers_partial=True)
            advance(1)
    for files in partial_files.values():
        read_files(files, defers_partial=False)
    if not sources:
        name, reason = options.skipped[-1]
        raise SerwedError(f"No file can be used. {name}: {reason}{'' if reason.endswith('?') else '.'}")
    source = join_sources(list(sources.values()))
    if not track and len(source.table) > len(sources):
        source = replace(source, preserve_order=True)
    elif not track:
        source = replace(source, table=source.table.assign(id=compute_shortest_ids(list(map(strip_suffix, sources)))))
    return attach_user_table(keep_most_direct_views(source, options), options)


def _get_full_path(entry: FileEntry) -> str:
    return Path(entry.path, "" if entry.member_index is None else entry.name.lstrip("/")).as_posix()


def _choose_variables(groups: Groups, product: Product, file_name: str, options: ReaderOptions) -> Sequence[str]:
    if options.variables:
        return options.variables
    if any(find_variable(groups, name) for name in options.default_variables):
        return options.default_variables
    if product.variable:
        return [product.variable]
    fields = [
        name for name in list_fields(groups) if not any(is_position(xr.DataArray(name=name), axis) for axis in "yx")
    ]
    if not fields:
        names = format_list(name for dataset in groups.values() for name in dataset.data_vars)
        raise SerwedError(f"{file_name} has no variable with two spatial dimensions, only {names}.")
    if len(fields) > 1:
        raise SerwedError(
            f"{file_name} has several fields: {format_list(fields)}. Select the channels with `variables`."
        )
    return fields


def _hash_coordinates(groups: Groups) -> str:
    """Return a hash of the shape, the axes, the times and the storm."""
    digest = hashlib.sha256()
    for dataset in groups.values():
        for name, variable in sorted(dataset.variables.items()):
            if name in dataset.dims or (
                variable.ndim <= 1 and (variable.dtype.kind == "M" or name in ("sid", "storm"))
            ):
                digest.update(f"{name} {variable.values.tolist()}".encode())
        digest.update(str(sorted(dataset.sizes.values())).encode())
    return digest.hexdigest()


def _read_frames(grid: _Grid, groups: Groups) -> Source:
    dataset, fields = grid.select_fields(groups)
    frame_count, height, width, _ = fields[0].shape
    if (extent_km := max(height, width) * (fields[0].pixel_km or 0)) > MAX_VIEW_KM:
        raise SerwedError(
            f"{grid.name} spans about {extent_km:,.0f} km, so it is not storm-centred. "
            "Give a best track with `track`, to cut a frame about each storm."
        )
    check_pixels(grid.name, sum(int(np.prod(field.shape[1:])) for field in fields))
    table = build_frame_table(
        grid.product.select_labels(groups, dataset, grid.name), fields[0], grid.name, grid.options
    )
    profile = describe_fields(fields)
    metadata = profile.metadata.model_copy(update={"wind_minutes": grid.product.wind_minutes})
    profile = profile._replace(metadata=metadata, window=grid.product.window)

    def iterate_frames() -> FrameLoaders:
        with grid.reopen_fields() as (_, fields):
            for rows in iterate_block_slices(fields[0].shape):
                block = np.concatenate([field.read_block(rows) for field in fields], axis=-1)
                yield from enumerate(map(make_constant_loader, block), rows.start)

    frame_names = [grid.name] if frame_count == 1 else [f"{grid.name}[{row}]" for row in range(frame_count)]
    return Source(table, frame_names, iterate_frames, lambda _: profile)


def _read_windows(grid: _Grid, groups: Groups, track: Track) -> Source | None:
    from serwed_jax.ingest.grids.locations import compute_window_positions, create_locator  # defers pyproj
    from serwed_jax.ingest.grids.windows import choose_window_size, cut_window

    (dataset, fields), options, view = grid.select_fields(groups), grid.options, grid.options.track_view
    if (times := read_frame_times(dataset, fields[0])) is None:
        raise SerwedError(f"{grid.name} has no time coordinate, which `track` needs.")
    table = track.interpolate_fixes(times)
    if unused_count := len(times) - table["frame"].nunique():
        item = grid.name if table.empty else f"{unused_count} times of {grid.name}"
        options.skipped.append((item, f"no storm of the track ({track.describe_period()}) at that time"))
    if table.empty:
        return None
    frames, size = table.pop("frame").tolist(), choose_window_size(view, fields[0].pixel_km)
    check_pixels(f"A view of {view.side_km:g} km", size * size * sum(field.shape[-1] for field in fields))
    profile = describe_fields(fields)
    metadata = profile.metadata.model_copy(update={"pixel_km": view.side_km / size, "wind_minutes": track.wind_minutes})
    orientation = "north up, on an azimuthal equidistant grid about the track's position"
    profile = profile._replace(metadata=metadata, size=view.size, orientation=orientation)

    def iterate_frames() -> FrameLoaders:
        with grid.reopen_fields() as (dataset, fields):
            locate_positions = create_locator(dataset, fields[0], grid.name)
            for row, (frame, latitude, longitude) in enumerate(zip(frames, table["lat"], table["lon"], strict=True)):
                indices = locate_positions(frame, *compute_window_positions(latitude, longitude, view.side_km, size))
                yield row, make_constant_loader(cut_window(fields, frame, *indices))

    return Source(table, list(table["id"]), iterate_frames, lambda _: profile)
