"""A classifier two-sample test between real frames and samples, cross-validated by storm."""

import numpy as np
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold

from serwed_jax.metrics.features import append_squares

_MAX_FOLDS = 5
_MAX_BLOCKS = 20
_RIDGE_ALPHA = 0.02


def assign_folds(groups: np.ndarray, fold_count: int) -> np.ndarray:
    """Return each row's fold index. Folds have about equal size and never split a group."""
    fold_indices = np.zeros(len(groups), int)
    for index, (_, rows) in enumerate(GroupKFold(fold_count).split(groups, groups=groups)):
        fold_indices[rows] = index
    return fold_indices


def compute_classifier_scores(features: np.ndarray, groups: np.ndarray, strata: np.ndarray) -> np.ndarray | None:
    """Return (2, N) out-of-fold scores, higher for frames classified as not real. None if a set has one storm.

    Args:
        features: (2, N, D), of the real frames and then of the other frames.
        groups: (2, N), their storms.
        strata: (N,), the wind bin of each pair.
    """
    fold_count = min(_MAX_FOLDS, *(len(np.unique(set_groups)) for set_groups in groups))
    if fold_count < 2:
        return None
    inputs = append_squares(np.concatenate(features))
    is_other = np.repeat([0, 1], len(strata))
    stratum_indices = np.tile(np.unique(strata, return_inverse=True)[1], 2)
    block_count = min(_MAX_BLOCKS, len(np.unique(groups[0])))
    fold_indices = np.concatenate([_assign_set_folds(set_groups, fold_count, block_count) for set_groups in groups])
    scores = np.zeros(len(inputs))
    for is_train in (fold_indices != index for index in range(fold_count)):
        # Holding out a strong storm unbalances the winds. Without weights, real against real has an AUC of 0.35.
        counts = np.zeros((2, stratum_indices.max() + 1))
        np.add.at(counts, (is_other[is_train], stratum_indices[is_train]), 1)
        sample_weights = (counts.min(axis=0) / np.maximum(counts, 1))[
            is_other[is_train], stratum_indices[is_train]
        ] + 1e-9
        model = Ridge(_RIDGE_ALPHA).fit(inputs[is_train], is_other[is_train], sample_weights / sample_weights.sum())
        scores[~is_train] = model.predict(inputs[~is_train])
    return scores.reshape(2, -1)


def _assign_set_folds(groups: np.ndarray, fold_count: int, block_count: int) -> np.ndarray:
    """Split a set without storm ids into blocks of consecutive rows, since those may be frames of one storm."""
    if len(np.unique(groups)) < len(groups):
        return assign_folds(groups, fold_count)
    return groups.argsort().argsort() * block_count // len(groups) % fold_count
