"""Score each arm and its paired difference from the best cheap arm, with bootstrap intervals over storms."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from serwed_jax.metrics.resampling import MIN_INTERVAL_STORMS, summarise_bootstrap
from serwed_jax.studies.endpoint import Endpoint

_RESAMPLE_COUNT = 1000
_CONFIDENCE_LEVEL = 0.95
_MAX_THRESHOLD_COUNT = 2000
_STRETCH_FACTORS = np.arange(18, 27) / 20


def compare_arms(
    predictions: Mapping[str, np.ndarray],
    cheap_arms: Collection[str],
    targets: np.ndarray,
    storms: np.ndarray,
    endpoint: Endpoint,
) -> dict[str, Any]:
    """Return the `primary`, `best_cheap_arm`, `arms` and `rare_storms` entries of `study.json`.

    Each seed is scored separately and the scores are averaged; the seeds are not ensembled. The bootstrap
    resamples both storms and seeds, with the same resamples for every arm.

    Args:
        predictions: each arm's out-of-fold predictions, of shape (seeds, frames).
        cheap_arms: the names of the arms that need no generator.
        targets: the target of each frame.
        storms: the storm of each frame.
        endpoint: defines the rare end.
    """
    storm_ids, storm_codes = np.unique(storms, return_inverse=True)
    is_rare = targets >= endpoint.threshold
    is_rare_storm = np.bincount(storm_codes, is_rare) > 0
    rng, seed_count = np.random.default_rng(0), len(next(iter(predictions.values())))
    storm_counts = np.ones((1 + _RESAMPLE_COUNT, len(storm_ids)))
    for stratum in (is_rare_storm, ~is_rare_storm):  # stratified, so the number of rare storms is constant
        storm_counts[:, stratum] = _draw_bootstrap_counts(int(stratum.sum()), rng)
    seed_weights = _draw_bootstrap_counts(seed_count, rng) / seed_count
    scores = {}
    for arm, arm_predictions in predictions.items():
        scores_by_seed = [
            _compute_scores(seed_predictions, targets, storm_codes, storm_counts, endpoint.threshold)
            for seed_predictions in arm_predictions
        ]
        scores[arm] = {
            name: (seed_weights * np.stack([seed_scores[name] for seed_scores in scores_by_seed], axis=1)).sum(axis=1)
            for name in scores_by_seed[0]
        }
    primary_score, sign = ("rare_rmse", 1) if endpoint.rare_class is None else ("average_precision", -1)
    best_cheap_arm = min(cheap_arms, key=lambda arm: sign * scores[arm][primary_score][0])
    rare_storm_count = int(is_rare_storm.sum())
    arms: dict[str, dict[str, Any]] = {
        arm: {
            "cheap": arm in cheap_arms,
            "scores": {
                name: summarise_bootstrap(values, rare_storm_count, _CONFIDENCE_LEVEL)
                for name, values in arm_scores.items()
            },
            "trade_off": _trace_trade_off(predictions[arm], targets, is_rare),
            "differences": {
                name: summarise_bootstrap(values - scores[best_cheap_arm][name], rare_storm_count, _CONFIDENCE_LEVEL)
                for name, values in arm_scores.items()
            },
        }
        for arm, arm_scores in scores.items()
    }
    for arm, entry in arms.items():
        entry["gains"] = {
            name: summarise_bootstrap(
                1 - scores[arm][name] / np.maximum(scores[best_cheap_arm][name], 1e-12),
                rare_storm_count,
                _CONFIDENCE_LEVEL,
            )
            for name in ("rare_rmse", "rmse")
        }
        entry["outcome"] = (
            _classify_outcome(entry["differences"], primary_score, sign)
            if rare_storm_count >= MIN_INTERVAL_STORMS
            else "too few storms"
        )
    rare_storms = [
        {
            "storm": str(storm_ids[storm_code]),
            "frames": int(row_mask.sum()),
            "peak": float(targets[row_mask].max()),
            "rare_rmse": {
                arm: float(np.sqrt(((arm_predictions[:, row_mask] - targets[row_mask]) ** 2).mean(axis=1)).mean())
                for arm, arm_predictions in predictions.items()
            },
        }
        for storm_code in np.flatnonzero(is_rare_storm)
        for row_mask in [is_rare & (storm_codes == storm_code)]
    ]
    return {"primary": primary_score, "best_cheap_arm": best_cheap_arm, "arms": arms, "rare_storms": rare_storms}


def _trace_trade_off(predictions: np.ndarray, targets: np.ndarray, is_rare: np.ndarray) -> list[dict[str, float]]:
    """Score the predictions (seeds, frames) when stretched about their mean, which trades overall for rare error."""
    means = predictions.mean(axis=1, keepdims=True)
    return [
        {
            "stretch": factor,
            "rmse": float(np.sqrt((errors**2).mean(axis=1)).mean()),
            "rare_rmse": float(np.sqrt((errors[:, is_rare] ** 2).mean(axis=1)).mean()),
            "rare_bias": float(errors[:, is_rare].mean()),
        }
        for factor in _STRETCH_FACTORS.tolist()
        for errors in [means + factor * (predictions - means) - targets]
    ]


def _draw_bootstrap_counts(item_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return multiplicities (1 + _RESAMPLE_COUNT, item_count): ones in row 0, then a bootstrap resample per row."""
    counts = (
        rng.multinomial(item_count, np.full(item_count, 1 / item_count), _RESAMPLE_COUNT)
        if item_count
        else np.zeros((_RESAMPLE_COUNT, 0))
    )
    return np.vstack([np.ones(item_count), counts])


def _compute_scores(
    predictions: np.ndarray, targets: np.ndarray, storm_codes: np.ndarray, storm_counts: np.ndarray, threshold: float
) -> dict[str, np.ndarray]:
    """Return one seed's scores, each with one value per row of `storm_counts` (resamples, storms)."""
    is_rare, errors = targets >= threshold, predictions - targets

    def compute_masked_mean(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
        return (
            storm_counts
            @ np.bincount(storm_codes, values * mask)
            / np.maximum(storm_counts @ np.bincount(storm_codes, mask), 1)
        )

    return {
        "rare_rmse": np.sqrt(compute_masked_mean(errors**2, is_rare)),
        "rare_bias": compute_masked_mean(errors, is_rare),
        "rmse": np.sqrt(compute_masked_mean(errors**2, np.ones(len(errors)))),
        "average_precision": compute_average_precision(predictions, is_rare, storm_codes, storm_counts),
        "false_alarms": compute_masked_mean(predictions >= threshold, ~is_rare),
    }


def compute_average_precision(
    predictions: np.ndarray, is_rare: np.ndarray, storm_codes: np.ndarray, storm_counts: np.ndarray
) -> np.ndarray:
    """Return the average precision for each row of `storm_counts` (resamples, storms).

    It is exact up to 2,000 rare frames. Above that, the thresholds are subsampled at a constant stride.
    """
    thresholds = np.unique(predictions[is_rare])
    thresholds = thresholds[:: -(-len(thresholds) // _MAX_THRESHOLD_COUNT)]
    bin_indices = np.searchsorted(thresholds, predictions, side="right")  # the number of thresholds <= each prediction
    histogram = np.zeros((2, storm_counts.shape[1], len(thresholds) + 1))
    np.add.at(histogram, (is_rare.astype(int), storm_codes, bin_indices), 1)
    false_positives, true_positives = storm_counts @ histogram[..., :0:-1]
    precision = true_positives.cumsum(axis=1) / np.maximum((true_positives + false_positives).cumsum(axis=1), 1)
    return (true_positives * precision).sum(axis=1) / true_positives.sum(axis=1)


def _classify_outcome(differences: Mapping[str, Any], primary_score: str, sign: int) -> str:
    """Return "gain", "trade-off", "worse" or "no detectable gain". `sign` is 1 if a lower `primary_score` is better.

    An upward bias alone can lower the rare RMSE, so a gain also requires that the overall RMSE and the average
    precision are no worse.
    """
    lower_bound, upper_bound = sorted(sign * bound for bound in differences[primary_score]["interval"])
    if upper_bound < 0:
        secondary_scores_pass = differences["rmse"]["value"] <= 0 and differences["average_precision"]["value"] >= 0
        return "gain" if secondary_scores_pass else "trade-off"
    return "worse" if lower_bound > 0 else "no detectable gain"
