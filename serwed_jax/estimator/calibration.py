"""Converts single-frame predictions into winds, intervals and probabilities, as fitted on out-of-fold predictions."""

from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel
from scipy.special import expit

from serwed_jax.estimator.history import DEPTH_COUNT, History
from serwed_jax.splits.holdout import MIN_INTERVAL_STORMS

INTERVAL_LEVEL = 0.9
_TAILS = ((1 - INTERVAL_LEVEL) / 2, (1 + INTERVAL_LEVEL) / 2)
_RIDGE_KNOTS = 1.0  # a window whose mean differs from the frame's own prediction by less than this gets no weight
_MIN_SPREAD_FRACTION = 0.5  # of the mean absolute error
_MIN_DEPTH_FRAMES = 50
_MIN_LATITUDE_STORMS = 20  # with fewer, latitude mostly identifies the storm


class WindFilter(BaseModel):
    """A linear filter over a frame's own prediction, its first windows and optionally its latitude.

    It also holds the distribution of its error. An error is (true wind - estimate) / spread, where the spread
    grows linearly with the estimate.
    """

    weights: list[float]
    intercept: float
    spread_winds: tuple[float, float]  # the spread is interpolated between these estimates
    spreads: tuple[float, float]
    logit_coefficients: tuple[float, float]  # the slope and intercept, in the estimate, of the rare end's log-odds
    common_errors: tuple[float, float]  # the central 90% where the true wind is under the strong threshold
    rare_upper_error: float  # the 95th percentile where it is not

    @classmethod
    def fit_errors(cls, inputs: np.ndarray, depth: int, winds: np.ndarray, storms: np.ndarray, strong: float) -> Self:
        from sklearn.linear_model import Ridge

        # The regression is on differences from the own prediction, so that the penalty shrinks only the history.
        differences = np.eye(inputs.shape[1])
        differences[0, 1 : depth + 1] = -1
        regression = Ridge(_RIDGE_KNOTS**2 * len(winds)).fit(inputs @ differences, winds - inputs[:, 0])
        weights = differences @ regression.coef_ + np.eye(inputs.shape[1])[0]
        estimates = inputs @ weights + regression.intercept_
        residuals, spread_winds = winds - estimates, np.quantile(estimates, (0, 1))
        fitted_spreads = Ridge().fit(estimates[:, None], np.abs(residuals)).predict(spread_winds[:, None])
        spreads = np.maximum(fitted_spreads, _MIN_SPREAD_FRACTION * np.abs(residuals).mean() + 1e-6)
        errors = residuals / np.interp(estimates, spread_winds, spreads)

        is_rare = winds >= strong

        def compute_central_range(mask: np.ndarray) -> tuple[float, float]:
            mask = mask if len(set(storms[mask])) >= MIN_INTERVAL_STORMS else np.ones(len(mask), bool)
            return tuple(_compute_storm_quantiles(errors[mask], storms[mask], np.array(_TAILS)).tolist())

        return cls(
            weights=weights.tolist(),
            intercept=regression.intercept_,
            spread_winds=spread_winds.tolist(),
            spreads=spreads.tolist(),
            logit_coefficients=_fit_logit(estimates, is_rare, strong, spreads.mean()),
            common_errors=compute_central_range(~is_rare),
            rare_upper_error=compute_central_range(is_rare)[1],
        )

    def estimate_winds(self, inputs: np.ndarray, strong_boundary: float) -> np.ndarray:
        """Return (frame, 4): the wind, its interval's bounds, and the probability of the rare end."""
        winds = inputs @ self.weights + self.intercept
        spreads = np.interp(winds, self.spread_winds, self.spreads)
        low, common_high, rare_high = winds + np.outer((*self.common_errors, self.rare_upper_error), spreads)
        # The interval reaches the rare end only if the rare errors allow a wind there.
        high = np.where(rare_high >= strong_boundary, rare_high, np.minimum(common_high, strong_boundary))
        probabilities = expit(np.polyval(self.logit_coefficients, winds))
        return np.column_stack([winds, np.minimum(low, winds), np.maximum(high, winds), probabilities]).clip(0)


class Calibration(BaseModel):
    """One filter for each depth of history that the training storms have enough frames of."""

    filters: list[WindFilter]
    latitude_filters: list[WindFilter] = []  # for frames with a latitude
    latitude_range: tuple[float, float] = (0, 90)  # of the training frames; other latitudes are clipped to it
    offset: float = 0.0  # added to the predictions, in knots
    strong_boundary: float  # halfway between the labels on either side of `strong`, since best tracks are rounded

    @classmethod
    def fit_filters(cls, history: History, winds: np.ndarray, storms: np.ndarray, strong: float) -> Self:
        """Fit each depth on all labelled frames with at least that depth, so that none learns a storm's age."""

        def fit_depths(is_included: np.ndarray, covariates: list[np.ndarray]) -> list[WindFilter]:
            filters = []
            for depth in range(DEPTH_COUNT):
                mask = is_included & (history.depths >= depth)
                if depth and (mask.sum() < _MIN_DEPTH_FRAMES or len(set(storms[mask])) < MIN_INTERVAL_STORMS):
                    break
                inputs = np.column_stack([history.means[:, : depth + 1], *covariates])
                filters.append(WindFilter.fit_errors(inputs[mask], depth, winds[mask], storms[mask], strong))
            return filters

        below, above = winds[winds < strong], winds[winds >= strong]
        calibration = cls(
            filters=fit_depths(np.isfinite(winds), []),
            strong_boundary=(below.max() + above.min()) / 2 if len(below) and len(above) else strong,
        )
        has_latitude = np.isfinite(winds) & np.isfinite(history.latitudes)
        if len(set(storms[has_latitude])) >= _MIN_LATITUDE_STORMS:
            calibration.latitude_filters = fit_depths(has_latitude, [history.latitudes])
            calibration.latitude_range = tuple(np.quantile(history.latitudes[has_latitude], (0, 1)).tolist())
        return calibration

    def estimate_winds(self, history: History) -> pd.DataFrame:
        values, latitudes = np.empty((len(history.depths), 4)), history.latitudes.clip(*self.latitude_range)
        depths = np.minimum(history.depths, len(self.filters) - 1)
        # The second pass replaces the rows that have a latitude.
        for filters, covariates in ((self.filters, []), (self.latitude_filters, [latitudes])):
            for depth, wind_filter in enumerate(filters):
                inputs = np.column_stack([history.means[:, : depth + 1] + self.offset, *covariates])
                mask = (depths == depth) & np.isfinite(inputs[:, depth + 1 :]).all(axis=1)
                values[mask] = wind_filter.estimate_winds(inputs[mask], self.strong_boundary)
        return pd.DataFrame(values, columns=["wind", "wind_low", "wind_high", "strong_probability"])


def _fit_logit(estimates: np.ndarray, is_rare: np.ndarray, strong: float, mean_error: float) -> tuple[float, float]:
    """With one class only, assume logistic errors, whose mean absolute value is their scale times log 4."""
    from sklearn.linear_model import LogisticRegression

    if is_rare.all() or not is_rare.any():
        return np.log(4) / mean_error, -strong * np.log(4) / mean_error
    regression = LogisticRegression(solver="newton-cholesky").fit(estimates[:, None], is_rare)
    return regression.coef_.item(), regression.intercept_.item()


def _compute_storm_quantiles(values: np.ndarray, storms: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Return quantiles in which each storm has equal weight, because its frames' errors are correlated."""
    _, codes, counts = np.unique(storms, return_inverse=True, return_counts=True)
    return np.quantile(values, levels, weights=1 / counts[codes], method="inverted_cdf")
