"""Choose the winds of an augmented set among those that the run can draw."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from serwed_jax.errors import SerwedError, format_list, warn_user
from serwed_jax.metrics.copying import CopyDetector
from serwed_jax.sampling.rare_end import BIN_WIDTH_KNOTS, RISING_MIX, EmptyRareEndError, Mix, draw_augmentation_values
from serwed_jax.sampling.redrawing import derive_seed

_PROBE_SAMPLES_PER_BIN = 30
_MAX_COPY_RATE = 0.5
_BIN_OFFSETS_KNOTS = np.arange(BIN_WIDTH_KNOTS) - BIN_WIDTH_KNOTS // 2  # the integer winds around a bin's centre


def choose_drawable_winds(
    table: pd.DataFrame,
    n: int,
    training_winds: np.ndarray,
    draw_images: Callable[[pd.DataFrame, int], np.ndarray],
    copy_detector: CopyDetector | None,
    seed: int,
    mix: Mix = RISING_MIX,
) -> pd.Series:
    """Return `n` winds in knots, as `draw_augmentation_values` does, and warn of the winds that were excluded.

    Winds outside the range of `training_winds` are excluded. So is each bin whose near-copy rate exceeds 0.5 in a
    probe: the samples that pass the detector there are still variations of the same few training frames.
    """
    min_wind, max_wind = training_winds.min(), training_winds.max()
    probed_bins, copied_bins = np.zeros(0, int), np.zeros(0, int)

    def is_in_range(winds: np.ndarray) -> np.ndarray:
        winds = winds.astype(training_winds.dtype)
        return (min_wind <= winds) & (winds <= max_wind)

    def is_allowed(winds: np.ndarray) -> np.ndarray:
        return is_in_range(winds) & ~np.isin(_compute_bin_indices(winds), copied_bins)

    def describe_exclusions() -> list[str]:
        messages, real_winds = [], table["wind"].dropna().to_numpy()
        if not is_in_range(real_winds).all():
            messages.append(
                f"No samples outside {min_wind:g} to {max_wind:g} kt, the run's training range: `data` spans "
                f"{real_winds.min():g} to {real_winds.max():g} kt. To fill the other winds, train on `data`."
            )
        if len(copied_bins):
            messages.append(
                f"No samples at {_format_bin_ranges(copied_bins, min_wind, max_wind)}, where most are near-copies of "
                "training frames. To fill those winds, train on more storms that reach them, or for fewer steps."
            )
        return messages

    while True:  # excluding a bin moves its samples to other bins, which may not have been probed yet
        try:
            winds = draw_augmentation_values(table, n, "wind", np.random.default_rng(seed), is_allowed, mix)
        except EmptyRareEndError as error:
            raise SerwedError(" ".join([str(error), *describe_exclusions()])) from None
        new_bins = np.setdiff1d(_compute_bin_indices(winds.to_numpy()), probed_bins)
        if copy_detector is None or not len(new_bins):
            break
        probe_winds = BIN_WIDTH_KNOTS * new_bins[:, None] + np.resize(_BIN_OFFSETS_KNOTS, _PROBE_SAMPLES_PER_BIN)
        probe_table = pd.DataFrame({"wind": probe_winds.ravel().clip(min_wind, max_wind)})
        is_copy = copy_detector.detect_copies(draw_images(probe_table, derive_seed(seed, -1)))
        copy_rates = is_copy.reshape(probe_winds.shape).mean(axis=1)
        probed_bins = np.union1d(probed_bins, new_bins)
        copied_bins = np.union1d(copied_bins, new_bins[copy_rates > _MAX_COPY_RATE])
    for message in describe_exclusions():
        warn_user(message)
    return winds


def _compute_bin_indices(winds: np.ndarray) -> np.ndarray:
    """Bins are centred on multiples of 5 kt, the resolution of best tracks."""
    return np.round(winds / BIN_WIDTH_KNOTS).astype(int)


def _format_bin_ranges(bin_indices: np.ndarray, min_wind: float, max_wind: float) -> str:
    """Format sorted `bin_indices` as ranges of winds, merging adjacent bins: '98 to 102 kt, 138 to 150 kt'."""
    groups = np.split(bin_indices, np.flatnonzero(np.diff(bin_indices) > 1) + 1)
    bounds = ((BIN_WIDTH_KNOTS * group[[0, -1]] + _BIN_OFFSETS_KNOTS[[0, -1]]) for group in groups)
    return format_list("{:g} to {:g} kt".format(*pair.clip(min_wind, max_wind)) for pair in bounds)
