"""Defines the benchmark's task, and scores samples with the scorecard's metrics."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import serwed_jax
from peers.task import Examples, Task
from serwed_jax.data.conditions import encode_conditions
from serwed_jax.diffusion.schedule import compute_grid_noise_levels
from serwed_jax.evaluation.comparison import BaselineComparison
from serwed_jax.evaluation.sets import has_integer_pixels
from serwed_jax.metrics.frames import FittedMetrics
from serwed_jax.metrics.resampling import compute_storm_groups
from serwed_jax.metrics.strata import subsample_rows
from serwed_jax.runtime.threads import limit_blas_threads
from serwed_jax.training.setup import plan_run
from serwed_jax.training.validation import choose_validation_draws, compute_validation_noise


class Quality(NamedTuple):
    lsd: float
    auc: float
    coverage: float

    def is_at_least(self, other: Quality) -> bool:
        """Return whether every score is better than that of `other`, or within its margin."""
        return self.lsd <= other.lsd + 0.1 and self.auc <= other.auc + 0.02 and self.coverage >= 0.95 * other.coverage

    def __str__(self) -> str:
        return f"{self.lsd:.2f} / {self.auc:.2f} / {self.coverage:.2f}"


class Referee:
    def __init__(self, dataset: serwed_jax.Dataset, holdout: Sequence[str] | None) -> None:
        config = serwed_jax.load_config("default")
        self.run = plan_run(Path(), dataset, None, config, holdout, None, None)
        self.dataset, self.holdout = dataset, self.run.record.held_out_storms
        training, self._held_out = dataset.select(~self.run.held_out), dataset.select(self.run.held_out)
        rows, timesteps = choose_validation_draws(config.validation_draws, len(self._held_out), config.timesteps)
        self.task = Task(
            self._build_examples(training),
            self._build_examples(self._held_out.select(rows)),
            np.asarray(compute_validation_noise(np.arange(len(rows)), timesteps, dataset.images.shape[1:])),
            timesteps,
            compute_grid_noise_levels(config.timesteps, config.beta_first, config.beta_last),
        )
        self._fitted_metrics, _ = FittedMetrics.fit_and_measure(
            training, compute_storm_groups(training.table), ["wind"], None
        )

    def select_held_out_frames(self, count: int) -> serwed_jax.Dataset:
        """Return at most `count` held-out frames, whose winds are the conditions to sample."""
        return self._held_out.select(subsample_rows(np.arange(len(self._held_out)), count))

    def encode_conditions(self, table: pd.DataFrame) -> np.ndarray:
        return encode_conditions(self.run.record.conditions, table)

    def unscale_images(self, images: np.ndarray) -> np.ndarray:
        return self.run.scaler.restore_images(images)

    @limit_blas_threads()
    def compute_quality(self, samples: np.ndarray) -> Quality:
        real, rows = self.select_held_out_frames(len(samples)), np.arange(len(samples))
        samples = samples.round() if has_integer_pixels(real.images) else samples
        held_out = self._fitted_metrics.measure_frames(real.images, real.table, compute_storm_groups(real.table))
        scores = BaselineComparison.compare_sets(
            held_out, {"samples": self._fitted_metrics.measure_frames(samples, real.table, rows)}
        ).compute_scores(rows)
        return Quality(*(scores[name]["samples"]["value"] for name in Quality._fields))

    def _build_examples(self, frames: serwed_jax.Dataset) -> Examples:
        return Examples(self.run.scaler.scale_images(frames.images), self.encode_conditions(frames.table))
