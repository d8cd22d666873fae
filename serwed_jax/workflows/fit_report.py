"""Calibrates a trained ensemble on its training storms, and then scores it on the held-out ones."""

import json
from typing import Any

import numpy as np
from jaxtyping import PyTree

from serwed_jax.data.dataset import Dataset
from serwed_jax.estimator.calibration import Calibration
from serwed_jax.estimator.ensemble import predict_members
from serwed_jax.estimator.history import History, summarise_history
from serwed_jax.estimator.model import WindEstimator, tabulate_estimates
from serwed_jax.estimator.record import METRICS_NAME, EstimatorRecord
from serwed_jax.estimator.scoring import score_estimates, score_wind_bins
from serwed_jax.metrics.resampling import compute_storm_groups
from serwed_jax.report.estimator_page import format_estimator_verdict, render_estimator_report
from serwed_jax.report.pages import write_report_files
from serwed_jax.runtime.files import write_text
from serwed_jax.runtime.records import get_versions
from serwed_jax.workflows.fit_split import FitSplit


def calibrate_ensemble(record: EstimatorRecord, weights: PyTree, split: FitSplit) -> Calibration:
    """Fit on each training frame's prediction by the member that omitted its storm. `weights` has all members."""
    training, groups = split.training, compute_storm_groups(split.training.table)
    predictions = predict_members(record, weights, training.images)
    out_of_fold = predictions[split.omitting_members, np.arange(len(training))]
    history = summarise_history(out_of_fold, training.table, ~_detect_outliers(record, training))
    calibration = Calibration.fit_filters(history, training["wind"], groups, record.request.strong)
    # Samples have higher winds than real frames, so the members that train on them predict higher.
    offset = out_of_fold.mean() - predictions[record.predicting_members].mean()
    return calibration.model_copy(update={"offset": float(offset)})


def write_fit_report(estimator: WindEstimator, split: FitSplit) -> None:
    record, held_out, strong = estimator.record, split.held_out, estimator.record.request.strong
    predictions, is_outlier = (
        predict_members(record, estimator.weights, held_out.images),
        _detect_outliers(record, held_out),
    )
    no_rows, without_latitude = np.zeros(len(held_out), bool), held_out.table.drop(columns="lat", errors="ignore")
    histories: dict[str, History] = {
        "one network": summarise_history(predictions[-1], without_latitude, no_rows),
        "ensemble": summarise_history(predictions.mean(axis=0), without_latitude, no_rows),
    }
    if len(estimator.calibration.filters) > 1:
        histories["with earlier frames"] = summarise_history(predictions.mean(axis=0), without_latitude, ~is_outlier)
    if estimator.calibration.latitude_filters:
        histories["with latitude"] = summarise_history(predictions.mean(axis=0), held_out.table, ~is_outlier)
    tables = {
        stage: tabulate_estimates(estimator, held_out.table, history, is_outlier).assign(true_wind=held_out["wind"])
        for stage, history in histories.items()
    }
    *_, estimates = tables.values()
    is_labelled = np.isfinite(held_out["wind"])
    labels = held_out["wind"][is_labelled], compute_storm_groups(held_out.table)[is_labelled], strong
    metrics: dict[str, Any] = {
        "format_version": 1,
        "versions": get_versions(),
        "simulated": record.metadata.simulated,
        "doubts": record.doubts,
        "strong": strong,
        "wind_range": record.wind_range,
        "members": len(predictions),
        "folds": record.recipe.fold_members,
        "steps": record.total_steps,
        "training_frames": int(split.is_labelled.sum()),
        "samples": record.sample_count,
        "held_out_storms": record.request.holdout,
        "stages": {
            stage: score_estimates(table[is_labelled], *labels) for stage, table in tables.items() if is_labelled.any()
        },
        "wind_bins": score_wind_bins(estimates[is_labelled], *labels),
    }
    metrics["verdict"] = format_estimator_verdict(metrics)
    write_text(estimator.path / METRICS_NAME, json.dumps(metrics, indent=2, allow_nan=False))
    write_report_files(estimator.path, render_estimator_report(metrics, held_out, estimates))


def _detect_outliers(record: EstimatorRecord, frames: Dataset) -> np.ndarray:
    masks = (record.novelty.detect_outliers(block, record.scales) for block in frames.stream().blocks)
    return np.concatenate([np.zeros(0, bool), *masks])
