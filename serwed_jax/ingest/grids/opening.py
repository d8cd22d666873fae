"""Open NetCDF, HDF5 and Zarr through xarray, as one lazy dataset of the requested fields."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

import xarray as xr

from serwed_jax.errors import SerwedError, format_list, suggest_name
from serwed_jax.ingest.files import FileEntry
from serwed_jax.ingest.source import ReaderOptions
from serwed_jax.ingest.views import MIN_SIZE

READ_ERRORS = (OSError, ValueError, TypeError, KeyError, RuntimeError, IndexError)

type Groups = Mapping[str, xr.Dataset]  # by path, such as "/" or "/Grid"


def resolve_file(entry: FileEntry, options: ReaderOptions) -> Path | io.BytesIO:
    if entry.member_index is None:
        return Path(entry.path).absolute()
    return io.BytesIO(options.archives.read_member(entry.path, entry.member_index))


@contextmanager
def open_groups(entries: Sequence[FileEntry], options: ReaderOptions) -> Iterator[Groups]:
    """Open one file, or merge several that have the same coordinates."""
    with ExitStack() as stack:
        datasets: dict[str, list[xr.Dataset]] = {}
        for entry in entries:
            for path, dataset in _open_file(resolve_file(entry, options)).items():
                datasets.setdefault(path, []).append(stack.enter_context(dataset))
        yield {
            path: xr.merge(parts, compat="override", join="exact") if len(parts) > 1 else parts[0]
            for path, parts in datasets.items()
        }


def _open_file(file: Path | io.BytesIO) -> Groups:
    settings: dict[str, Any] = {"decode_timedelta": False, "cache": False}
    with warnings.catch_warnings(action="ignore", category=xr.SerializationWarning):
        if isinstance(file, Path) and file.is_dir():
            return xr.open_groups(file, engine="zarr", consolidated=False, **settings)
        with file.open("rb") if isinstance(file, Path) else io.BytesIO(file.getvalue()) as header_file:
            is_classic = header_file.read(3) == b"CDF"
        if is_classic:
            return {"/": xr.open_dataset(file, engine="scipy", **settings)}
        return xr.open_groups(file, engine="h5netcdf", phony_dims="sort", **settings)


def list_fields(groups: Groups) -> list[str]:
    """Return the path of each numeric variable with two dimensions of a frame's size, without the leading slash."""
    return [
        f"{path}/{name}".lstrip("/")
        for path, dataset in groups.items()
        for name, values in dataset.data_vars.items()
        if values.dtype.kind in "iuf" and sum(size >= MIN_SIZE for size in values.shape) >= 2
    ]


def find_variable(groups: Groups, name: str) -> tuple[str, str] | None:
    """Return the group and the name of the variable whose path ends in `name`. An exact path has priority."""
    parent, stem = (path := PurePosixPath("/", name)).parent.as_posix(), path.name
    matches = [group for group, dataset in groups.items() if stem in dataset.data_vars and dataset[stem].ndim >= 2]
    matches = [parent] if parent in matches else [] if "/" in name else matches
    if len(matches) > 1:
        raise SerwedError(f"Several groups have {name!r}: {format_list(matches)}. Give its full path in `variables`.")
    return (matches[0], stem) if matches else None


def select_dataset(groups: Groups, names: Sequence[str], source_name: str, options: ReaderOptions) -> xr.Dataset:
    """Return the group with the variables `names`, with its ancestors' coordinates and `options.select` applied."""
    paths = {location[0] for name in names if (location := find_variable(groups, name))}
    if len(paths) > 1:
        raise SerwedError(f"{format_list(names)} in {source_name} are in different groups. Select those of one group.")
    dataset = groups[path := paths.pop()]
    for ancestor in (groups[parent.as_posix()] for parent in PurePosixPath(path).parents):
        inherited = {
            name: variable
            for name, variable in ancestor.variables.items()
            if name not in dataset.variables and dict(variable.sizes).items() <= dict(dataset.sizes).items()
        }
        dataset = dataset.assign(inherited).assign_attrs(ancestor.attrs | dataset.attrs)
    for dimension, value in options.select.items():
        if dimension not in dataset.dims:
            raise SerwedError(
                f"{source_name} has no dimension {dimension!r}. {suggest_name(dimension, map(str, dataset.dims))}"
            )
        coordinates = dataset[dimension].values
        labels = [f"{label:g}" if isinstance(label, float) else str(label) for label in coordinates.tolist()]
        spellings = [*labels, *map(str, coordinates)]  # 850 and 850.0
        if value not in spellings:
            raise SerwedError(
                f"{dimension} in {source_name} has no value {value}. Choose from: {format_list(labels, 20)}."
            )
        dataset = dataset.isel({dimension: spellings.index(value) % len(labels)})
    return dataset
