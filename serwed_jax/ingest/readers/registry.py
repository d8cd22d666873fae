"""Classify the files under a user's paths, and dispatch them to the reader for their format."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from importlib import import_module
from pathlib import Path
from typing import Literal

from serwed_jax.errors import SerwedError, format_list
from serwed_jax.formats.datasets import is_dataset
from serwed_jax.ingest.files import WORKBOOK_SUFFIXES, FileEntry, list_entries
from serwed_jax.ingest.readers.arrays import ARRAY_SUFFIXES, read_arrays
from serwed_jax.ingest.readers.datasets import read_datasets
from serwed_jax.ingest.readers.images import is_image_entry, is_table_entry, read_images
from serwed_jax.ingest.source import ReaderOptions, Source

type OptionName = Literal["variables", "select", "channel_axis", "track"]
type Reader = Callable[[Sequence[FileEntry], Sequence[FileEntry], ReaderOptions], Source]

_GRIDDED_SUFFIXES = (".nc", ".nc4", ".cdf", ".h5", ".hdf5", ".he5")
_DIGITAL_TYPHOON_PATTERN = re.compile(r"(^|/)\d{10}-\d{6}-[^/]+\.h5$")


@dataclass(frozen=True)
class ReaderSpec:
    """One source format: how to recognise its files, and how to read them.

    Attributes:
        description: Plural noun for messages, such as "gridded files".
        matches: Return whether an entry has this format. It is also called for archive members, which must be
            read with `iterate_contents`.
        read: `read(entries, table_entries, options)` returns the `Source` of the matching `entries`.
        consumes_tables: Whether `read` receives the table files among the sources. If False, `table_entries` is
            empty and those files are listed as skipped.
        accepted_options: The format-specific options that `read` supports. Passing any other is an error.
    """

    description: str
    matches: Callable[[FileEntry], bool]
    read: Reader
    consumes_tables: bool = False
    accepted_options: tuple[OptionName, ...] = ()


class _Unmatched(Enum):
    """The category of an entry that no reader matches."""

    TABLE = auto()
    WORKBOOK = auto()
    ARCHIVED_CONTAINER = auto()
    OTHER = auto()


def _is_container(entry: FileEntry) -> bool:
    """Return whether `entry` is a store, or a NetCDF, HDF5 or NumPy file."""
    return entry.name.endswith("/") or entry.suffix in (*_GRIDDED_SUFFIXES, *ARRAY_SUFFIXES)


def _is_digital_typhoon_entry(entry: FileEntry) -> bool:
    return _DIGITAL_TYPHOON_PATTERN.search(entry.name) is not None


def _is_tcir_entry(entry: FileEntry) -> bool:
    if entry.suffix != ".h5" or entry.member_index is not None:
        return False
    from serwed_jax.ingest.readers.tcir import is_tcir_file  # defers the import of h5py

    return is_tcir_file(entry.path)


def _is_gridded_entry(entry: FileEntry) -> bool:
    return _is_container(entry) and entry.suffix not in ARRAY_SUFFIXES and not _is_dataset_entry(entry)


def _is_array_entry(entry: FileEntry) -> bool:
    return entry.member_index is None and entry.suffix in ARRAY_SUFFIXES and not _is_dataset_entry(entry)


def _is_dataset_entry(entry: FileEntry) -> bool:
    return entry.member_index is None and _is_container(entry) and is_dataset(Path(entry.path))


def _import_reader(name: str) -> Reader:
    """Return `read_NAME` of the module NAME, which is imported on the first call, with h5py and xarray."""
    return lambda *arguments: getattr(import_module(f"{__package__}.{name}"), f"read_{name}")(*arguments)


# In order of priority: an entry belongs to the first reader that matches it, and the first reader wins a tied count.
READERS: tuple[ReaderSpec, ...] = (
    ReaderSpec("images", is_image_entry, read_images, consumes_tables=True),
    ReaderSpec(
        "Digital Typhoon frames", _is_digital_typhoon_entry, _import_reader("digital_typhoon"), True, ("variables",)
    ),
    ReaderSpec("TCIR files", _is_tcir_entry, _import_reader("tcir"), accepted_options=("variables",)),
    ReaderSpec(
        "gridded files",
        _is_gridded_entry,
        _import_reader("gridded"),
        accepted_options=("variables", "select", "channel_axis", "track"),
    ),
    ReaderSpec("arrays", _is_array_entry, read_arrays, accepted_options=("variables", "channel_axis")),
    ReaderSpec("datasets", _is_dataset_entry, read_datasets),
)


def open_source(paths: Sequence[Path], options: ReaderOptions) -> Source:
    """Read `paths` with the reader that matches the most files, and add every unread file to `options.skipped`."""
    entries_by_category: dict[ReaderSpec | _Unmatched, list[FileEntry]] = defaultdict(list)
    for entry in list_entries(paths):
        entries_by_category[_classify_entry(entry)].append(entry)
    reader = max(READERS, key=lambda candidate: len(entries_by_category[candidate]))
    if not (entries := entries_by_category.pop(reader)):
        if archived_entries := entries_by_category[_Unmatched.ARCHIVED_CONTAINER]:
            raise SerwedError(
                f"{archived_entries[0].path} contains NumPy arrays, which cannot be read in an archive. Extract it."
            )
        examples = format_list((entry.name for group in entries_by_category.values() for entry in group), 3)
        raise SerwedError(f"There are no images, arrays or NetCDF files in {format_list(paths)}, only {examples}.")
    _check_options(reader, options)
    table_entries = entries_by_category.pop(_Unmatched.TABLE, []) if reader.consumes_tables else []
    source = reader.read(entries, table_entries, options)
    named_paths = [path.resolve() for path in (options.table, options.track) if path]
    for category, unread_entries in entries_by_category.items():
        reason = _get_skip_reason(category, reader)
        options.skipped.extend((entry.name, reason) for entry in unread_entries if Path(entry.path) not in named_paths)
    return source


def _classify_entry(entry: FileEntry) -> ReaderSpec | _Unmatched:
    for reader in READERS:
        if reader.matches(entry):
            return reader
    if is_table_entry(entry):
        return _Unmatched.TABLE
    if entry.suffix in WORKBOOK_SUFFIXES:
        return _Unmatched.WORKBOOK
    return _Unmatched.ARCHIVED_CONTAINER if _is_container(entry) else _Unmatched.OTHER


def _check_options(reader: ReaderSpec, options: ReaderOptions) -> None:
    for name, is_set, purpose in (
        ("variables", bool(options.variables), "selects from NetCDF, HDF5, Zarr or .npz files"),
        ("select", bool(options.select), "indexes a dimension of NetCDF, HDF5 or Zarr files"),
        ("channel_axis", options.channel_axis is not None, "applies to arrays"),
        ("track", options.track is not None, "cuts frames from NetCDF, HDF5 or Zarr grids"),
    ):
        if is_set and name not in reader.accepted_options:
            raise SerwedError(f"`{name}` {purpose}, but the sources are {reader.description}. Omit it.")


def _get_skip_reason(category: ReaderSpec | _Unmatched, reader: ReaderSpec) -> str:
    if isinstance(category, ReaderSpec):
        return f"not read together with {reader.description}"
    if category in (_Unmatched.TABLE, _Unmatched.WORKBOOK):
        return f"table beside {reader.description}: pass it as `table`"
    return "not a frame or a table of frames"
