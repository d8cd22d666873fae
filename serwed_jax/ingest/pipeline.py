"""Converts a user's files into a stream of frames: crop, resample, validate, sort and mirror."""

import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pandas as pd

from serwed_jax.data.columns import get_synthetic_mask, normalise_table
from serwed_jax.data.corruption import find_valid_range, is_out_of_range
from serwed_jax.data.dataset import Stream
from serwed_jax.data.metadata import Metadata
from serwed_jax.data.times import (
    add_relative_time,
    add_wind_change,
    check_clip_request,
    describe_unreadable_time,
    find_clip_rows,
)
from serwed_jax.errors import SerwedError
from serwed_jax.ingest.calibration import (
    check_calibration_request,
    declare_pixel_size,
    declare_polarity,
    describe_frames,
)
from serwed_jax.ingest.conversion import ConversionResult, convert_frames, read_scratch_frames, survey_frames
from serwed_jax.ingest.hemispheres import find_southern_rows, mirror_stream
from serwed_jax.ingest.identities import drop_duplicates, mark_synthetic_rows, merge_storms
from serwed_jax.ingest.readers.registry import open_source
from serwed_jax.ingest.reference import Reference, inherit_metadata, match_view
from serwed_jax.ingest.reused_ids import split_reused_ids
from serwed_jax.ingest.screening import screen_frames
from serwed_jax.ingest.source import FrameKind, ReaderOptions, Source, SourceProfile, TrackView
from serwed_jax.ingest.tables.roles import require_requested_columns
from serwed_jax.ingest.vectors import declare_vector_pairs
from serwed_jax.ingest.views import MAX_VIEW_KM, View, check_size, convert_view_to_pixels
from serwed_jax.runtime.files import PathLike, expand_path
from serwed_jax.splits.holdout import NO_STORM_IDS_WARNING
from serwed_jax.splits.signatures import compute_signatures
from serwed_jax.splits.storms import require_storm_ids

_DEFAULT_SIZE = 32
_MAX_NATIVE_SIZE = 64  # frames up to this side keep their size by default
_SURVEY_FRAME_COUNT = 32


@dataclass(frozen=True)
class ConversionRequest:
    """The arguments of `prepare` of the same names. `like` replaces `view`, `size` and `vectors`."""

    view: int | None = None
    size: int | None = None
    pixel_km: float | None = None
    bright_is_cold: bool | None = None
    frames: int | None = None
    every: float | None = None
    vectors: Sequence[str] = ()
    keep_duplicates: bool = False
    like: Reference | None = None
    expects_labels: bool = True
    view_km: float | None = None

    def __post_init__(self) -> None:
        check_clip_request(self.frames, self.every)
        check_calibration_request(self.pixel_km, self.bright_is_cold)
        if self.view_km is not None and not (isinstance(self.view_km, Real) and 0 < self.view_km <= MAX_VIEW_KM):
            raise SerwedError(f"`view_km` must be above 0 and at most {MAX_VIEW_KM} km, got {self.view_km!r}.")
        if self.size is not None:
            check_size(self.size)
        if self.view is not None and self.view_km is not None:
            raise SerwedError("Give `view` or `view_km`, not both.")


class ConvertedSource(NamedTuple):
    stream: Stream
    view: View
    frame_names: list[str]  # the source of each row of `stream`


def expand_sources(sources: PathLike | Sequence[PathLike]) -> list[Path]:
    return [expand_path(path) for path in ([sources] if isinstance(sources, str | os.PathLike) else sources)]


def convert_sources(
    paths: Sequence[Path], options: ReaderOptions, request: ConversionRequest, scratch_file: IO[bytes]
) -> ConvertedSource:
    """Convert all frames into `scratch_file`, which must stay open until the stream is consumed."""
    options = _pass_request_to_readers(request, options)
    with closing(options.archives):
        source = open_source(paths, options)
        require_requested_columns(options.columns, options.seen_columns)
        source_table = _add_time_columns(source, options)
        if request.frames and request.every:
            find_clip_rows(source_table, request.frames, request.every)  # fail early, before any image is decoded
        kind, view, conversion = _convert_source(source, request, scratch_file)
    profile, frame_shape = source.get_profile(kind), (view.size, view.size, kind.channel_count)
    options.skipped.extend((source.frame_names[row], reason) for row, reason in conversion.failures.items())
    options.skipped.extend(
        (f"{count} in {source.frame_names[row]}", "corrupt pixel values, masked as missing")
        for row, count in conversion.masked_counts.items()
    )
    source_table = mark_synthetic_rows(source_table, source.synthetic_rows, options)
    frame_table, scratch_indices = _sort_converted_rows(source_table, source.preserve_order, conversion)
    scratch_names = [source.frame_names[row] for row in conversion.converted_rows]
    if request.expects_labels:  # an estimator marks such frames instead
        blocks = read_scratch_frames(scratch_file, scratch_indices, frame_shape)
        reasons = screen_frames(blocks, profile.metadata.channels, get_synthetic_mask(frame_table))
        options.skipped.extend((scratch_names[scratch_indices[row]], reason) for row, reason in reasons.items())
        frame_table = frame_table.drop(list(reasons)).reset_index(drop=True)
        scratch_indices = np.delete(scratch_indices, list(reasons))
    frame_names = [scratch_names[index] for index in scratch_indices]
    if request.expects_labels:
        require_storm_ids(frame_table, frame_names)
    metadata = _resolve_metadata(profile, request, view, options)
    options.interpretation.update(describe_frames(metadata, profile, view))
    if not request.keep_duplicates:
        blocks = read_scratch_frames(scratch_file, scratch_indices, frame_shape)
        signatures = compute_signatures(blocks, metadata.vector_pairs)
        frame_table, unique_rows = drop_duplicates(frame_table, signatures, frame_names, options)
        scratch_indices = scratch_indices[unique_rows]
    _add_resizing_note(conversion, view, options)
    if not {"time", "relative_time"} & set(frame_table):
        options.interpretation["time"] = "none"
    if request.expects_labels:
        _add_label_notes(frame_table, options)
    if request.like and not source.is_prepared and not {"lat", "mirrored", "hemisphere", "basin"} & set(frame_table):
        options.add_note("There is no 'lat' column, so every frame is assumed to be of a northern-hemisphere storm.")
    rows = _select_output_rows(frame_table, request.frames, request.every, options)
    blocks = read_scratch_frames(scratch_file, scratch_indices[rows], frame_shape)
    is_southern = np.zeros(len(frame_table), bool) if source.is_prepared else find_southern_rows(frame_table, options)
    stream = mirror_stream(Stream(frame_table, metadata, frame_shape, blocks), rows, is_southern, profile, options)
    first_indices = scratch_indices[rows].reshape(len(rows), -1)[:, 0]
    return ConvertedSource(stream, view, [scratch_names[index] for index in first_indices])


def _pass_request_to_readers(request: ConversionRequest, options: ReaderOptions) -> ReaderOptions:
    """Return `options` with the track's view and the reference's variables. Both share their diagnostics."""
    side_km, size = request.view_km, request.size
    if like := request.like:
        side_km, size = (like.metadata.pixel_km or 0) * like.frame_shape[0], like.frame_shape[0]
        options = replace(options, default_variables=[channel.name for channel in like.metadata.channels])
        if options.track and not side_km:
            raise SerwedError("`track` needs the view in km, and the reference's pixel size is not recorded.")
    if options.track and (request.view, request.pixel_km) != (None, None):
        raise SerwedError("With `track`, the scale comes from the grid's coordinates. Give the view as `view_km`.")
    return replace(options, track_view=TrackView(side_km or TrackView().side_km, size or TrackView().size))


def _resolve_metadata(
    profile: SourceProfile, request: ConversionRequest, view: View, options: ReaderOptions
) -> Metadata:
    """Return the converted frames' metadata: the source's, with what `request` declares."""
    profile = profile._replace(metadata=declare_vector_pairs(profile.metadata, request.vectors))
    if request.pixel_km is not None:
        profile = profile._replace(metadata=declare_pixel_size(profile, request.pixel_km, view, options))
    if request.bright_is_cold is not None:
        profile = profile._replace(metadata=declare_polarity(profile, bool(request.bright_is_cold), options))
    metadata = _rescale_metadata(profile.metadata, view).model_copy(update={"clip_hours": request.every})
    return inherit_metadata(metadata, request.like, options) if request.like else metadata


def _convert_source(
    source: Source, request: ConversionRequest, scratch_file: IO[bytes]
) -> tuple[FrameKind, View, ConversionResult]:
    """Convert all frames to the most common kind, which is estimated from the first frames.

    The conversion is repeated if that estimate was wrong, and if there are corrupt values to mask.
    """

    def resolve_view(kind: FrameKind) -> View:
        profile = source.get_profile(kind)
        shape = profile.frame_shape or (kind.height, kind.width)
        if request.like:
            return match_view(request.like, profile, shape, request.pixel_km)
        side = min(profile.window or min(shape), *shape) if request.view is None else request.view
        if request.view_km:
            side = convert_view_to_pixels(request.view_km, request.pixel_km or profile.metadata.pixel_km, shape)
        default_size = profile.size or (side if side <= _MAX_NATIVE_SIZE and not profile.window else _DEFAULT_SIZE)
        return View(shape, side, min(side, default_size) if request.size is None else request.size)

    kind = _require_most_common_kind(source, survey_frames(source, _SURVEY_FRAME_COUNT))
    try:
        resolve_view(kind)
    except SerwedError:
        kind = survey_frames(source).get_most_common_kind()
    conversion = convert_frames(source, kind, resolve_view(kind), scratch_file)
    if conversion.get_most_common_kind() != kind:
        kind = conversion.get_most_common_kind()
        conversion = convert_frames(source, kind, resolve_view(kind), scratch_file)
    if conversion.extremes:
        extremes = np.stack(conversion.extremes)
        valid_range = find_valid_range(extremes, source.get_profile(kind).metadata.channels)
        if is_out_of_range(extremes, valid_range).any():
            conversion = convert_frames(source, kind, resolve_view(kind), scratch_file, valid_range)
    if not conversion.converted_rows:
        raise _make_no_frames_error(source, conversion)
    return kind, resolve_view(kind), conversion


def _require_most_common_kind(source: Source, survey: ConversionResult) -> FrameKind:
    if not survey.kind_counts:
        raise _make_no_frames_error(source, survey)
    return survey.get_most_common_kind()


def _make_no_frames_error(source: Source, conversion: ConversionResult) -> SerwedError:
    row, reason = next(iter(conversion.failures.items()))
    return SerwedError(
        f"None of the {len(conversion.failures)} frames can be used. {source.frame_names[row]}: {reason}."
    )


def _add_time_columns(source: Source, options: ReaderOptions) -> pd.DataFrame:
    """Normalise the table and its storm ids, and derive the relative time and the wind change per storm."""
    table = source.table
    if "storm" in table and table["storm"].isna().all():
        table = table.drop(columns="storm")
    table = merge_storms(table, options)
    if not source.is_prepared:
        table = split_reused_ids(table, options)
        if _lacks_time_of_day(table):
            options.add_note("The times are dates that several frames share. Add the hour, to get 'wind_change'.")
            table = table.drop(columns="time").assign(date=table["time"].dt.strftime("%Y-%m-%d"))
    return add_wind_change(normalise_table(add_relative_time(table)))


def _lacks_time_of_day(table: pd.DataFrame) -> bool:
    if not {"storm", "time", "wind"} <= set(table) or "relative_time" in table or table["time"].dtype.kind != "M":
        return False
    times = table["time"].dropna()
    return times.equals(times.dt.normalize()) and (table.groupby(["storm", "time"])["wind"].nunique() > 1).any()


def _sort_converted_rows(
    table: pd.DataFrame, preserve_order: bool, conversion: ConversionResult
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the table of the converted frames, and each row's index in the scratch file."""
    table = normalise_table(table.iloc[conversion.converted_rows])
    if not preserve_order:  # so that every file layout of the same frames gives the same dataset
        sort_keys = [name for name in ("storm", "relative_time", "id") if name in table]
        table = table.sort_values(sort_keys, kind="stable")
    return table.reset_index(drop=True), table.index.to_numpy()


def _select_output_rows(
    table: pd.DataFrame, frames: int | None, every: float | None, options: ReaderOptions
) -> np.ndarray:
    """Return indices into `table`: all rows, of shape (N,), or the rows of each clip, of shape (N, K)."""
    if not (frames and every):
        return np.arange(len(table))
    rows = find_clip_rows(table, frames, every)
    if unused_count := len(table) - len(np.unique(rows)):
        options.add_note(f"{unused_count} frames are in no clip: their storm has no frames at the required times.")
    return rows


def _rescale_metadata(metadata: Metadata, view: View) -> Metadata:
    source_pixels = view.window * (metadata.view or min(view.frame_shape)) // min(view.frame_shape)
    pixel_km = metadata.pixel_km and metadata.pixel_km * view.window / view.size
    return metadata.model_copy(update={"view": source_pixels, "pixel_km": pixel_km})


def _add_resizing_note(conversion: ConversionResult, view: View, options: ReaderOptions) -> None:
    if resized_count := sum(count for kind, count in conversion.kind_counts.items() if kind[:2] != view.frame_shape):
        options.add_note(
            f"{resized_count} frames differed from the common size of "
            f"{view.frame_shape[1]}x{view.frame_shape[0]} px, and were resized or skipped."
        )


def _add_label_notes(table: pd.DataFrame, options: ReaderOptions) -> None:
    """Report missing labels, storm ids or times."""
    if "label" not in table:
        options.add_note(
            "There is no wind or class column, so training is unconditional. Add one with `table` or `columns`."
        )
    elif unlabelled_count := int(table["wind" if "wind" in table else "label"].isna().sum()):
        options.add_note(
            f"{unlabelled_count} frames have no {'wind' if 'wind' in table else 'class'}; "
            "that condition is masked for them in training."
        )
    if "storm" not in table:
        options.add_note(NO_STORM_IDS_WARNING)
    elif "wind" in table and (cause := describe_unreadable_time(table)):
        options.add_note(f"There is no 'wind_change' column. {cause}")
