"""Builds the measured, stratum-matched sets of frames that the scorecard compares."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from serwed_jax.data.dataset import Dataset
from serwed_jax.data.labels import has_wind_class_labels, has_winds
from serwed_jax.errors import SerwedError
from serwed_jax.metrics.frames import FittedMetrics, MeasuredFrames
from serwed_jax.metrics.gaussian import draw_gaussian_samples
from serwed_jax.metrics.resampling import compute_storm_groups
from serwed_jax.metrics.strata import compute_strata, draw_matching_rows, pair_rows, subsample_rows
from serwed_jax.runs.real_frames import RealFrames
from serwed_jax.splits.storms import get_storm_ids

MAX_HELD_OUT_FRAMES = 2000
_MAX_SAMPLES = 5000
_MAX_TRAINING_FRAMES = 10_000
_MAX_PIXELS_PER_SET = 1 << 25  # bounds the memory, whatever the frame size
_MIN_PAIRS = 20


@dataclass(frozen=True)
class RareEndSets:
    """The frames at `strong` knots and above."""

    strong: float
    training: MeasuredFrames
    held_out: MeasuredFrames
    paired: dict[str, MeasuredFrames] | None


@dataclass(frozen=True)
class EvaluationSets:
    training: MeasuredFrames
    held_out: MeasuredFrames
    held_out_storms: np.ndarray  # the storm id of each held-out frame, where known
    samples: MeasuredFrames
    # `real` and `gaussian`, with the strata of `samples` where the training frames have them
    baselines: dict[str, MeasuredFrames]
    # `held_out`, `samples`, `real` and `gaussian`, whose rows i are in the same stratum
    paired: dict[str, MeasuredFrames] | None
    rare_end: RareEndSets | None  # None if the real frames have no wind
    has_wind_classes: bool  # whether `label` holds wind classes
    target_column: str | None  # the column whose fidelity is checked
    notes: list[str]


def compute_frame_limit(dataset: Dataset, max_count: int) -> int:
    return max(200, min(max_count, _MAX_PIXELS_PER_SET // dataset.images[0].size))


def has_integer_pixels(images: np.ndarray) -> bool:
    """Return whether over 90% of the frames are integer-valued."""
    return bool(np.mean((images % 1 == 0).all(axis=(1, 2, 3))) > 0.9)


def build_sets(
    real: RealFrames, samples: Dataset, condition_columns: list[str], strong: float, rng: np.random.Generator
) -> EvaluationSets:
    """Measure and match the sets. `samples` come from `flatten_clips`, conditioned on `condition_columns`."""
    dataset, notes = real.dataset, []
    stratum_columns = _find_shared_columns(real, samples)
    has_wind_classes = has_wind_class_labels(dataset.table)
    strata = compute_strata(dataset.table, stratum_columns)
    training = dataset.select(
        _subsample_common_strata(real.training, strata, compute_frame_limit(dataset, _MAX_TRAINING_FRAMES))
    )
    held_out = dataset.select(
        subsample_rows(real.held_out[strata[real.held_out] != ""], compute_frame_limit(dataset, MAX_HELD_OUT_FRAMES))
    )
    sample_strata = compute_strata(samples.table, stratum_columns)
    if unconditioned_count := int((sample_strata == "").sum()):
        notes.append(
            f"{unconditioned_count} samples have no {' or '.join(stratum_columns)}, "
            "so only the copying check includes them."
        )
    samples = samples.select(
        _subsample_common_strata(np.arange(len(samples)), sample_strata, compute_frame_limit(dataset, _MAX_SAMPLES))
    )
    if min(len(training), len(held_out)) < _MIN_PAIRS:
        raise SerwedError(
            f"Scoring needs at least {_MIN_PAIRS} training frames and {_MIN_PAIRS} held-out frames, "
            f"got {len(training)} and {len(held_out)}."
        )
    if incomplete_count := sum(
        int(np.isnan(frames.images).any(axis=(1, 2, 3)).sum()) for frames in (training, held_out, samples)
    ):
        notes.append(f"{incomplete_count} frames have missing pixels, which were filled with the frame's mean.")
    training, held_out, samples = map(_fill_missing_pixels, (training, held_out, samples))

    target_column = next((name for name in stratum_columns if name in condition_columns), None)
    if target_column is None:
        notes.append(
            "Label fidelity was not checked: the samples are not conditioned on a wind or class that the data has."
        )
    fitted_metrics, measured_training = FittedMetrics.fit_and_measure(
        training, compute_storm_groups(training.table), stratum_columns, target_column
    )
    # Samples are rounded if real frames are, or the two-sample test would detect the difference.
    is_integer_valued = has_integer_pixels(training.images)
    lower_limits, upper_limits = np.array(
        [channel.limits or (-np.inf, np.inf) for channel in dataset.metadata.channels], np.float32
    ).T

    def measure_generated(images: np.ndarray, table: pd.DataFrame, groups: np.ndarray) -> MeasuredFrames:
        return fitted_metrics.measure_frames(images.round() if is_integer_valued else images, table, groups)

    def draw_baselines(frames: MeasuredFrames, training: MeasuredFrames) -> dict[str, MeasuredFrames]:
        rows = draw_matching_rows(frames["stratum"], training["stratum"], training["group"], rng)
        gaussian_images = draw_gaussian_samples(
            training.images,
            training["stratum"],
            frames["stratum"],
            rng,
            dataset.metadata.vector_pairs,
        )
        return {
            "real": training.select_rows(rows[rows >= 0]),
            "gaussian": measure_generated(
                gaussian_images.clip(lower_limits, upper_limits), frames.table, frames["group"]
            ),
        }

    def pair_sets(
        training: MeasuredFrames, held_out: MeasuredFrames, samples: MeasuredFrames
    ) -> dict[str, MeasuredFrames] | None:
        strata = np.where(np.isin(held_out["stratum"], training["stratum"]), held_out["stratum"], "")
        real_rows, sample_rows = pair_rows(strata, samples["stratum"])
        if len(real_rows) < _MIN_PAIRS:
            return None
        paired = {"held_out": held_out.select_rows(real_rows), "samples": samples.select_rows(sample_rows)}
        return paired | draw_baselines(paired["held_out"], training)

    measured_held_out = fitted_metrics.measure_frames(
        held_out.images, held_out.table, compute_storm_groups(held_out.table)
    )
    # Samples are independent, except for the frames of one clip and for real frames that share a storm id.
    has_storm_ids = "storm" in samples.table and samples.table["storm"].nunique() > 1
    measured_samples = measure_generated(
        samples.images, samples.table, compute_storm_groups(samples.table) if has_storm_ids else samples["clip"]
    )
    measured_sets = measured_training, measured_held_out, measured_samples
    if (paired := pair_sets(*measured_sets)) is None:
        notes.append(
            f"Fewer than {_MIN_PAIRS} samples share a wind or class with the held-out frames, so realism was not "
            "scored. Draw samples at those frames' winds."
        )
    baselines, rare_end = draw_baselines(measured_samples, measured_training), None
    if has_winds(dataset.table):
        rare_sets = [frames.select_rows(find_strong_rows(frames.table, strong)) for frames in measured_sets]
        rare_end = RareEndSets(strong, rare_sets[0], rare_sets[1], pair_sets(*rare_sets))
    return EvaluationSets(
        measured_training,
        measured_held_out,
        get_storm_ids(held_out.table).to_numpy(),
        measured_samples,
        baselines,
        paired,
        rare_end,
        has_wind_classes,
        target_column,
        notes,
    )


def find_class_rows(table: pd.DataFrame, label: object) -> np.ndarray:
    return np.flatnonzero((table["label"] == label).fillna(False))


def find_strong_rows(table: pd.DataFrame, strong: float) -> np.ndarray:
    return np.flatnonzero(table["wind"] >= strong) if "wind" in table else np.zeros(0, int)


def _find_shared_columns(real: RealFrames, samples: Dataset) -> list[str]:
    tables = [samples.table, *(real.dataset.table.iloc[rows] for rows in (real.training, real.held_out))]
    shared = [
        name for name in ("wind", "label") if all(name in table and table[name].notna().any() for table in tables)
    ]
    if has_wind_class_labels(samples.table) and not has_wind_class_labels(real.dataset.table):
        return [name for name in shared if name == "wind"]  # the samples' labels are not the data's classes
    return shared


def _subsample_common_strata(rows: np.ndarray, strata: np.ndarray, max_count: int) -> np.ndarray:
    """Return about `max_count` of the `rows` that have a stratum, by capping the size of the largest strata."""
    row_strata = strata[rows]
    rows_by_stratum = [rows[row_strata == name] for name in np.unique(row_strata) if name]
    sizes = np.array([len(stratum_rows) for stratum_rows in rows_by_stratum])
    cap = next((cap for cap in range(max_count, 0, -10) if np.minimum(sizes, cap).sum() <= max_count), 1)
    return np.sort(np.concatenate([rows[:0], *(subsample_rows(stratum_rows, cap) for stratum_rows in rows_by_stratum)]))


def _fill_missing_pixels(dataset: Dataset) -> Dataset:
    images = np.ma.masked_invalid(dataset.images)
    if not images.mask.any():
        return dataset
    means = images.mean(axis=(1, 2), keepdims=True).filled(images.mean())
    return Dataset(np.where(images.mask, means, dataset.images), dataset.table, dataset.metadata)
