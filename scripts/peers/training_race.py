"""Compare the time to a validation loss, at the diffusers peer's loss for each of three budgets."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jax
import joblib

from peers.processes import call_in_subprocess
from peers.referee import Referee
from peers.search import PeerTraining, search_recipes
from peers.task import Recipe, TrainingResult
from serwed_jax.cli.printing import print_table
from serwed_jax.runtime.files import write_text

_INITIAL_STEPS = 125


@dataclass(frozen=True)
class TrainingRace:
    referee: Referee
    peer_directory: Path
    scratch_directory: Path

    def train_peers(self, seconds: float) -> list[PeerTraining]:
        """Return the peer's best training at each budget up to `seconds` that lowers its loss."""
        initial = (
            Recipe("diffusers", 8, 8, 4e-3) if jax.default_backend() == "cpu" else Recipe("diffusers", 32, 64, 2e-3)
        )
        return search_recipes(initial, seconds, self._train_peer)

    def compare_training(self, levels: Sequence[PeerTraining], seconds: float) -> None:
        """Train from scratch with doubling step counts, until the last level's loss or about `seconds`."""
        runs = [self._train_serwed(_INITIAL_STEPS)]
        while runs[-1].loss > levels[-1].result.loss and runs[-1].seconds < seconds / 2:
            runs.append(self._train_serwed(2 * runs[-1].steps))
        rows = []
        for recipe, result, _ in levels:
            ours = interpolate_seconds(runs, result.loss)
            comparison = [f"{ours:.1f}", f"{result.seconds / ours:.1f}x"] if ours else ["", "missed"]
            rows.append([recipe, result.steps, f"{result.loss:.5f}", f"{result.seconds:.0f}", *comparison])
        print_table(["diffusers", "steps", "validation loss", "seconds", "our seconds", "sooner"], rows)

    def _train_peer(self, seconds: float, recipe: Recipe) -> PeerTraining:
        """Train the peer, unless `peer_directory` has the result for this task, recipe and budget."""
        record_path = self.peer_directory / f"{joblib.hash((self.referee.task, repr(recipe), seconds))}.json"
        weights_path = record_path.with_suffix(".pt")
        if not record_path.exists():
            result = call_in_subprocess("pytorch:train_peer", self.referee.task, recipe, seconds, weights_path)
            write_text(record_path, json.dumps(result))
        result = TrainingResult(*json.loads(record_path.read_text()))
        print(f"Diffusers, {recipe}: {result}", flush=True)
        return PeerTraining(recipe, result, weights_path)

    def _train_serwed(self, steps: int) -> TrainingResult:
        out = self.scratch_directory / f"steps-{steps}"
        result = call_in_subprocess("serwed:measure_training", self.referee.dataset, self.referee.holdout, out, steps)
        print(f"Ours: {result}", flush=True)
        return result


def interpolate_seconds(runs: Sequence[TrainingResult], loss: float) -> float | None:
    """Return the time at which `runs`, in ascending length, first reach `loss`, or None if they never do.

    The loss is taken as linear in the logarithm of time between two runs. It is convex, so that overestimates the time.
    """
    index = next((index for index, run in enumerate(runs) if run.loss <= loss), None)
    if index is None:
        return None
    if index == 0:
        return runs[0].seconds
    before, after = runs[index - 1], runs[index]
    return before.seconds * math.pow(after.seconds / before.seconds, (before.loss - loss) / (before.loss - after.loss))
