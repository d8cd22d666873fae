"""Recognise the frames and read the JSON layouts of the NASA wind estimation dataset."""

import json
import re
from collections.abc import Sequence

import pandas as pd

from serwed_jax.data.metadata import INFRARED_GREY, NASA_PIXEL_KM, Metadata
from serwed_jax.ingest.files import FileEntry
from serwed_jax.ingest.source import FrameKind, ReaderOptions, SourceProfile
from serwed_jax.ingest.tables.reader import parse_cells

PROFILE = SourceProfile(
    Metadata(channels=(INFRARED_GREY,), pixel_km=NASA_PIXEL_KM), 128, 32, (366, 366), is_nominal=True
)
PLACEHOLDER_TABLE = "submission_format.csv"  # the competition's submission template, whose winds are placeholders

_MLHUB_PATTERN = re.compile(r"(?:^|/)[^/]*_(?:source|labels)_([^/]+)/(?:image\.jpg|features\.json|labels\.json)$")
_PER_STORM_PATTERN = re.compile(r"([^/]+)_(?:features|labels?)\.json$")


def is_nasa_frame(kind: FrameKind, table: pd.DataFrame) -> bool:
    """Match the dataset's frame sizes: 366 px, or 1093 px over the same area for a few storms."""
    side = kind.height if kind.height == kind.width and kind.bit_depth == "8-bit" else None
    return (side == 366 and kind.channel_count == 1) or (side == 1093 and {"ocean", "relative_time"} <= set(table))


def parse_frame_id(name: str) -> str | None:
    """Return the frame id in the name of an MLHub file or a per-storm JSON file, or None for other names."""
    match = _MLHUB_PATTERN.search(name) or _PER_STORM_PATTERN.search(name)
    return match[1] if match else None


def shorten_mlhub_ids(ids: pd.Series) -> pd.Series:
    """Replace each path of an MLHub frame's directory or image by the frame's id."""
    return ids.str.replace(
        r"^(?:.*[/\\])?[^/\\]*_(?:source|labels)_([^/\\]+)(?:[/\\](?:image\.jpg)?)?$", r"\1", regex=True
    )


def read_sidecars(entries: Sequence[FileEntry], options: ReaderOptions) -> list[pd.DataFrame]:
    """Return a list of one table with a row per valid JSON sidecar file, or an empty list if there is none."""
    rows, locations = [], []
    for entry in entries:
        try:
            fields = json.loads(entry.read_bytes())
            cells = {name: "" if value is None else str(value) for name, value in fields.items()}
        except ValueError, AttributeError, RecursionError:
            options.skipped.append((entry.name, "invalid JSON"))
            continue
        rows.append(cells | {"image_id": str(parse_frame_id(entry.name))})
        locations.append(entry.name)
    return (
        [parse_cells(pd.DataFrame(rows, dtype="str").fillna(""), pd.Series(locations), True, options)] if rows else []
    )
