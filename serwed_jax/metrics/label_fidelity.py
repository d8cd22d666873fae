"""An estimator, independent of the generator, that predicts the wind or class from a frame's features."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

from serwed_jax.metrics.features import append_squares
from serwed_jax.metrics.two_sample import assign_folds

_RIDGE_ALPHA = 0.03
_MAX_FOLDS = 10


@dataclass(frozen=True)
class LabelEstimator:
    """Ridge regression on the wind, or on one-hot class labels."""

    column: str
    classes: np.ndarray | None
    model: Ridge

    @classmethod
    def fit_labels(cls, features: np.ndarray, values: pd.Series) -> Self:
        classes = None if values.name == "wind" else np.unique(values.to_numpy(str))
        targets = values.to_numpy(float) if classes is None else values.to_numpy(str)[:, None] == classes
        # Without class-balanced weights, a rare class would never be predicted.
        sample_weights = np.ones(len(values)) if classes is None else targets @ (1 / targets.sum(axis=0))
        model = Ridge(_RIDGE_ALPHA).fit(append_squares(features), targets, sample_weights / sample_weights.sum())
        return cls(str(values.name), classes, model)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        scores = self.model.predict(append_squares(features))
        return scores if self.classes is None else self.classes[scores.reshape(len(features), -1).argmax(axis=1)]

    def compute_errors(self, predictions: np.ndarray, true_values: pd.Series) -> np.ndarray:
        """Return each frame's squared wind error in kt^2, or its 0-1 classification error."""
        return (
            (predictions - true_values.to_numpy(float)) ** 2
            if self.classes is None
            else 1.0 * (predictions != true_values.to_numpy(str))
        )


def predict_out_of_fold(features: np.ndarray, values: pd.Series, groups: np.ndarray) -> np.ndarray:
    """Return predictions that are cross-validated by `groups`, or in-sample ones if there is a single group."""
    predictions = LabelEstimator.fit_labels(features, values)(features)
    if (fold_count := min(_MAX_FOLDS, len(np.unique(groups)))) > 1:
        fold_indices = assign_folds(groups, fold_count)
        for is_test in (fold_indices == index for index in range(fold_count)):
            predictions[is_test] = LabelEstimator.fit_labels(features[~is_test], values[~is_test])(features[is_test])
    return predictions
