"""Scores of whole clips: the frame-to-frame correlation and the development of the eye."""

from typing import Any

import numpy as np
import pandas as pd

from serwed_jax.data.dataset import Dataset
from serwed_jax.data.times import CHANGE_HOURS, RAPID_GAIN_KNOTS
from serwed_jax.evaluation.sets import MAX_HELD_OUT_FRAMES, compute_frame_limit
from serwed_jax.metrics.frames import find_structure_channel
from serwed_jax.metrics.resampling import (
    compute_bootstrap_weights,
    compute_storm_groups,
    draw_storm_set_means,
    summarise_bootstrap,
)
from serwed_jax.metrics.strata import compute_strata, draw_matching_rows, subsample_rows
from serwed_jax.physics.structure import compute_structure_statistics
from serwed_jax.runs.real_frames import RealFrames

_STEADY_KNOTS = 5
_EXAMPLE_COUNT = 4
INTENSITY_TRENDS = {
    f"gaining {RAPID_GAIN_KNOTS} kt or more in {CHANGE_HOURS} h": (RAPID_GAIN_KNOTS, np.inf),
    f"steady within {_STEADY_KNOTS} kt": (-_STEADY_KNOTS, _STEADY_KNOTS),
}


def group_rows_by_trend(table: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return the row indices of each of the `INTENSITY_TRENDS` that occurs in `table`."""
    change = table.select_dtypes("number").get("wind_change", pd.Series([]))
    return {
        name: rows for name, bounds in INTENSITY_TRENDS.items() if len(rows := np.flatnonzero(change.between(*bounds)))
    }


def compute_frame_correlation(clips: np.ndarray) -> np.ndarray:
    """Return each clip's pixel correlation between consecutive frames, averaged over steps and channels."""
    centred = np.nan_to_num(clips - np.nanmean(clips, axis=(2, 3), keepdims=True))
    centred /= np.sqrt((centred**2).sum(axis=(2, 3), keepdims=True)) + 1e-30
    return (centred[:, 1:] * centred[:, :-1]).sum(axis=(2, 3)).mean(axis=(1, 2))


def score_clips(
    real: RealFrames, samples: Dataset, rng: np.random.Generator
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Return the clip scores, and real and generated example clips of each intensity trend."""
    max_clips = compute_frame_limit(real.dataset, MAX_HELD_OUT_FRAMES)
    training, held_out = (
        real.dataset.select(subsample_rows(rows, max_clips)) for rows in (real.training, real.held_out)
    )
    samples = samples.select(subsample_rows(np.arange(len(samples)), max_clips))
    trends, examples, training_rows_by_trend = [], [], group_rows_by_trend(training.table)
    for name, rows in group_rows_by_trend(samples.table).items():
        if name in training_rows_by_trend:
            pair = {"samples": samples.select(rows)}
            pair["real"] = _draw_matching_clips(pair["samples"], training.select(training_rows_by_trend[name]), rng)
            trends.append(
                {"name": name} | {set_name: _summarise_eye_development(clips) for set_name, clips in pair.items()}
            )
            examples.append(
                {"name": name}
                | {set_name: rng.permutation(clips.images)[:_EXAMPLE_COUNT] for set_name, clips in pair.items()}
            )
    scores = {
        "frames": samples.images.shape[1],
        "hours": real.dataset.metadata.clip_hours,
        "correlation": _score_continuity(samples, training, held_out, rng),
        "courses": trends,
    }
    return scores, examples


def _draw_matching_clips(samples: Dataset, real: Dataset, rng: np.random.Generator) -> Dataset:
    """Draw real clips with the samples' distribution of initial winds. Return all of `real` if none matches."""
    columns = ["wind"] if "wind" in samples.table and "wind" in real.table else []
    rows = draw_matching_rows(
        compute_strata(samples.table, columns),
        compute_strata(real.table, columns),
        compute_storm_groups(real.table),
        rng,
    )
    return real.select(rows[rows >= 0]) if (rows >= 0).any() else real


def _score_continuity(
    samples: Dataset, training: Dataset, held_out: Dataset, rng: np.random.Generator
) -> dict[str, Any]:
    """Score the frame-to-frame correlation.

    The check fails when the samples' mean is outside the central 95% of the means of random sets of training
    storms, each with as many storms as are held out.
    """

    def summarise_correlation(images: np.ndarray, groups: np.ndarray) -> dict[str, Any]:
        return summarise_bootstrap(
            compute_bootstrap_weights(groups) @ compute_frame_correlation(images), len(np.unique(groups))
        )

    matched = _draw_matching_clips(samples, training, rng)
    unrelated = np.stack([rng.permutation(frames) for frames in matched.images.swapaxes(0, 1)], axis=1)
    storm_count = len(np.unique(compute_storm_groups(held_out.table)))
    null_means = draw_storm_set_means(
        compute_frame_correlation(training.images), compute_storm_groups(training.table), storm_count, rng
    )
    lower_limit, upper_limit = np.quantile(null_means, [0.025, 0.975]).tolist()
    sample_score = summarise_correlation(samples.images, np.arange(len(samples)))
    return {
        "samples": sample_score,
        "real": summarise_correlation(matched.images, compute_storm_groups(matched.table)),
        "held_out": summarise_correlation(held_out.images, compute_storm_groups(held_out.table)),
        "unrelated": summarise_correlation(unrelated, compute_storm_groups(matched.table)),
        "range": [lower_limit, upper_limit],
        "failed": not lower_limit <= sample_score["value"] <= upper_limit,
    }


def _summarise_eye_development(clips: Dataset) -> dict[str, Any]:
    metadata, channel = clips.metadata, find_structure_channel(clips.metadata)
    eye_contrasts = [
        np.median(
            compute_structure_statistics(frames, metadata.pixel_km, metadata.channels[channel].bright_is_cold)[
                "eye_contrast"
            ]
        )
        for frames in clips.images[..., channel].swapaxes(0, 1)
    ]
    return {
        "clips": len(clips),
        "storms": int(clips.table["storm"].nunique()) if "storm" in clips.table else None,
        "eye_contrast": [float(contrast) if np.isfinite(contrast) else None for contrast in eye_contrasts],
    }
