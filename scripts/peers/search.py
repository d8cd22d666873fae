"""Search for the diffusers peer's best settings at three training budgets."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from peers.task import Recipe, TrainingResult

_BUDGET_RATIO = 8  # between consecutive budgets
_GRID: dict[str, Sequence[object]] = {
    "width": (8, 16, 24, 32, 48, 64, 96, 128, 192, 256),
    "batch_size": tuple(4 << exponent for exponent in range(9)),
    "lr": tuple(16e-3 / 2**exponent for exponent in range(8)),
    "depth": (1, 2, 3, 4, 5),
    "channels_last": (False, True),
    "prediction": ("epsilon", "v_prediction"),
}
_SCALED_SETTINGS = ("width", "batch_size")  # their optimum grows with the budget


class PeerTraining(NamedTuple):
    recipe: Recipe
    result: TrainingResult
    weights_path: Path


def shift_setting(recipe: Recipe, name: str, offset: int) -> Recipe:
    """Return `recipe` with the setting `name` moved by `offset` grid indices, clamped to the grid."""
    values = _GRID[name]
    index = min(max(values.index(getattr(recipe, name)) + offset, 0), len(values) - 1)
    return replace(recipe, **{name: values[index]})  # type: ignore[arg-type]


def descend_coordinates(
    recipe: Recipe, train_peer: Callable[[Recipe], PeerTraining], names: Sequence[str], offsets: Sequence[int]
) -> Recipe:
    """Move each setting in turn, in each direction of `offsets`, for as long as the loss decreases."""
    for name in names:
        for offset in offsets:
            while (
                train_peer(candidate := shift_setting(recipe, name, offset)).result.loss
                < train_peer(recipe).result.loss
            ):
                recipe = candidate
    return recipe


def search_recipes(
    initial: Recipe, seconds: float, train_peer: Callable[[float, Recipe], PeerTraining]
) -> list[PeerTraining]:
    """Return the best training at each budget that lowers the loss. The last budget is `seconds`.

    The first budget searches all settings, and the second searches upwards in `_SCALED_SETTINGS`. The last trains
    once, and repeats the growth from the first optimum to the second.
    """
    train_short, train_medium = (cache(partial(train_peer, seconds / _BUDGET_RATIO**power)) for power in (2, 1))
    short = descend_coordinates(initial, train_short, list(_GRID), (1, -1))
    medium = long = descend_coordinates(short, train_medium, _SCALED_SETTINGS, (1,))
    for name in _SCALED_SETTINGS:
        first_index, second_index = (_GRID[name].index(getattr(recipe, name)) for recipe in (short, medium))
        long = shift_setting(long, name, second_index - first_index)
    levels = [train_short(short)]
    for training in (train_medium(medium), train_peer(seconds, long)):
        if training.result.loss < levels[-1].result.loss:
            levels.append(training)
    return levels
