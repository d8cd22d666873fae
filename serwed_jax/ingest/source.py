"""The interface between the readers and `prepare`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import or_
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from serwed_jax.data.compatibility import normalise_units
from serwed_jax.data.metadata import Metadata
from serwed_jax.data.provenance import UNKNOWN_GENERATOR
from serwed_jax.errors import SerwedError
from serwed_jax.ingest.archives import ArchiveCursor
from serwed_jax.runtime.files import PathLike, expand_path

# (row index, loader) pairs. A loader returns the (H, W, C) frame, or raises ValueError with the reason to skip it.
type FrameLoaders = Iterator[tuple[int, Callable[[], np.ndarray]]]
BIT_DEPTH_LIMITS = {"8-bit": (0.0, 255.0), "16-bit": (0.0, 65535.0)}
PIXEL_SIZE_TOLERANCE = 0.02  # relative


class FrameKind(NamedTuple):
    height: int
    width: int
    channel_count: int
    bit_depth: str  # "8-bit", "16-bit" or "float"

    @classmethod
    def describe_frame(cls, frame: np.ndarray) -> FrameKind:
        bit_depth = f"{8 * frame.dtype.itemsize}-bit" if frame.dtype.kind == "u" else "float"
        return cls(frame.shape[0], frame.shape[1], frame.shape[2], bit_depth)


class SourceProfile(NamedTuple):
    """A source's metadata, and the defaults for the fields of its `View`."""

    metadata: Metadata  # `pixel_km` refers to the source's pixels
    window: int | None = None
    size: int | None = None
    frame_shape: tuple[int, int] | None = None  # overrides the most common shape
    is_nominal: bool = False  # the reader assumes the scale and polarity, which the files do not record
    standard_names: tuple[str, ...] = ()  # CF's name of each channel, or none
    orientation: str = "as stored: the first row is assumed to be north"


class TrackView(NamedTuple):
    """The window that is cut about each position of a track."""

    side_km: float = 512  # as the NASA set's default view
    size: int = 32  # the window's pixel count per side is a multiple of this


@dataclass(frozen=True)
class ReaderOptions:
    """The user's reader options, and the diagnostics that the readers accumulate."""

    table: Path | None = None
    columns: Mapping[str, str] = field(default_factory=dict)  # standard name -> name in the file
    variables: Sequence[str] = ()
    select: Mapping[str, str] = field(default_factory=dict)
    channel_axis: int | None = None
    track: Path | None = None
    track_view: TrackView = field(default_factory=TrackView)
    default_variables: Sequence[str] = ()  # used where a file has several fields and `variables` is empty
    archives: ArchiveCursor = field(default_factory=ArchiveCursor, compare=False)
    skipped: list[tuple[str, str]] = field(default_factory=list)  # (item, reason)
    notes: list[str] = field(default_factory=list)
    interpretation: dict[str, str] = field(default_factory=dict)  # subject -> how it was read
    seen_columns: dict[str, None] = field(default_factory=dict)  # an ordered set

    @classmethod
    def parse_arguments(
        cls,
        table: PathLike | None,
        columns: Mapping[str, str] | None,
        variables: Sequence[str],
        select: Mapping[str, object] | None,
        channel_axis: int | None,
        track: PathLike | None = None,
    ) -> Self:
        """Validate the arguments of `prepare` of the same names."""
        if channel_axis not in (None, 1, 3, -1):
            raise SerwedError(f"`channel_axis` must be 1 (channels first) or 3 (channels last), got {channel_axis}.")
        selection = {name: str(value) for name, value in (select or {}).items()}
        table, track = (expand_path(path) if path else None for path in (table, track))
        return cls(table, columns or {}, variables, selection, channel_axis, track)

    def add_note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)


@dataclass(frozen=True)
class Source:
    """A reader's result: a table with one row per frame, and lazy access to the frames."""

    table: pd.DataFrame
    frame_names: Sequence[str]  # one per row, for messages
    iterate_frames: Callable[[], FrameLoaders]  # may be called more than once
    get_profile: Callable[[FrameKind], SourceProfile]
    preserve_order: bool = False  # the user defined the row order, so it is not sorted
    is_prepared: bool = False  # serwed wrote it, so its frames are already mirrored to the northern convention
    synthetic_rows: set[int] = field(default_factory=set)  # files with the synthetic marker; filled during decoding

    def select_rows(self, rows: np.ndarray) -> Source:
        """Return the source of only the ascending `rows`."""
        new_rows = {row: new_row for new_row, row in enumerate(rows.tolist())}

        def iterate_frames() -> FrameLoaders:
            return ((new_rows[row], load_frame) for row, load_frame in self.iterate_frames() if row in new_rows)

        table, frame_names = self.table.iloc[rows].reset_index(drop=True), [self.frame_names[row] for row in new_rows]
        return replace(self, table=table, frame_names=frame_names, iterate_frames=iterate_frames)


def is_channels_last(shape: tuple[int, ...], source_name: object, options: ReaderOptions) -> bool:
    """Return whether a four-dimensional `shape` is (N, H, W, C) rather than (N, C, H, W)."""
    if options.channel_axis is not None:
        return options.channel_axis != 1
    _, first, middle, last = shape
    if first == last:
        raise SerwedError(
            f"{source_name} has shape {shape}, so its channel axis is ambiguous. "
            "Set `channel_axis` to 1 (channels first) or 3 (channels last)."
        )
    return first == middle or (middle != last and last < first)


def make_constant_loader(frame: np.ndarray) -> Callable[[], np.ndarray]:
    """Return a loader for a frame that is already in memory."""
    return lambda: frame


def join_sources(sources: Sequence[Source]) -> Source:
    """Concatenate `sources`. The result's `get_profile` raises if their channels, view or pixel size differ."""
    first = sources[0]
    if len(sources) == 1:
        return first
    row_offsets = np.cumsum([0] + [len(source.table) for source in sources]).tolist()

    def iterate_frames() -> FrameLoaders:
        for row_offset, source in zip(row_offsets, sources, strict=False):
            yield from ((row_offset + row, load_frame) for row, load_frame in source.iterate_frames())

    def get_profile(kind: FrameKind) -> SourceProfile:
        expected = first.get_profile(kind)
        all_metadata = [expected.metadata, *(source.get_profile(kind).metadata for source in sources[1:])]
        for source, metadata in zip(sources[1:], all_metadata[1:], strict=True):
            pixel_sizes = metadata.pixel_km or 0, expected.metadata.pixel_km or 0
            has_other_view = len({metadata.view, expected.metadata.view} - {None}) > 1 and not any(pixel_sizes)
            if (
                _describe_channels(metadata) != _describe_channels(expected.metadata)
                or not np.isclose(*pixel_sizes, rtol=PIXEL_SIZE_TOLERANCE)
                or has_other_view
            ):
                raise SerwedError(
                    f"{first.frame_names[0]} and {source.frame_names[0]} differ in their channels, units, "
                    "view or pixel size. Prepare them separately, or name each file's field in `variables`."
                )
        periods = {metadata.wind_minutes for metadata in all_metadata}
        if len(known_periods := sorted(filter(None, periods))) > 1:
            raise SerwedError(
                f"The sources have winds that are means over {' and '.join(map(str, known_periods))} minutes, which "
                "differ by about a tenth. Prepare them separately, or give them one agency's winds with `table`."
            )
        provenances = [
            metadata.provenance or UNKNOWN_GENERATOR
            for source, metadata in zip(sources, all_metadata, strict=True)
            if "synthetic" in source.table and source.table["synthetic"].any()
        ]
        merged_fields = {
            "simulated": any(metadata.simulated for metadata in all_metadata),
            "wind_minutes": periods.pop() if len(periods) == 1 else None,
            "provenance": reduce(or_, provenances) if provenances else None,
        }
        return expected._replace(metadata=expected.metadata.model_copy(update=merged_fields))

    table = pd.concat([source.table for source in sources], ignore_index=True)
    frame_names = [name for source in sources for name in source.frame_names]
    return Source(table, frame_names, iterate_frames, get_profile, first.preserve_order, first.is_prepared)


def _describe_channels(metadata: Metadata) -> list[tuple[object, ...]]:
    """Packed files of one product may state different valid ranges, so only a bit depth's limits are compared."""
    return [
        (
            channel.name,
            normalise_units(channel.units),
            channel.bright_is_cold,
            channel.limits in BIT_DEPTH_LIMITS.values() and channel.limits,
        )
        for channel in metadata.channels
    ]
