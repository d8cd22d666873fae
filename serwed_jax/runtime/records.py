"""Read, write and migrate records: the JSON with an output's kind, format version, package versions and files."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from serwed_jax.errors import SerwedError
from serwed_jax.runtime.files import LOCK_NAME, write_text
from serwed_jax.runtime.outputs import FileMatcher, OutputKind

Fields = dict[str, Any]
Migration = Callable[[Fields], Fields]

_RECORDED_PACKAGES = ("serwed_jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "tensorstore", "numpy")


@cache
def get_versions() -> dict[str, str]:
    return {name: version(name) for name in _RECORDED_PACKAGES}


def migrate_fields(fields: Fields, migrations: Sequence[Migration], source: object) -> Fields:
    """Convert `fields` to the current format version, in memory. `migrations[i]` converts version i + 1 to i + 2."""
    stored_version, current_version = fields["format_version"], len(migrations) + 1
    if type(stored_version) is not int or stored_version < 1:
        raise ValueError(f"format_version must be a positive integer, got {stored_version!r}")
    if stored_version > current_version:
        raise SerwedError(
            f"{source} has format version {stored_version}, and this serwed_jax reads versions up to "
            f"{current_version}. Upgrade serwed_jax."
        )
    for migration in migrations[stored_version - 1 :]:
        fields = migration(fields)
    return fields | {"format_version": current_version}


@dataclass(frozen=True)
class RecordFormat:
    """The record of one kind of output directory.

    Attributes:
        kind: the value of the record's `serwed` key, which proves that serwed_jax wrote the directory.
        file_patterns: regular expressions for the relative paths of the output's files. The record stores them.
        unmarked_keys: the keys that identify a record from the first release, which has neither the `serwed` key nor
            `file_patterns`.
        unmarked_patterns: the files of such a record, if `file_patterns` has grown since that release.
    """

    kind: str
    file_name: str
    file_patterns: tuple[str, ...]
    unmarked_keys: tuple[str, ...] = ()
    migrations: tuple[Migration, ...] = ()
    unmarked_patterns: tuple[str, ...] = ()

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    @property
    def output_kind(self) -> OutputKind:
        return OutputKind(self.kind, self._read_ownership)

    def add_header(self, fields: Fields) -> Fields:
        header = {"serwed": self.kind, "format_version": self.version, "versions": get_versions()}
        header["files"] = list(self.file_patterns)
        return header | fields | header

    def write_record(self, directory: Path, fields: Fields) -> None:
        write_text(directory / self.file_name, json.dumps(self.add_header(fields), indent=2, allow_nan=False))

    def read_record(self, directory: Path) -> Fields:
        """Return the migrated record. Raise `OSError`, `ValueError`, `KeyError` or `TypeError` if it is damaged."""
        fields = json.loads((directory / self.file_name).read_bytes())
        if not self._is_matching_record(fields):
            raise SerwedError(f"{directory} is not a {self.kind}: serwed_jax did not write its {self.file_name}.")
        return migrate_fields(fields, self.migrations, directory)

    def nest_patterns(self, directory_pattern: str) -> tuple[str, ...]:
        """Return `file_patterns` for an output of this kind that is nested in another output."""
        return tuple(f"{directory_pattern}/{pattern}" for pattern in (*self.file_patterns, re.escape(LOCK_NAME)))

    def _is_matching_record(self, fields: object) -> bool:
        if not isinstance(fields, dict):
            return False
        if "serwed" in fields or not self.unmarked_keys:
            return fields.get("serwed") == self.kind
        return fields.keys() >= set(self.unmarked_keys)

    def _read_ownership(self, directory: Path) -> FileMatcher | None:
        try:
            fields = json.loads((directory / self.file_name).read_bytes())
            if self._is_matching_record(fields):
                return re.compile("|".join(fields.get("files", self.unmarked_patterns or self.file_patterns))).fullmatch
        except OSError, ValueError, TypeError, re.PatternError:
            pass
        return None
