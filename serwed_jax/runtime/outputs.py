"""Output ownership: a command deletes only the files that are listed by an earlier output of the same kind."""

import os
import secrets
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from serwed_jax.errors import SerwedError
from serwed_jax.runtime.files import (
    BACKUP_NAME,
    create_staging_path,
    is_temporary,
    lock_directory,
    lock_path_briefly,
    translate_write_errors,
)

# Returns a true value if an output owns the file at a relative POSIX path. Not called for a single-file output.
FileMatcher = Callable[[str], object]


def match_no_file(_: str) -> bool:
    return False


@dataclass(frozen=True)
class OutputKind:
    """An output type. `read_ownership(path)` returns None unless the record at `path` identifies this kind."""

    name: str
    read_ownership: Callable[[Path], FileMatcher | None]


@dataclass(frozen=True)
class Output:
    """An output path that was validated before the computation, and is validated again on publishing the result."""

    path: Path
    kind: OutputKind
    force: bool
    file_identity: tuple[int, int] | None  # (inode, mtime in ns) of the earlier output at `path`, if any

    @classmethod
    def claim_path(
        cls, path: Path, kind: OutputKind, force: bool, inputs: Iterable[Path] = (), resume: bool = False
    ) -> Self:
        """Validate `path`. Raise `SerwedError` if it is unwritable, or if replacing it would destroy other data.

        Args:
            force: allows the replacement of an earlier output of `kind`, and of nothing else.
            inputs: paths that the command reads.
            resume: the command writes in place, and without `force` it continues an earlier output.
        """
        is_occupied = _is_occupied(path)
        is_resuming = resume and is_occupied and not force
        if not is_resuming:
            for source in inputs:
                if source.resolve().is_relative_to(path.resolve()):
                    raise SerwedError(f"Writing {path} would destroy the input {source}. Choose another output.")
        if is_occupied:
            _require_ownership(path, kind)
            if not (force or resume):
                raise SerwedError(f"{path} already exists. Choose another output, or replace it with `force=True`.")
        if not is_resuming:  # resuming opens the lock file before any computation, which checks write access
            _require_writable(path, resume)
        return cls(path, kind, force, _get_file_identity(path))

    @contextmanager
    def publish_result(self) -> Iterator[Path]:
        """Yield a temporary path for a file or a directory, which is renamed to `path` if the block succeeds."""
        target = self.path.resolve()
        with translate_write_errors(self.path), create_staging_path(target) as temporary_path:
            yield temporary_path
            with lock_path_briefly(target):
                try:
                    is_owned = self._check_replaceable(target, temporary_path)
                except SerwedError as error:
                    fallback_path = target.with_stem(f"{target.stem}-{secrets.token_hex(4)}")
                    temporary_path.rename(fallback_path)
                    raise SerwedError(f"{error}\nThis command's result is at {fallback_path}.") from None
                _replace_output(target, temporary_path, is_owned)

    @contextmanager
    def lock_in_place(self, holder: str) -> Iterator[None]:
        """Reserve a directory that is written in place, such as a run."""
        with lock_directory(self.path, holder):
            if _is_occupied(self.path):
                _require_ownership(self.path, self.kind)
            yield

    def delete_earlier_files(self, record_name: str) -> None:
        """Delete an earlier output's files, except its record, which proves ownership if the process is killed."""
        if _is_occupied(self.path):
            is_owned = _require_ownership(self.path, self.kind)
            with translate_write_errors(self.path):
                _delete_files(self.path, lambda name: name != record_name and is_owned(name))

    def _check_replaceable(self, target: Path, temporary_path: Path) -> FileMatcher:
        if not _is_occupied(target):
            return lambda _: True  # `target` contains only locks and staging directories, if anything
        if _get_file_identity(target) != self.file_identity:
            raise SerwedError(f"{self.path} was written by another process during this command, and was preserved.")
        is_owned = _require_ownership(self.path, self.kind)
        for name in _list_files(target):
            if not is_owned(name) and (temporary_path / name).exists():
                raise SerwedError(f"{self.path / name} is not part of the earlier output, and was preserved.")
        return is_owned


def _is_occupied(path: Path) -> bool:
    return not all(map(is_temporary, path.iterdir())) if path.is_dir() else path.exists()


def _get_file_identity(path: Path) -> tuple[int, int] | None:
    """Return (inode, mtime in ns), with mtime 0 for a directory so that adding a file does not change it."""
    if not _is_occupied(path):
        return None
    stat_result = path.stat()
    return stat_result.st_ino, 0 if path.is_dir() else stat_result.st_mtime_ns


def _require_ownership(path: Path, kind: OutputKind) -> FileMatcher:
    if (is_owned := kind.read_ownership(path)) is None:
        raise SerwedError(
            f"{path} already exists, and is not an earlier output of this kind ({kind.name}), so even `force=True` "
            "does not replace it. Choose another output, or delete it manually."
        )
    return is_owned


def _require_writable(path: Path, in_place: bool) -> None:
    target = path.resolve()
    directories = [] if in_place and target.is_dir() else [next(filter(Path.exists, target.parents))]
    with translate_write_errors(path):
        for directory in directories + [target] * target.is_dir():
            tempfile.TemporaryFile(dir=directory).close()


def _list_files(directory: Path) -> list[str]:
    """Return relative POSIX paths. A symbolic link counts as a file, and is never followed."""
    return [
        (parent / name).relative_to(directory).as_posix() for parent, _, names in directory.walk() for name in names
    ]


def _delete_files(directory: Path, is_owned: FileMatcher) -> None:
    """Delete the files that `is_owned` matches, and the subdirectories that this empties."""
    names = [name for name in _list_files(directory) if is_owned(name)]
    for name in names:
        (directory / name).unlink()
    parents = {parent for name in names for parent in Path(name).parents[:-1]}
    for parent in sorted(parents, reverse=True):
        with suppress(OSError):  # the directory is not empty
            (directory / parent).rmdir()


def _replace_output(target: Path, temporary_path: Path, is_owned: FileMatcher) -> None:
    """Replace `target` with `temporary_path`, preserving the files of `target` that `is_owned` does not match."""
    if not target.is_dir():
        temporary_path.replace(target)
        return
    backup = target.rename(temporary_path.with_name(BACKUP_NAME))
    temporary_path.rename(target)
    _delete_files(backup, is_owned)
    _merge_directory(backup, target)


def _merge_directory(source: Path, destination: Path) -> None:
    for entry in list(source.iterdir()):
        if not os.path.lexists(destination / entry.name):
            entry.rename(destination / entry.name)
        elif not entry.is_symlink():
            _merge_directory(entry, destination / entry.name)
    source.rmdir()
