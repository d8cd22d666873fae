"""Decode and resample a source's frames on all cores, into a scratch file that keeps memory use constant."""

from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import batched
from typing import IO, NamedTuple

import numpy as np

from serwed_jax.data.corruption import mask_values
from serwed_jax.data.dataset import iterate_block_slices
from serwed_jax.ingest.source import FrameKind, Source
from serwed_jax.ingest.views import View
from serwed_jax.runtime.progress import show_progress
from serwed_jax.runtime.threads import get_thread_count, limit_blas_threads

_LUMINANCE_WEIGHTS = np.array([[0.299], [0.587], [0.114]], np.float32)
_FRAMES_PER_TASK = 16


@dataclass
class ConversionResult:
    kind_counts: Counter[FrameKind] = field(default_factory=Counter)
    converted_rows: list[int] = field(default_factory=list)  # in the scratch file's order
    failures: dict[int, str] = field(default_factory=dict)  # row -> reason
    extremes: list[np.ndarray] = field(default_factory=list)  # (2, C) per converted row; empty for 8-bit frames
    masked_counts: dict[int, int] = field(default_factory=dict)  # row -> count of corrupt values

    def get_most_common_kind(self) -> FrameKind:
        return max(self.kind_counts, key=lambda kind: (self.kind_counts[kind], kind))


def survey_frames(source: Source, max_frames: int | None = None) -> ConversionResult:
    """Count the kinds of the first `max_frames` decodable frames, or of all frames if it is None."""
    survey = ConversionResult()
    for row, load_frame in source.iterate_frames():
        try:
            survey.kind_counts[FrameKind.describe_frame(load_frame())] += 1
        except ValueError as error:
            survey.failures[row] = str(error)
        if survey.kind_counts.total() == max_frames:
            break
    return survey


class _ConvertedFrame(NamedTuple):
    frame: np.ndarray
    extremes: np.ndarray | None = None
    masked_count: int = 0


@limit_blas_threads()
def convert_frames(
    source: Source, target_kind: FrameKind, view: View, scratch_file: IO[bytes], valid_range: np.ndarray | None = None
) -> ConversionResult:
    """Resample every frame to `view` and write it to `scratch_file` as float32.

    Values outside `valid_range` (2, C) are masked first, because the area mean would spread them.
    """

    def convert_frame(
        item: tuple[int, Callable[[], np.ndarray]],
    ) -> tuple[int, FrameKind | None, _ConvertedFrame | str]:
        row, load_frame = item
        frame_kind = None
        try:
            frame_kind = FrameKind.describe_frame(frame := load_frame())
            return row, frame_kind, _convert_to_kind(frame, target_kind, view, valid_range)
        except ValueError as error:
            return row, frame_kind, str(error)

    result = ConversionResult()
    scratch_file.seek(0)
    thread_count = get_thread_count()
    with show_progress("Reading", len(source.table)) as advance_progress, ThreadPoolExecutor(thread_count) as pool:
        tasks = batched(source.iterate_frames(), _FRAMES_PER_TASK, strict=False)
        for outcomes in pool.map(lambda task: list(map(convert_frame, task)), tasks, buffersize=2 * thread_count):
            for row, frame_kind, outcome in outcomes:
                if frame_kind:
                    result.kind_counts[frame_kind] += 1
                if isinstance(outcome, str):
                    result.failures[row] = outcome
                    continue
                result.converted_rows.append(row)
                scratch_file.write(outcome.frame.tobytes())
                if outcome.extremes is not None:
                    result.extremes.append(outcome.extremes)
                if outcome.masked_count:
                    result.masked_counts[row] = outcome.masked_count
            advance_progress(len(outcomes))
    return result


def read_scratch_frames(
    scratch_file: IO[bytes], indices: np.ndarray, frame_shape: tuple[int, ...]
) -> Iterator[np.ndarray]:
    """Yield blocks of the frames at `indices`, which has shape (N,) for frames or (N, K) for clips."""
    bytes_per_frame = 4 * int(np.prod(frame_shape))

    def read_frame_bytes(index: int) -> bytes:
        scratch_file.seek(index * bytes_per_frame)
        return scratch_file.read(bytes_per_frame)

    for rows in iterate_block_slices((*indices.shape, *frame_shape)):
        content = bytearray().join(map(read_frame_bytes, indices[rows].ravel()))
        yield np.frombuffer(content, np.float32).reshape(*indices[rows].shape, *frame_shape)


def _convert_to_kind(
    frame: np.ndarray, target: FrameKind, view: View, valid_range: np.ndarray | None
) -> _ConvertedFrame:
    """Resample `frame` to `view` and to the channels of `target`, or raise ValueError with the reason to skip it."""
    actual = FrameKind.describe_frame(frame)
    if abs(actual.height * target.width / max(actual.width * target.height, 1) - 1) > 0.02:
        raise ValueError(f"aspect ratio differs from the most common size, {target.width}x{target.height} px")
    if actual.bit_depth != target.bit_depth:
        raise ValueError(f"{actual.bit_depth} pixels, expected {target.bit_depth}")
    if actual.channel_count != target.channel_count and (
        target.bit_depth != "8-bit" or {actual.channel_count, target.channel_count} != {1, 3}
    ):
        raise ValueError(f"{actual.channel_count} channels, expected {target.channel_count}")
    if isinstance(frame, np.ma.MaskedArray):
        frame = frame.astype(np.float32).filled(np.nan)
    extremes, masked_count = None, 0
    if target.bit_depth != "8-bit":  # every 8-bit value is valid
        (frame,), (extremes,), (masked_count,) = mask_values(frame[None], valid_range)
    resampled = view.resample_frame(frame)
    if frame.dtype.kind == "f" and 2 * np.isnan(resampled).sum() > resampled.size:
        raise ValueError(f"over half of the view is {'corrupt or ' * bool(masked_count)}missing")
    if actual.channel_count != target.channel_count:
        resampled = resampled @ _LUMINANCE_WEIGHTS if target.channel_count == 1 else resampled.repeat(3, axis=-1)
    return _ConvertedFrame(resampled, extremes, int(masked_count))
