"""Computes the sections of `metrics.json`, overall and by class."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from serwed_jax.data.dataset import Dataset
from serwed_jax.data.labels import format_class_name
from serwed_jax.evaluation.comparison import BaselineComparison
from serwed_jax.evaluation.continuity import INTENSITY_TRENDS, group_rows_by_trend
from serwed_jax.evaluation.sets import EvaluationSets, find_class_rows, find_strong_rows
from serwed_jax.metrics.copying import CopyDetector
from serwed_jax.metrics.frames import MeasuredFrames
from serwed_jax.metrics.nearest import NearestFrames
from serwed_jax.metrics.resampling import compute_bootstrap_weights, compute_weighted_median, summarise_bootstrap
from serwed_jax.metrics.spectra import compute_radial_power
from serwed_jax.metrics.strata import subsample_rows
from serwed_jax.physics.constraints import compute_dataset_residuals, fit_laws
from serwed_jax.physics.laws import BuiltInLaw
from serwed_jax.report.formatting import format_rare_end
from serwed_jax.runs.real_frames import RealFrames
from serwed_jax.splits.holdout import MIN_INTERVAL_STORMS, MIN_STRONG_FRAMES

_MIN_CLASS_FRAMES = 20
_STRUCTURE_STATISTICS = ("eye_contrast", "deviation_angle_variance", "handedness", "autocorrelation", "mean_brightness")
_MAX_GAUSSIAN_COPY_CHECKS = 200
_WIND_BIN_KNOTS = 20


def score_realism(sets: EvaluationSets, rng: np.random.Generator) -> dict[str, Any]:
    """Return the sections `overall`, `classes` and `spectra`, which compare each set with the held-out frames."""
    if sets.paired is None:
        return {"overall": None, "classes": [], "spectra": None}
    held_out = sets.paired["held_out"]
    comparison = BaselineComparison.compare_sets(
        held_out, {name: sets.paired[name] for name in ("samples", "real", "gaussian")}
    )
    classes = []
    for label in _list_labels(sets):
        rows = find_class_rows(held_out.table, label)
        entry = _describe_class(label, sets) | {"frames": len(rows), "storms": len(set(held_out["group"][rows]))}
        has_enough_data = entry["storms"] >= MIN_INTERVAL_STORMS and len(rows) >= _MIN_CLASS_FRAMES
        classes.append(entry | {"scores": comparison.compute_scores(rows) if has_enough_data else None})
    return {
        "overall": {
            "frames": len(held_out),
            "storms": held_out.storm_count,
            "scores": comparison.run_checks(sets.training, rng),
        },
        "classes": classes,
        "spectra": {
            name: compute_radial_power(frames.power.mean(axis=0)).T.tolist() for name, frames in sets.paired.items()
        },
    }


def score_rare_end(sets: EvaluationSets, rng: np.random.Generator) -> dict[str, Any] | None:
    """Return the section `rare_end`: its `scores`, or the `reason` why there are none."""
    if (rare := sets.rare_end) is None:
        return None
    held_out = rare.paired["held_out"] if rare.paired else rare.held_out
    entry = {"strong": rare.strong, "frames": len(held_out), "storms": held_out.storm_count, "scores": None}
    if "wind" not in sets.samples.table:
        return entry | {"reason": "The samples have no wind."}
    if rare.training.storm_count < MIN_INTERVAL_STORMS:
        return entry | {
            "reason": f"It needs {MIN_INTERVAL_STORMS} training storms, got {rare.training.storm_count}. "
            "Lower `strong`, or add storms."
        }
    if rare.held_out.storm_count < MIN_INTERVAL_STORMS or len(rare.held_out) < MIN_STRONG_FRAMES:
        return entry | {
            "reason": f"It needs {MIN_INTERVAL_STORMS} held-out storms and {MIN_STRONG_FRAMES} frames, got "
            f"{rare.held_out.storm_count} and {len(rare.held_out)}. Lower `strong`, or hold out more strong storms."
        }
    if rare.paired is None or held_out.storm_count < MIN_INTERVAL_STORMS:
        return entry | {"reason": "Too few samples and training frames have the winds of the held-out frames."}
    frame_sets = {name: rare.paired[name] for name in ("samples", "real", "gaussian")}
    comparison = BaselineComparison.compare_sets(held_out, frame_sets, "rare_end")
    return entry | {"scores": comparison.run_checks(rare.training, rng), "reason": None}


def score_copying(
    copy_detector: CopyDetector,
    dataset: Dataset,
    samples: Dataset,
    nearest: NearestFrames,
    real_nearest: NearestFrames,
    sets: EvaluationSets,
) -> dict[str, Any]:
    """Return the near-copy rate overall and by class, since copies of the few strong storms barely affect the total."""
    real = sets.held_out
    gaussian = sets.baselines["gaussian"].images[
        subsample_rows(np.arange(len(sets.samples)), _MAX_GAUSSIAN_COPY_CHECKS)
    ]

    def check_copy_rate(rows: np.ndarray, real_rows: np.ndarray, calibration: pd.DataFrame | None) -> dict[str, Any]:
        # Samples are independent, so any grouping gives an equivalent bootstrap, and 50 groups save memory.
        sample_rate = copy_detector.compute_copy_rate(nearest, np.arange(len(samples)) % 50, rows)
        storm_count = len(np.unique(real["group"][real_rows])) or real.storm_count
        limit = copy_detector.compute_rate_limit(len(rows), storm_count, calibration)
        real_rate = copy_detector.compute_copy_rate(real_nearest, real["group"], real_rows)
        return {"samples": sample_rate, "real": real_rate, "limit": limit, "failed": sample_rate["value"] > limit}

    overall = check_copy_rate(np.arange(len(samples)), np.arange(len(real)), None)
    overall["gaussian"] = copy_detector.compute_copy_rate(
        copy_detector.index.find_nearest(gaussian), np.arange(len(gaussian))
    )
    subsets = [(_describe_class(label, sets), partial(find_class_rows, label=label)) for label in _list_labels(sets)]
    subsets += [({"label": None, "name": name}, partial(_find_trend_rows, name=name)) for name in INTENSITY_TRENDS]
    if rare := sets.rare_end:
        description = {"label": None, "name": format_rare_end(rare.strong)}
        subsets.append((description, partial(find_strong_rows, strong=rare.strong)))
    classes = []
    for description, find_rows in subsets:
        if len(rows := find_rows(samples.table)) >= _MIN_CLASS_FRAMES:
            calibration = copy_detector.calibrate_class(find_rows(dataset.table))
            classes.append(description | check_copy_rate(rows, find_rows(real.table), calibration))
    return {"threshold": copy_detector.threshold, "overall": overall, "classes": classes}


def _find_trend_rows(table: pd.DataFrame, name: str) -> np.ndarray:
    return group_rows_by_trend(table).get(name, np.zeros(0, int))


def score_structure(sets: EvaluationSets) -> list[dict[str, Any]]:
    """Return the structure medians by class. `real` is training frames, since few held-out storms are strong."""
    frame_sets = {"samples": sets.samples, **sets.baselines, "held_out": sets.held_out}

    def summarise_structure(frames: MeasuredFrames, label: object) -> dict[str, Any]:
        frames = frames if label is None else frames.select_rows(find_class_rows(frames.table, label))
        if not len(frames):
            return {"frames": 0, "storms": 0}
        weights = compute_bootstrap_weights(frames["group"])
        medians = {
            name: summarise_bootstrap(compute_weighted_median(frames[name], weights), frames.storm_count)
            for name in _STRUCTURE_STATISTICS
        }
        return {
            "frames": len(frames),
            "storms": frames.storm_count,
            **medians,
            "profile": np.median(frames.profile, axis=0).tolist(),
        }

    return [
        _describe_class(label, sets) | {name: summarise_structure(frames, label) for name, frames in frame_sets.items()}
        for label in _list_labels(sets) or [None]
    ]


def summarise_wind_predictions(sets: EvaluationSets) -> list[dict[str, Any]]:
    """Return the estimator's mean prediction per wind bin. It is biased towards the mean, for real frames too."""
    if sets.target_column != "wind":
        return []
    frame_sets = {"samples": sets.samples, "real": sets.baselines["real"], "held_out": sets.held_out}
    bins: dict[int, dict[str, Any]] = {}
    for name, frames in frame_sets.items():
        offset = _WIND_BIN_KNOTS / 2
        lower_edges = (frames.table["wind"] - offset) // _WIND_BIN_KNOTS * _WIND_BIN_KNOTS + offset
        for lower_edge, rows in frames.table.groupby(lower_edges.astype(int)):
            storm_count = int(rows["group"].nunique())
            prediction = summarise_bootstrap(
                compute_bootstrap_weights(rows["group"].to_numpy()) @ rows["prediction"].to_numpy(), storm_count
            )
            entry = bins.setdefault(lower_edge, {"from": lower_edge, "to": lower_edge + _WIND_BIN_KNOTS})
            entry[name] = prediction | {"wind": float(rows["wind"].mean()), "frames": len(rows), "storms": storm_count}
    return [bins[lower_edge] for lower_edge in sorted(bins)]


def score_residuals(sets: EvaluationSets, real: RealFrames) -> list[dict[str, Any]]:
    """Return the mean RMS residual of each built-in constraint that applies. Residuals raise no flag."""
    frame_sets = {"samples": sets.samples, **sets.baselines, "held_out": sets.held_out}

    def summarise_residuals(frames: MeasuredFrames, law: BuiltInLaw) -> dict[str, Any] | None:
        if not len(frames):
            return None
        residuals = compute_dataset_residuals(
            Dataset(frames.images, frames.table.filter(["wind"]), real.dataset.metadata), law
        )
        return summarise_bootstrap(compute_bootstrap_weights(frames["group"]) @ residuals, frames.storm_count)

    return [
        {"name": law.name, "tolerance": law.tolerance}
        | {name: summarise_residuals(frames, law) for name, frames in frame_sets.items()}
        for law in fit_laws(real.dataset, real.training)
    ]


def _list_labels(sets: EvaluationSets) -> list[Any]:
    if "label" not in sets.samples.table:
        return []
    return sorted(
        pd.concat([sets.samples.table["label"], sets.held_out.table["label"]]).dropna().unique().tolist(),
        key=_get_sort_key,
    )


def _get_sort_key(label: object) -> tuple[bool, Any]:
    return isinstance(label, str), label


def _describe_class(label: object, sets: EvaluationSets) -> dict[str, Any]:
    return {"label": label, "name": "all" if label is None else format_class_name(label, sets.has_wind_classes)}
