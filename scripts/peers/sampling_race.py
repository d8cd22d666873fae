"""Compare sampling rates at the diffusers peer's best quality."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from peers.processes import call_in_subprocess
from peers.referee import Quality, Referee
from peers.task import Recipe, format_median_range
from serwed_jax.cli.printing import print_table

type TimedCalls = list[tuple[np.ndarray, float]]

_SAMPLER_STEPS = [3, 4, 6, 8, 12, 16, 24]
_STUDENT_STEPS = [1, 2]
_TEACHER_TIME_FRACTION, _STUDENT_TIME_FRACTION = 1 / 6, 1 / 12  # of the peer's training time
_SERWED_CALLS_PER_ROUND = 10  # the calls are short, so a brief load spike on the host would skew the median


@dataclass(frozen=True)
class SamplingRace:
    referee: Referee
    requested_table: pd.DataFrame
    scratch_directory: Path
    rounds: int

    def compare_sampling(self, recipe: Recipe, weights_path: Path, minutes: float) -> None:
        """Each side takes the fewest steps whose quality is at least the peer's best: that of its lowest AUC."""
        conditions = self.referee.encode_conditions(self.requested_table)

        def sample_peer(is_compiled: bool, step_counts: list[int]) -> TimedCalls:
            arguments = replace(recipe, compiled=is_compiled), weights_path, conditions, step_counts
            calls = call_in_subprocess("pytorch:sample_peer", self.referee.task, *arguments)
            return [(self.referee.unscale_images(images), seconds) for images, seconds in calls]

        peer_qualities = dict(self._score_steps("Diffusers", partial(sample_peer, False), _SAMPLER_STEPS))
        target = min(peer_qualities.values(), key=lambda quality: quality.auc)
        peer_steps = next(steps for steps, quality in peer_qualities.items() if quality.is_at_least(target))
        for sample_serwed, step_counts in self._iterate_samplers(minutes):
            candidates = [(sample_serwed, *scored) for scored in self._score_steps("Ours", sample_serwed, step_counts)]
            if matches := [candidate for candidate in candidates if candidate[2].is_at_least(target)]:
                break
        sample_serwed, steps, quality = matches[0] if matches else candidates[-1]

        peer_first, *peer_rates = _compute_rates(sample_peer(True, [peer_steps] * (1 + self.rounds)))
        first, *rates = _compute_rates(sample_serwed([steps] * (1 + _SERWED_CALLS_PER_ROUND * self.rounds)))
        speedup = f"{np.median(rates) / np.median(peer_rates):.1f}x" if matches else "quality missed"
        rows: list[list[object]] = [
            ["target", "", target, "", "", ""],
            [
                "diffusers",
                peer_steps,
                peer_qualities[peer_steps],
                f"{peer_first:.1f}",
                format_median_range(peer_rates),
                "",
            ],
            ["ours", steps, quality, f"{first:.1f}", format_median_range(rates), speedup],
        ]
        header = ["steps", "LSD / AUC / coverage", "images/s, first call", "images/s", "faster"]
        print_table([f"{len(conditions)} samples", *header], rows)

    def _iterate_samplers(self, minutes: float) -> Iterator[tuple[Callable[[list[int]], TimedCalls], list[int]]]:
        """Train and yield our samplers and their step counts, from the cheapest: the students, then their teacher."""
        dataset, teacher = self.referee.dataset, self.scratch_directory / "teacher"
        sample_run = partial(call_in_subprocess, "serwed:measure_sampling")
        training_steps = call_in_subprocess(
            "serwed:train_with_budget", dataset, self.referee.holdout, teacher, _TEACHER_TIME_FRACTION * minutes
        )
        print(f"Our teacher trained for {training_steps} steps.", flush=True)
        for steps in _STUDENT_STEPS:
            student = self.scratch_directory / f"student-{steps}"
            call_in_subprocess(
                "serwed:distill_with_budget", dataset, teacher, student, steps, _STUDENT_TIME_FRACTION * minutes
            )
            yield partial(sample_run, student, self.requested_table), [steps]
        yield partial(sample_run, teacher, self.requested_table), _SAMPLER_STEPS

    def _score_steps(
        self, name: str, draw_samples: Callable[[list[int]], TimedCalls], step_counts: list[int]
    ) -> Iterator[tuple[int, Quality]]:
        for steps, (images, _) in zip(step_counts, draw_samples(step_counts), strict=True):
            quality = self.referee.compute_quality(images)
            print(f"{name}, {steps} sampler steps: {quality}", flush=True)
            yield steps, quality


def _compute_rates(calls: TimedCalls) -> list[float]:
    return [len(images) / seconds for images, seconds in calls]
