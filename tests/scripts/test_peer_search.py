"""The peer benchmark's search and interpolation, on losses with known optima."""

import math
from pathlib import Path

import pytest
from peers.search import PeerTraining, search_recipes, shift_setting
from peers.task import Recipe, TrainingResult
from peers.training_race import interpolate_seconds

INITIAL = Recipe("diffusers", width=8, batch_size=8, lr=4e-3)


def run_search(optimal_widths, base_losses):
    """Return the levels and the trainings, for arguments that are keyed by the budget in seconds."""
    calls = []

    def train_peer(seconds, recipe):
        calls.append((seconds, recipe))
        ratios = recipe.width / optimal_widths[seconds], recipe.batch_size / 4, recipe.lr / 1e-3, recipe.depth / 2
        loss = base_losses[seconds] + sum(math.log(ratio) ** 2 for ratio in ratios)
        return PeerTraining(recipe, TrainingResult(seconds, 1, loss), Path())

    return search_recipes(INITIAL, 640, train_peer), calls


def test_search_finds_each_optimum_and_extrapolates_the_last():
    levels, calls = run_search({10: 16, 80: 32, 640: 64}, {10: 3, 80: 2, 640: 1})
    assert [level.recipe for level in levels] == [Recipe("diffusers", width, 4, 1e-3, 2) for width in (16, 32, 64)]
    assert [level.result.seconds for level in levels] == [10, 80, 640]
    assert len(set(calls)) == len(calls)
    assert [seconds for seconds, _ in calls].count(640) == 1


def test_last_level_is_the_peers_best_if_a_longer_training_is_worse():
    levels, _ = run_search(dict.fromkeys((10, 80, 640), 16), {10: 3, 80: 1, 640: 2})
    assert [level.result.loss for level in levels] == [3, 1]


def test_settings_are_clamped_to_the_grid():
    assert shift_setting(INITIAL, "width", -1) == INITIAL
    assert shift_setting(INITIAL, "width", 100).width == 256


@pytest.mark.parametrize(("loss", "expected"), [(5, 10), (3, 20), (2, 40), (1.5, 80), (0.5, None)])
def test_time_to_a_loss_is_interpolated_geometrically_and_never_extrapolated(loss, expected):
    runs = [TrainingResult(10, 1, 4), TrainingResult(40, 2, 2), TrainingResult(160, 4, 1)]
    assert interpolate_seconds(runs, loss) == pytest.approx(expected)
