"""The JSON header of every dataset format: format version, output kind, package versions and metadata."""

from serwed_jax.data.metadata import Metadata
from serwed_jax.runtime.records import Fields, Migration, get_versions, migrate_fields


def _migrate_version_1(header: Fields) -> Fields:
    """Add `provenance`: version 1 did not record which generators produced its synthetic rows."""
    return header | {"provenance": None}


_MIGRATIONS: tuple[Migration, ...] = (_migrate_version_1,)


def make_header(metadata: Metadata, kind: str) -> Fields:
    header = {"format_version": len(_MIGRATIONS) + 1, "output_kind": kind, "versions": get_versions()}
    return header | metadata.model_dump(mode="json")


def parse_metadata(header: Fields, source: object) -> Metadata:
    return Metadata.model_validate(migrate_fields(header, _MIGRATIONS, source))
