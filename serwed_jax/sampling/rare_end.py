"""Choose the winds or classes to generate in order to oversample the rare end of a training set."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from serwed_jax.errors import SerwedError
from serwed_jax.runs.record import RunRecord

BIN_WIDTH_KNOTS = 5
_MIN_SAMPLES_PER_FRAME, _MAX_SAMPLES_PER_FRAME = 3, 9
_TARGET_SAMPLE_COUNT = 20_000  # an estimator memorises fewer in its best number of steps

type ValueFilter = Callable[[np.ndarray], np.ndarray]  # returns a mask of the values that may be generated


class Mix(NamedTuple):
    """The distribution of an augmented set."""

    rare_share: float  # the fraction that fills the rare end; the rest follows the real distribution
    top_weight: float  # the filled count of the highest wind bin over that of the median's


# A regression shrinks its estimates towards the mean, most of all at the highest wind. More weight there offsets it.
RISING_MIX = Mix(0.6, 4)
FLAT_MIX = Mix(0.5, 1)


class EmptyRareEndError(SerwedError):
    """The `ValueFilter` rejects every wind bin at the rare end."""


def choose_rare_column(record: RunRecord) -> str:
    """Return the condition that defines the rare end. User-defined classes take precedence over the wind."""
    columns = {condition.column for condition in record.conditions}
    if not columns & {"wind", "label"}:
        raise SerwedError("The run is not conditioned on wind or label, so it cannot sample the rare end.")
    return "wind" if "wind" in columns and ("label" not in columns or record.labels_are_wind_classes) else "label"


def choose_sample_count(frame_count: int) -> int:
    return min(max(_TARGET_SAMPLE_COUNT, _MIN_SAMPLES_PER_FRAME * frame_count), _MAX_SAMPLES_PER_FRAME * frame_count)


def _allow_all_values(values: np.ndarray) -> np.ndarray:
    return np.ones(len(values), bool)


def draw_augmentation_values(
    table: pd.DataFrame,
    n: int,
    column: str,
    rng: np.random.Generator,
    is_allowed: ValueFilter = _allow_all_values,
    mix: Mix = RISING_MIX,
) -> pd.Series:
    """Return `n` values of `column` to generate, at the rare end until those are their share of the augmented set.

    The others follow the distribution of `table`, because a larger rare share biases an estimator's predictions
    upwards. Winds that `is_allowed` rejects are replaced by others at the rare end.
    """
    values = table[column].dropna() if column in table else pd.Series([])
    if values.empty:
        raise SerwedError(f"The training frames have no values in column {column!r}, so the rare end is undefined.")
    resampled_count = max(0, int((1 - mix.rare_share) * (n + len(values))) - len(values))
    resampled_values = values.iloc[np.resize(rng.permutation(len(values)), resampled_count)]
    resampled_values = resampled_values[is_allowed(resampled_values.to_numpy())]
    rare_values = draw_rare_values(
        pd.concat([values, resampled_values]).to_frame(), n - len(resampled_values), column, rng, is_allowed, mix
    )
    return pd.concat([resampled_values, rare_values], ignore_index=True)


def draw_rare_values(
    table: pd.DataFrame,
    n: int,
    column: str,
    rng: np.random.Generator,
    is_allowed: ValueFilter = _allow_all_values,
    mix: Mix = RISING_MIX,
) -> pd.Series:
    """Return `n` values of `column`, allocated to the histogram bins with the lowest counts per weight first.

    Winds lie between the median and the maximum of `table`, because weak storms are not part of the rare end.
    A bin is skipped if `is_allowed` rejects its centre.
    """
    values = table[column].dropna()
    if column != "wind":
        counts = values.value_counts().sort_index()
        return pd.Series(
            counts.index.repeat(_allocate_increments(counts.to_numpy(), np.ones(len(counts)), n)), name=column
        )
    median_wind, max_wind = values.median(), values.max()
    counts, bin_edges = np.histogram(
        values, max(1, round((max_wind - median_wind) / BIN_WIDTH_KNOTS)), (median_wind, max_wind)
    )
    bin_centres = ((bin_edges[:-1] + bin_edges[1:]) / 2).round().clip(median_wind, max_wind)
    if not len(allowed_bins := np.flatnonzero(is_allowed(bin_centres))):
        raise EmptyRareEndError(f"The run can draw no wind at the rare end, {median_wind:g} to {max_wind:g} kt.")
    weights = np.linspace(1, mix.top_weight, len(counts))
    bin_indices = np.repeat(allowed_bins, _allocate_increments(counts[allowed_bins], weights[allowed_bins], n))
    winds = rng.uniform(bin_edges[bin_indices], bin_edges[bin_indices + 1]).round().clip(median_wind, max_wind)
    return pd.Series(np.where(is_allowed(winds), winds, bin_centres[bin_indices]), name=column)


def _allocate_increments(counts: np.ndarray, weights: np.ndarray, n: int) -> np.ndarray:
    """Return the increments to `counts` that sum to `n` and maximise the minimum count per weight."""
    order = np.argsort(counts / weights)
    cumulative_counts, cumulative_weights = counts[order].cumsum(), weights[order].cumsum()
    level = ((n + cumulative_counts) / cumulative_weights).min()
    increments = np.maximum(level * weights - counts, 0)
    return np.diff(np.round(np.cumsum(increments)), prepend=0).astype(int)
