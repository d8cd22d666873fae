"""Redraw the samples that are near-copies of training frames."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from serwed_jax.data.dataset import Dataset
from serwed_jax.errors import SerwedError, warn_user
from serwed_jax.metrics.copying import CopyDetector
from serwed_jax.runtime.progress import logger
from serwed_jax.settings.fields import MAX_SEED

_SEED_INCREMENT = 1_000_003
_MAX_TABLE_ATTEMPTS = 5


class RedrawResult(NamedTuple):
    images: np.ndarray
    attempts: np.ndarray  # the zero-based attempt that produced each image
    copy_rows: np.ndarray  # indices of the rows that are still near-copies
    copy_count: int  # summed over all attempts


def derive_seed(seed: int, attempt: int) -> int:
    return (int(seed) + attempt * _SEED_INCREMENT) % (MAX_SEED + 1)


def redraw_copies(
    draw_images: Callable[[np.ndarray, int], np.ndarray],
    row_count: int,
    copy_detector: CopyDetector | None,
    seed: int,
    max_attempts: int,
) -> RedrawResult:
    """Call `draw_images(rows, seed)` for all rows, then retry the near-copies with derived seeds."""
    rows, attempts, copy_count = np.arange(row_count), np.zeros(row_count, int), 0
    images = np.array(draw_images(rows, seed))
    for attempt in range(max_attempts):
        if attempt:
            images[rows], attempts[rows] = draw_images(rows, derive_seed(seed, attempt)), attempt
        rows = rows[copy_detector.detect_copies(images[rows])] if copy_detector else rows[:0]
        copy_count += len(rows)
        if not len(rows):
            break
    return RedrawResult(images, attempts, rows, copy_count)


def draw_without_copies(
    draw_images: Callable[[pd.DataFrame, int], np.ndarray],
    requested_table: pd.DataFrame,
    copy_detector: CopyDetector | None,
    seed: int,
    max_attempts: int = _MAX_TABLE_ATTEMPTS,
) -> tuple[Dataset, int]:
    """Call `draw_images(table, seed)` for the rows of `requested_table`, and redraw near-copies.

    Return the samples and the near-copy count. Rows that are near-copies in every attempt are dropped.
    """
    if copy_detector is None:
        warn_user("Near-copy detection was skipped: it requires at least 3 training storms.")

    def draw_rows(rows: np.ndarray, attempt_seed: int) -> np.ndarray:
        logger.info(f"Drawing {len(rows)} samples{' again' if attempt_seed != seed else ''}.")
        return draw_images(requested_table.iloc[rows], attempt_seed)

    images, attempts, copy_rows, copy_count = redraw_copies(
        draw_rows, len(requested_table), copy_detector, seed, max_attempts
    )
    if len(copy_rows):
        warn_user(
            f"{len(copy_rows)} samples are missing: at their wind or class, "
            f"all {max_attempts} attempts were near-copies of training frames."
        )
    if len(copy_rows) == len(requested_table):
        raise SerwedError("Every sample is a near-copy of a training frame. Train for fewer steps or on more storms.")
    table = requested_table.assign(seed=[derive_seed(seed, attempt) for attempt in attempts.tolist()], synthetic=True)
    order = np.argsort(attempts, kind="stable")
    return Dataset(images, table).select(order[~np.isin(order, copy_rows)]), copy_count
