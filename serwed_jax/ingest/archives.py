"""Read the members of tar and zip archives in one forward pass, without extracting anything to disk."""

import lzma
import tarfile
import zlib
from collections.abc import Callable, Generator, Iterator
from functools import partial
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from serwed_jax.errors import SerwedError, summarise_error
from serwed_jax.formats.limits import MAX_MEMBER_BYTES, MAX_MEMBERS, check_expansion

ARCHIVE_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".zip")
SIZE_LIMIT_MESSAGE = f"over the limit of {MAX_MEMBER_BYTES >> 20} MB per file"
# zipfile raises RuntimeError for an encrypted member, and its subclass for an unsupported compression.
_READ_ERRORS = (tarfile.TarError, BadZipFile, OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError)

type Member = tuple[int, str, Callable[[], bytes]]  # the index, the name and the read function


class ArchiveCursor:
    """Keeps one archive open, so that reading its members in ascending order takes one pass."""

    def __init__(self) -> None:
        self._members: Generator[Member] | None = None
        self._path, self._index = "", -1

    def read_member(self, path: str, index: int) -> bytes:
        if self._members is None or path != self._path or index <= self._index:
            self.close()
            self._members = iterate_members(Path(path))
        self._path, self._index = path, index
        return next(read for member_index, _, read in self._members if member_index == index)()

    def close(self) -> None:
        if self._members:
            self._members.close()
        self._members = None


def iterate_members(path: Path) -> Generator[Member]:
    """Yield each regular file. Its read function is valid until the next one is requested."""
    iterate_entries = _iterate_zip_entries if path.suffix.lower() == ".zip" else _iterate_tar_entries
    total_size = 0
    for index, (name, size, read) in enumerate(iterate_entries(path)):
        check_expansion(path, total_size := total_size + size)
        if size > MAX_MEMBER_BYTES:
            raise SerwedError(f"{name} in {path} is {SIZE_LIMIT_MESSAGE}. Extract the archive.")
        if index >= MAX_MEMBERS:
            raise SerwedError(f"{path} is over the limit of {MAX_MEMBERS:,} files. Split it.")
        if read:
            yield index, name, partial(_run_archive_operation, path, read)


def _iterate_zip_entries(path: Path) -> Iterator[tuple[str, int, Callable[[], bytes] | None]]:
    with _run_archive_operation(path, partial(ZipFile, path)) as archive:
        for member in archive.infolist():
            yield member.filename, member.file_size, None if member.is_dir() else partial(archive.read, member)


def _iterate_tar_entries(path: Path) -> Iterator[tuple[str, int, Callable[[], bytes] | None]]:
    with _run_archive_operation(path, partial(tarfile.open, path, "r:*")) as archive:
        for member in iter(partial(_run_archive_operation, path, archive.next), None):
            archive.members.clear()  # type: ignore[attr-defined]  # tarfile would cache every header
            yield member.name, member.size, archive.extractfile(member).read if member.isfile() else None  # type: ignore[union-attr]
        # tarfile treats truncation as the end of the archive. One more read detects missing padding or a bad checksum.
        if not _run_archive_operation(path, partial(archive.fileobj.read, 1 << 20)):  # type: ignore[union-attr]
            raise SerwedError(f"{path} is truncated. Download it again.")


def _run_archive_operation[Result](path: Path, operation: Callable[[], Result]) -> Result:
    """Call `operation`, and translate format, I/O and decompression errors into `SerwedError`."""
    try:
        return operation()
    except _READ_ERRORS as error:
        raise SerwedError(f"{path} is truncated or corrupt ({summarise_error(error)}). Download it again.") from error
