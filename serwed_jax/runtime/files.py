"""File system primitives: paths, locks and atomic writes. Ownership checks are in `outputs`, not here."""

import errno
import glob
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from filelock import FileLock, SoftFileLease, Timeout

from serwed_jax.errors import SerwedError, summarise_error

PathLike = str | os.PathLike[str]
LOCK_NAME = ".lock"
BACKUP_NAME = "replaced"  # the backup of an earlier output, inside the staging directory of its replacement
_STAGING_INFIX = ".partial-"
_LEASE_SECONDS = 30.0


def expand_path(path: PathLike) -> Path:
    return Path(path).expanduser()


def is_temporary(path: Path) -> bool:
    """Return whether `path` is a lock or a staging directory, which a killed command can leave behind."""
    return path.name == LOCK_NAME or (path.name.startswith(".") and _STAGING_INFIX in path.name)


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError`, such as a full disk or a read-only directory, into a `SerwedError` that names `path`."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else summarise_error(error)
        raise SerwedError(f"Cannot write {path}: {cause}. Free disk space or choose another path.") from error


@contextmanager
def hold_lock(lock_path: Path, timeout: float = 0) -> Iterator[None]:
    """Hold a lock that is released on process exit. Raise `filelock.Timeout` after waiting `timeout` seconds.

    Some Lustre mounts have no `flock`. There the holder renews a lease, which any node takes over once it has expired.
    """
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(lock_path, timeout=timeout, fallback_to_soft=False))
        except OSError as error:
            if error.errno != errno.ENOSYS:
                raise
            # The failed attempt leaves a file at `lock_path`, which a lease would treat as another holder's lock.
            lease_path = lock_path.with_name(f"{lock_path.name}{_STAGING_INFIX}lease")
            lease_timeout = timeout + 1.5 * _LEASE_SECONDS
            stack.enter_context(SoftFileLease(lease_path, lease_duration=_LEASE_SECONDS, timeout=lease_timeout))
        yield


@contextmanager
def lock_directory(directory: Path, holder: str) -> Iterator[None]:
    """Create `directory` and reserve it for this process. `holder` names the command in the error message."""
    with ExitStack() as stack:
        with translate_write_errors(directory):
            directory.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(hold_lock(directory / LOCK_NAME))
            except Timeout as error:
                raise SerwedError(
                    f"Another {holder} is using {directory} and holds the lock {error.lock_file}. "
                    "Wait for it to finish, or choose another output."
                ) from None
        yield


@contextmanager
def lock_path_briefly(target: Path) -> Iterator[None]:
    """Exclude other processes that publish to `target`, and leave no lock file behind."""
    lock_path = target.with_name(f".{target.name}{_STAGING_INFIX}lock")
    with hold_lock(lock_path, timeout=60):
        try:
            yield
        finally:
            with suppress(OSError):
                lock_path.unlink()


@contextmanager
def create_staging_path(target: Path) -> Iterator[Path]:
    """Yield an unused hidden path on the file system of `target`, and delete whatever remains there at the end."""
    prefix = f".{target.name}{_STAGING_INFIX}"
    target.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        with lock_path_briefly(target):  # until it is locked, a new directory looks stale to another command
            for stale_directory in target.parent.glob(f"{glob.escape(prefix)}*/"):
                with suppress(SerwedError), lock_directory(stale_directory, "command"):
                    _remove_staging_directory(stale_directory)
            directory = Path(tempfile.mkdtemp(prefix=prefix, dir=target.parent))
            stack.callback(_remove_staging_directory, directory)
            stack.enter_context(lock_directory(directory, "command"))
        yield directory / f"new{target.suffix}"


def _remove_staging_directory(directory: Path) -> None:
    if not (directory / BACKUP_NAME).exists():  # after an interrupted replacement, the backup is the only copy
        shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file, which replaces `path` if the block succeeds."""
    with translate_write_errors(path), create_staging_path(target := path.resolve()) as temporary_path:
        yield temporary_path
        temporary_path.replace(target)


def write_text(path: Path, text: str) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


@contextmanager
def open_scratch_file(output_path: Path) -> Iterator[IO[bytes]]:
    """Yield an anonymous file on the file system of `output_path`, which has room for data of the output's size."""
    directory = next(filter(Path.exists, output_path.resolve().parents))
    with translate_write_errors(output_path), tempfile.TemporaryFile(dir=directory) as file:
        yield file
