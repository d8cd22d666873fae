"""Draw the samples of a table of conditions in the data's units, without near-copies of training frames."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from serwed_jax.data.scaling import Scaler
from serwed_jax.errors import SerwedError, format_list
from serwed_jax.metrics.copying import CopyDetector
from serwed_jax.sampling.batches import BatchSampler
from serwed_jax.sampling.redrawing import redraw_copies
from serwed_jax.sampling.requests import MAX_SAMPLES

_MAX_ATTEMPTS = 20
_VALUES_PER_CHUNK = 1 << 22  # spans many batches, so that their near-copies are redrawn together


@dataclass(frozen=True)
class SampleDrawer:
    sampler: BatchSampler
    scaler: Scaler
    table: pd.DataFrame  # the conditions of `sampler`
    copy_detector: CopyDetector | None  # None keeps near-copies

    def draw_images(self, rows: np.ndarray, seed: int, indices: np.ndarray | None = None) -> np.ndarray:
        """Return raw samples, which may be near-copies."""
        return self.scaler.restore_images(np.concatenate(list(self.sampler.draw_blocks(rows, seed, indices))))

    def iterate_blocks(self, seed: int) -> Iterator[np.ndarray]:
        rows = np.arange(len(self.table))
        if self.copy_detector is None:
            return map(self.scaler.restore_images, self.sampler.draw_blocks(rows, seed))
        return (self._redraw_chunk(chunk, seed) for chunk in self._split_rows(rows))

    def iterate_sweep(self, seed: int, scene_count: int) -> Iterator[np.ndarray]:
        """Yield the samples of a table with `scene_count` consecutive rows per condition, which share their noise.

        A scene that is a near-copy under any condition is replaced under all, so the scenes are screened first.
        """
        rows, indices = np.arange(len(self.table)), np.arange(scene_count)
        if self.copy_detector:
            indices = self._screen_scenes(self.copy_detector, seed, scene_count)
        yield from map(self.scaler.restore_images, self.sampler.draw_blocks(rows, seed, indices[rows % scene_count]))

    def _screen_scenes(self, detector: CopyDetector, seed: int, scene_count: int) -> np.ndarray:
        """Return a noise index for each scene that gives no near-copy."""
        rows = np.arange(len(self.table)).reshape(-1, scene_count)
        indices, pending_scenes = np.arange(scene_count), np.arange(scene_count)
        for _ in range(_MAX_ATTEMPTS):
            chunks = self._split_rows(rows[:, pending_scenes].ravel())
            copy_rows = np.concatenate(
                [
                    chunk[detector.detect_copies(self.draw_images(chunk, seed, indices[chunk % scene_count]))]
                    for chunk in chunks
                ]
            )
            if not len(copy_rows):
                return indices
            pending_scenes = np.unique(copy_rows % scene_count)
            indices[pending_scenes] += MAX_SAMPLES  # an index that no other scene has, for any `scene_count`
        raise make_near_copy_error(_MAX_ATTEMPTS, self.table.iloc[copy_rows[0]])

    def _split_rows(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        batch_size = self.sampler.batch_size
        chunk_length = batch_size * max(1, _VALUES_PER_CHUNK // (batch_size * self.sampler.image_size))
        return (rows[start : start + chunk_length] for start in range(0, len(rows), chunk_length))

    def _redraw_chunk(self, chunk: np.ndarray, seed: int) -> np.ndarray:
        def draw_images(indices: np.ndarray, attempt_seed: int) -> np.ndarray:
            return self.draw_images(chunk[indices], attempt_seed)

        result = redraw_copies(draw_images, len(chunk), self.copy_detector, seed, _MAX_ATTEMPTS)
        if len(result.copy_rows):
            copy_rows = chunk[result.copy_rows]
            raise make_near_copy_error(_MAX_ATTEMPTS, self.table.iloc[copy_rows[0]])
        return result.images


def make_near_copy_error(count: int, conditions: pd.Series) -> SerwedError:
    description = format_list(f"{name} {value}" for name, value in conditions.items())
    return SerwedError(
        f"{count} consecutive samples were near-copies of training frames (conditions: {description}). "
        "Train for fewer steps or on more storms, or accept near-copies with `keep_copies=True`."
    )
