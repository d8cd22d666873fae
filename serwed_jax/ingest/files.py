"""List and read the files under a user's paths, including the members of archives."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from serwed_jax.errors import SerwedError
from serwed_jax.formats.limits import MAX_MEMBER_BYTES
from serwed_jax.formats.pictures import PICTURE_SUFFIXES
from serwed_jax.ingest.archives import ARCHIVE_SUFFIXES, SIZE_LIMIT_MESSAGE, iterate_members

TABLE_SUFFIXES = (".csv", ".tsv")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_STORE_MARKER_FILES = {"zarr.json", ".zgroup", "serwed.json"}


class FileEntry(NamedTuple):
    """A file, an archive member, or a store (a Zarr or dataset directory, whose `name` ends in a slash)."""

    name: str  # with forward slashes, starting at the last component of the source path
    path: str  # of the file, or of its archive
    member_index: int | None = None  # within the archive
    content: bytes | None = None  # of a table or JSON member, cached while the archive is listed

    @property
    def suffix(self) -> str:
        return os.path.splitext(self.name)[1].lower()  # noqa: PTH122 (pathlib is slow for a million names)

    def read_bytes(self) -> bytes:
        if self.content is not None:
            return self.content
        try:
            with open(self.path, "rb") as file:  # noqa: PTH123
                if os.fstat(file.fileno()).st_size > MAX_MEMBER_BYTES:
                    raise ValueError(SIZE_LIMIT_MESSAGE)
                return file.read()
        except OSError as error:
            raise ValueError(f"cannot be read: {error.strerror}") from None


def list_entries(sources: Sequence[Path]) -> list[FileEntry]:
    """List each file under `sources` once. An archive is opened unless its source also contains image files."""
    entries: dict[tuple[str, int | None], FileEntry] = {}
    for source in sources:
        if not source.exists():
            raise SerwedError(f"{source} does not exist. Check the path.")
        source_entries = (
            list(_walk_directory(source.resolve()))
            if source.is_dir()
            else [FileEntry(source.name, str(source.absolute()))]
        )
        if not source_entries:
            raise SerwedError(f"{source} is empty. Pass a directory that contains images, arrays or NetCDF files.")
        has_images = any(entry.suffix in PICTURE_SUFFIXES for entry in source_entries)
        for entry in source_entries:
            is_archive = entry.name.lower().endswith(ARCHIVE_SUFFIXES) and not has_images
            for file_entry in _list_archive(Path(entry.path)) if is_archive else [entry]:
                entries.setdefault((file_entry.path, file_entry.member_index), file_entry)
    return list(entries.values())


def iterate_contents(entries: Sequence[FileEntry]) -> Iterator[tuple[int, Callable[[], bytes]]]:
    """Yield each entry's index and a function that returns its bytes. Each archive is read in one pass."""
    yield from ((index, entry.read_bytes) for index, entry in enumerate(entries) if entry.member_index is None)
    members = sorted(
        (entry.path, entry.member_index, index) for index, entry in enumerate(entries) if entry.member_index is not None
    )
    for path, group in groupby(members, key=lambda item: item[0]):
        entry_indices = {member_index: index for _, member_index, index in group}
        for member_index, _, read_member in iterate_members(Path(path)):
            if member_index in entry_indices:
                yield entry_indices[member_index], partial(bytes, read_member())


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "Thumbs.db", "desktop.ini")


def _walk_directory(root: Path) -> Iterator[FileEntry]:
    def raise_read_error(error: OSError) -> None:
        raise SerwedError(f"Cannot read {error.filename}: {error.strerror}.")

    visited_paths = set()
    for directory, subdirectories, file_names in os.walk(root, onerror=raise_read_error, followlinks=True):
        prefix = Path(root.name, Path(directory).relative_to(root)).as_posix()
        real_path = os.path.realpath(directory)
        subdirectories[:] = sorted(name for name in subdirectories if not _is_hidden(name))
        if real_path in visited_paths:  # reached again through a symbolic link, possibly in a cycle
            subdirectories.clear()
        elif _STORE_MARKER_FILES.intersection(file_names):
            subdirectories.clear()
            yield FileEntry(f"{prefix}/", directory)
        else:
            yield from (
                FileEntry(f"{prefix}/{name}", f"{directory}/{name}")
                for name in sorted(file_names)
                if not _is_hidden(name)
            )
        visited_paths.add(real_path)


def _list_archive(path: Path) -> Iterator[FileEntry]:
    for member_index, name, read_member in iterate_members(path):
        if not any(_is_hidden(component) for component in name.split("/") if component not in (".", "..")):
            is_table = name.lower().endswith((".json", *TABLE_SUFFIXES))
            yield FileEntry(name.removeprefix("./"), str(path), member_index, read_member() if is_table else None)
