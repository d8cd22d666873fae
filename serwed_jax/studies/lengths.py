"""Chooses each arm's number of training steps on inner folds."""

from collections.abc import Callable

import numpy as np

STEP_COUNTS = (1000, 2500, 6000, 15000)
_TOLERANCE = 0.02  # relative; a smaller rise of the error may be noise


def choose_step_count(predict: Callable[[int], np.ndarray], targets: np.ndarray, is_rare: np.ndarray) -> int:
    """Return the step count with the lowest sum of the rare and the overall RMSE. Stop once that sum rises.

    The longest count costs more than all others, so it is tried only if the one before it is the best.

    Args:
        predict: returns the out-of-fold predictions of `targets` after a number of steps.
    """
    errors: dict[int, float] = {}
    for step_count in STEP_COUNTS:
        squared_errors = (predict(step_count) - targets) ** 2
        errors[step_count] = np.sqrt(squared_errors.mean()) + np.sqrt(squared_errors[is_rare].mean())
        tolerance = 0 if step_count == STEP_COUNTS[-2] else _TOLERANCE
        if errors[step_count] > (1 + tolerance) * min(errors.values()):
            break
    return min(errors, key=errors.__getitem__)
