"""Compare the time per training step of the paper's network, at the paper's batch size."""

from dataclasses import replace

import numpy as np

from peers.processes import call_in_subprocess
from peers.referee import Referee
from peers.task import Recipe, format_median_range
from serwed_jax.cli.printing import print_table

_TUNED_RECIPE = Recipe("paper", width=64, batch_size=64, lr=1e-3)
_RECIPES = {
    "PyTorch, plain float32": replace(_TUNED_RECIPE, bfloat16=False, channels_last=False),
    "PyTorch, tuned": _TUNED_RECIPE,
    "PyTorch, tuned and compiled": replace(_TUNED_RECIPE, compiled=True),
}


def compare_paper_step(referee: Referee, seconds: float, rounds: int) -> None:
    ours = np.array(call_in_subprocess("serwed:measure_paper_step", referee.dataset, referee.holdout, seconds, rounds))
    rows = [["ours", format_median_range(1000 * ours), ""]]
    for name, recipe in _RECIPES.items():
        peer = np.array(call_in_subprocess("pytorch:measure_step_seconds", referee.task, recipe, seconds, rounds))
        rows.append([name, format_median_range(1000 * peer), f"{np.median(peer) / np.median(ours):.2f}x"])
    print_table(["the paper's network", "ms per step", "our speed"], rows)
