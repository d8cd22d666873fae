"""Run every arm on one fold, and cache its samples and predictions on disk."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from serwed_jax.data.dataset import Dataset
from serwed_jax.formats.datasets import load_dataset, save_dataset
from serwed_jax.metrics.copying import CopyDetector
from serwed_jax.runtime.progress import logger, show_progress
from serwed_jax.sampling.redrawing import draw_without_copies
from serwed_jax.splits.storms import StormIndex, describe_dataset
from serwed_jax.studies.arms import (
    REAL_ONLY_ARM,
    RECALIBRATED_ARM,
    ArmFunction,
    FoldExperiment,
    list_cheap_arms,
    list_source_arms,
)
from serwed_jax.studies.directory import load_or_compute_array, make_file_name
from serwed_jax.studies.lengths import choose_step_count
from serwed_jax.studies.sources import SampleSource, guard_sampler, require_no_leakage

# "added" holds the samples that `augment` would add; "everyday" holds one per real frame, with its wind or class.
_SAMPLE_SET_SEEDS = {"added": 0, "everyday": 1}


class ArmResult(NamedTuple):
    predictions: np.ndarray  # (seeds, test frames)
    step_count: int | None  # None if it was not chosen


@dataclass(frozen=True)
class FoldJob:
    """The resumable work of one fold. Files that exist in `directory` are not recomputed."""

    directory: Path
    experiment: FoldExperiment
    test_index: StormIndex
    sources: Mapping[str, SampleSource]
    arm_names: Sequence[str]
    seed_count: int
    chooses_lengths: bool

    def get_samples_path(self, source_name: str, sample_set: str = "added") -> Path:
        return self.directory / "samples" / f"{make_file_name(source_name)}-{sample_set}.npz"

    def count_remaining_fits(self) -> int:
        return sum(
            not self._get_predictions_path(arm, seed).exists() for arm in self._arms for seed in range(self.seed_count)
        )

    def count_remaining_searches(self) -> int:
        return sum(self.chooses_lengths and not self._get_predictions_path(arm, 0).exists() for arm in self._arms)

    def compute_predictions(self) -> dict[str, ArmResult]:
        require_no_leakage(describe_dataset(self.experiment.training), self.test_index, "the training fold")
        start_time, results = time.monotonic(), {}
        for source_name in self.sources:  # before the progress bar opens, because training shows its own
            self._load_or_draw_samples(source_name, "added")
            if list_source_arms(source_name)[1] in self._arms:
                self._load_or_draw_samples(source_name, "everyday")
        with show_progress(f"Estimators of {self.directory.name}", len(self._arms) * self.seed_count) as advance:
            for arm, run_arm in self._arms.items():
                step_count = self._choose_step_count(arm, advance) if self.chooses_lengths else None
                experiment = self.experiment.replace_step_count(step_count) if step_count else self.experiment
                predictions = []
                for seed in range(self.seed_count):
                    path = self._get_predictions_path(arm, seed)
                    predictions.append(load_or_compute_array(path, partial(run_arm, experiment, seed)))
                    advance(1, note="")
                results[arm] = ArmResult(np.stack(predictions), step_count)
                if arm == REAL_ONLY_ARM and RECALIBRATED_ARM in self.arm_names:
                    path = self.directory / "calibration.npy"
                    coefficients = load_or_compute_array(path, partial(self._fit_calibration, step_count))
                    results[RECALIBRATED_ARM] = ArmResult(np.polyval(coefficients, np.stack(predictions)), step_count)
                if step_count:
                    logger.info(f"Finished the arm '{arm}' of {self.directory.name}, at {step_count} steps.")
        logger.info(f"Finished {self.directory.name} in {(time.monotonic() - start_time) / 60:.1f} minutes.")
        return results

    def _fit_calibration(self, step_count: int | None) -> np.ndarray:
        return self.experiment.fit_calibration(self._predict_inner_folds(REAL_ONLY_ARM, step_count))

    def _predict_inner_folds(self, arm: str, step_count: int | None) -> np.ndarray:
        if step_count is None:
            return self.experiment.predict_inner_folds(self._arms[arm])
        experiment = self.experiment.replace_step_count(step_count)
        path = self.directory / "lengths" / f"{make_file_name(arm)}-{step_count}.npy"
        return load_or_compute_array(path, partial(experiment.predict_inner_folds, self._arms[arm]))

    def _choose_step_count(self, arm: str, advance: Callable[..., None]) -> int:
        def predict_inner_folds(step_count: int) -> np.ndarray:
            advance(0, note=f"trying {step_count} steps")
            return self._predict_inner_folds(arm, step_count)

        endpoint, table = self.experiment.endpoint, self.experiment.training.table
        return choose_step_count(predict_inner_folds, endpoint.extract_targets(table), endpoint.is_rare(table))

    def _get_predictions_path(self, arm: str, seed: int) -> Path:
        return self.directory / "readings" / f"{make_file_name(arm)}-{seed}.npy"

    @cached_property
    def _arms(self) -> dict[str, ArmFunction]:
        arms = list_cheap_arms(self.experiment.estimator)
        for source_name in self.sources:
            functions = (partial(run, source_name) for run in (self._run_real_and_samples, self._run_samples_only))
            arms.update(zip(list_source_arms(source_name), functions, strict=True))
        return {name: run_arm for name, run_arm in arms.items() if name in self.arm_names}

    def _run_real_and_samples(self, source_name: str, experiment: FoldExperiment, seed: int) -> np.ndarray:
        return experiment.run_real_and_samples(self._load_or_draw_samples(source_name, "added"), seed)

    def _run_samples_only(self, source_name: str, experiment: FoldExperiment, seed: int) -> np.ndarray:
        """Train on the augmented set with each real frame replaced by a sample."""
        added = self._load_or_draw_samples(source_name, "added")
        return experiment.run_samples_only(
            self._load_or_draw_samples(source_name, "everyday").append_rows(added.images, added.table), seed
        )

    def _load_or_draw_samples(self, source_name: str, sample_set: str) -> Dataset:
        if not (path := self.get_samples_path(source_name, sample_set)).exists():
            seed = _SAMPLE_SET_SEEDS[sample_set]
            real_conditions = self.experiment.training.table[[self.experiment.endpoint.column]]
            conditions = (
                real_conditions if sample_set == "everyday" else self.experiment.draw_augmentation_conditions(seed)
            )
            draw_images = self._sampler_factories[source_name]()
            save_dataset(draw_without_copies(draw_images, conditions, self._copy_detector, seed)[0], path)
        return load_dataset(path)

    @cached_property
    def _sampler_factories(self) -> dict[str, Callable[[], Callable[[pd.DataFrame, int], np.ndarray]]]:
        """Memoised factories, so that a source is fitted at most once, and only if a sample set is missing."""

        def fit_source(name: str) -> Callable[[pd.DataFrame, int], np.ndarray]:
            sampler = self.sources[name](self.experiment.training, self.directory / "sources" / make_file_name(name))
            return guard_sampler(sampler, name, self.experiment.training, self.test_index)

        return {name: cache(partial(fit_source, name)) for name in self.sources}

    @cached_property
    def _copy_detector(self) -> CopyDetector | None:
        return CopyDetector.fit_threshold(self.experiment.training, np.arange(len(self.experiment.training)))
