"""Cross-validation folds grouped by storm and stratified by whether a storm reaches the rare end."""

from dataclasses import dataclass

import numpy as np

from serwed_jax.errors import SerwedError


@dataclass(frozen=True)
class Fold:
    """Row indices of the training frames and of the test frames."""

    training: np.ndarray
    test: np.ndarray


def make_folds(groups: np.ndarray, is_rare: np.ndarray, fold_count: int) -> list[Fold]:
    """Return folds in which every storm is tested exactly once. The split is deterministic.

    Args:
        groups: the storm of each frame.
        is_rare: whether each frame is at the rare end.
        fold_count: the number of folds.
    """
    storm_codes = np.unique(groups, return_inverse=True)[1]
    frame_counts, rare_frame_counts = np.bincount(storm_codes), np.bincount(storm_codes, is_rare)
    if (rare_storm_count := int((rare_frame_counts > 0).sum())) < fold_count:
        raise SerwedError(
            f"{rare_storm_count} storms reach the rare end, too few for {fold_count} folds. "
            "Lower `folds` or `strong`, or add storms."
        )
    test_fold_indices = np.zeros(len(frame_counts), int)
    fold_totals = np.zeros((fold_count, 3))  # columns: rare storms, rare frames, frames
    for storm in np.lexsort((-frame_counts, -rare_frame_counts)):
        test_fold_indices[storm] = (
            np.lexsort(fold_totals.T[::-1])[0] if rare_frame_counts[storm] else fold_totals[:, 2].argmin()
        )
        fold_totals[test_fold_indices[storm]] += (
            rare_frame_counts[storm] > 0,
            rare_frame_counts[storm],
            frame_counts[storm],
        )
    return [make_holdout_fold(test_fold_indices[storm_codes] == index) for index in range(fold_count)]


def make_holdout_fold(is_test: np.ndarray) -> Fold:
    return Fold(np.flatnonzero(~is_test), np.flatnonzero(is_test))


def limit_rare_storms(fold: Fold, groups: np.ndarray, is_rare: np.ndarray, storm_count: int | None, seed: int) -> Fold:
    """Keep `storm_count` of the training storms with rare frames, or all for None. A larger count adds to a smaller."""
    if storm_count is None:
        return fold
    training_groups, is_rare_training = groups[fold.training], is_rare[fold.training]
    rare_storms = np.unique(training_groups[is_rare_training])
    dropped_storms = np.random.default_rng(seed).permutation(rare_storms)[storm_count:]
    is_dropped = np.isin(training_groups, dropped_storms)
    return Fold(fold.training[~is_dropped], fold.test)
