"""Scores samples, other real storms and Gaussian samples against the held-out frames."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from serwed_jax.metrics import checks
from serwed_jax.metrics.frames import MeasuredFrames
from serwed_jax.metrics.neighbours import compute_density_and_coverage, compute_neighbour_radii
from serwed_jax.metrics.resampling import compute_bootstrap_weights, recentre_resamples, summarise_bootstrap
from serwed_jax.metrics.scores import MatchedFrames
from serwed_jax.metrics.strata import draw_matching_rows
from serwed_jax.metrics.two_sample import compute_classifier_scores
from serwed_jax.runtime.threads import get_thread_count

_NULL_RESAMPLE_COUNT = 30
_MAX_THREADS = 4  # each holds two sets of frames


class Comparison:
    """Two sets whose rows i are in the same stratum, with the per-frame terms that all subsets of rows share."""

    def __init__(self, real: MeasuredFrames, radii: np.ndarray, other: MeasuredFrames) -> None:
        self._real, self._other = real, other
        self._classifier_scores = compute_classifier_scores(
            np.stack([real.features, other.features]), np.stack([real["group"], other["group"]]), real["stratum"]
        )
        self._density, self._coverage = compute_density_and_coverage(real.features, radii, other.features)

    def compute_scores(
        self, section: checks.Section, rows: np.ndarray | slice, weights: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Return the score on `rows` of each check that applies, with one value per row of `weights`."""
        frames = MatchedFrames(
            self._real, self._other, self._classifier_scores, self._density, self._coverage, rows, weights
        )
        return {
            check.key: score
            for check in checks.CHECKS
            if section in check.sections and (score := check.compute_score(frames)) is not None
        }


@dataclass(frozen=True)
class BaselineComparison:
    """The held-out frames compared with each of the sets `samples`, `real` (other storms) and `gaussian`."""

    held_out: MeasuredFrames
    radii: np.ndarray
    comparisons: dict[str, Comparison]
    section: checks.Section

    @classmethod
    def compare_sets(
        cls, held_out: MeasuredFrames, frame_sets: dict[str, MeasuredFrames], section: checks.Section = "overall"
    ) -> BaselineComparison:
        radii = compute_neighbour_radii(held_out.features)
        comparisons = {name: Comparison(held_out, radii, frames) for name, frames in frame_sets.items()}
        return cls(held_out, radii, comparisons, section)

    def compute_scores(self, rows: np.ndarray) -> dict[str, dict[str, Any]]:
        """Return the `value` and `interval` on `rows`, by score key and then by set name."""
        groups = self.held_out["group"][rows]
        weights, storm_count = compute_bootstrap_weights(groups), len(np.unique(groups))
        scores_by_set = {
            name: comparison.compute_scores(self.section, rows, weights)
            for name, comparison in self.comparisons.items()
        }
        return {
            key: {name: _summarise_score(key, scores.get(key), storm_count) for name, scores in scores_by_set.items()}
            for key in scores_by_set["samples"]
        }

    def run_checks(self, training: MeasuredFrames, rng: np.random.Generator) -> dict[str, dict[str, Any]]:
        """Return the scores on all rows. Those with a flag are compared with scores between sets of real storms."""
        scores = self.compute_scores(np.arange(len(self.held_out)))
        held_out_draws, training_draws = self._draw_null_scores(training, rng)
        for key, entry in scores.items():
            check = checks.get_check(key)
            null_values = np.array([draw[key][0] for draw in held_out_draws + training_draws if key in draw])
            if check.flag and len(null_values) > 1:
                entry |= check.compare_with_null(entry["samples"]["value"], null_values, training.storm_count)
            if check.has_averaged_floor and (values := [draw[key][0] for draw in training_draws if key in draw]):
                entry["real"] = summarise_bootstrap(np.array([np.mean(values), *values]), self.held_out.storm_count)
        return scores

    def _draw_null_scores(
        self, training: MeasuredFrames, rng: np.random.Generator
    ) -> tuple[list[dict[str, np.ndarray]], list[dict[str, np.ndarray]]]:
        """Return the scores of random sets of training storms against the held-out set, and against each other.

        Each set has as many storms as are held out, but at most half of the training storms.
        """
        strata, storm_count = self.held_out["stratum"], min(self.held_out.storm_count, -(-training.storm_count // 2))
        held_out_jobs, training_jobs = [], []

        def compare_with_held_out(rows: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
            comparison = Comparison(self.held_out, self.radii, training.select_rows(rows))
            return comparison.compute_scores(self.section, slice(None), weights[None])

        def compare_training_sets(first_rows: np.ndarray, second_rows: np.ndarray) -> dict[str, np.ndarray]:
            first, second = training.select_rows(first_rows), training.select_rows(second_rows)
            comparison = Comparison(first, compute_neighbour_radii(first.features), second)
            return comparison.compute_scores(self.section, slice(None), np.full((1, len(first)), 1 / len(first)))

        groups, training_strata = training["group"], training["stratum"]
        with ThreadPoolExecutor(min(get_thread_count(), _MAX_THREADS)) as executor:
            for weights in compute_bootstrap_weights(self.held_out["group"], _NULL_RESAMPLE_COUNT)[1:]:
                first_rows = draw_matching_rows(strata, training_strata, groups, rng, storm_count)
                held_out_jobs.append(executor.submit(compare_with_held_out, first_rows, weights))
                first_groups = groups[first_rows]
                is_used = np.isin(groups, first_groups)
                unused_strata = np.where(is_used, "", training_strata)
                second_rows = draw_matching_rows(strata, unused_strata, groups, rng, storm_count)
                # A stratum with too few frames repeats them, which would pass for a lack of diversity.
                is_matched = (second_rows >= 0) & ~pd.Index(second_rows).duplicated()
                if (matched := np.flatnonzero(is_matched)).size >= len(second_rows) / 2:
                    job = executor.submit(compare_training_sets, first_rows[matched], second_rows[matched])
                    training_jobs.append(job)
        return [job.result() for job in held_out_jobs], [job.result() for job in training_jobs]


def _summarise_score(key: str, values: np.ndarray | None, storm_count: int) -> dict[str, Any]:
    if values is None:
        return summarise_bootstrap(np.array([np.nan]), storm_count)
    return summarise_bootstrap(
        recentre_resamples(values) if checks.get_check(key).is_log_scale else values, storm_count
    )
