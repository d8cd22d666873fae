"""Scores an estimator on held-out storms, with bootstrap intervals over storms."""

from typing import Any

import numpy as np
import pandas as pd

from serwed_jax.loop.balance import WIND_BIN_KNOTS
from serwed_jax.metrics.resampling import compute_bootstrap_weights, summarise_bootstrap

_RESAMPLE_COUNT = 1000
_CONFIDENCE_LEVEL = 0.95


def score_estimates(estimates: pd.DataFrame, winds: np.ndarray, groups: np.ndarray, strong: float) -> dict[str, Any]:
    """Return the scores of all frames and of the rare end, or None for an empty set.

    Args:
        estimates: the columns of `Calibration.estimate_winds`.
        winds: the true winds, in knots.
        groups: the storm of each frame.
    """
    masks = {"overall": np.ones(len(winds), bool), "rare_end": winds >= strong}
    return {name: _score_rows(estimates[mask], winds[mask], groups[mask], strong) for name, mask in masks.items()}


def score_wind_bins(
    estimates: pd.DataFrame, winds: np.ndarray, groups: np.ndarray, strong: float
) -> list[dict[str, Any]]:
    """Return the scores of each populated bin of the true wind, which spans `from` to under `to` knots."""
    starts = WIND_BIN_KNOTS * (winds // WIND_BIN_KNOTS)
    return [
        {
            "from": start,
            "to": start + WIND_BIN_KNOTS,
            **(_score_rows(estimates[mask], winds[mask], groups[mask], strong) or {}),
        }
        for start in np.unique(starts).tolist()
        for mask in [starts == start]
    ]


def _score_rows(estimates: pd.DataFrame, winds: np.ndarray, groups: np.ndarray, strong: float) -> dict[str, Any] | None:
    if not len(winds):
        return None
    errors = estimates["wind"] - winds
    terms = {
        "rmse": errors**2,
        "bias": errors,
        "coverage": (estimates["wind_low"] <= winds) & (winds <= estimates["wind_high"]),
        "interval_width": estimates["wind_high"] - estimates["wind_low"],
        "brier_score": (estimates["strong_probability"] - (winds >= strong)) ** 2,
    }
    totals = pd.DataFrame(terms).assign(frames=1).groupby(groups).sum().astype(float)
    sums = compute_bootstrap_weights(np.arange(len(totals)), _RESAMPLE_COUNT) @ totals
    resamples = {name: (sums[name] / sums["frames"]).to_numpy() for name in terms}
    resamples["rmse"] = np.sqrt(resamples["rmse"])
    scores = {name: summarise_bootstrap(values, len(totals), _CONFIDENCE_LEVEL) for name, values in resamples.items()}
    return {"frames": len(winds), "storms": len(totals), **scores}
