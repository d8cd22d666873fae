"""A study's folds and arms, as jobs, and their pooled results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from serwed_jax.data.dataset import Dataset
from serwed_jax.estimator.regression import Estimator
from serwed_jax.splits.storms import StormIndex
from serwed_jax.studies.arms import FoldExperiment
from serwed_jax.studies.endpoint import Endpoint
from serwed_jax.studies.fold_job import ArmResult, FoldJob
from serwed_jax.studies.folds import Fold, limit_rare_storms
from serwed_jax.studies.sources import SampleSource
from serwed_jax.studies.statistics import compare_arms

type FoldResults = Sequence[Mapping[str, ArmResult]]  # one mapping per fold


@dataclass(frozen=True)
class StudyDesign:
    dataset: Dataset
    storms: np.ndarray  # the canonical id of each row's storm
    endpoint: Endpoint
    folds: Sequence[Fold]
    estimator: Estimator
    sources: Mapping[str, SampleSource]
    arm_names: Sequence[str]
    cheap_arms: Sequence[str]
    seed_count: int
    chooses_lengths: bool
    has_version_1_arms: bool

    def create_jobs(self, directory: Path, rare_storm_count: int | None, name_suffix: str = "") -> list[FoldJob]:
        """Return a job per fold, each with at most `rare_storm_count` strong training storms."""
        jobs = []
        for index, fold in enumerate(self.folds):
            training, test = (
                self.dataset.select(self._limit_fold(index, rare_storm_count).training),
                self.dataset.select(fold.test),
            )
            experiment = FoldExperiment(training, test.images, self.endpoint, self.estimator, self.has_version_1_arms)
            options = self.sources, self.arm_names, self.seed_count, self.chooses_lengths
            path = directory / f"fold-{index + 1}{name_suffix}"
            jobs.append(FoldJob(path, experiment, StormIndex.index_dataset(test), *options))
        return jobs

    def count_rare_storms(self, rare_storm_count: int | None) -> list[int]:
        """Return the number of strong training storms in each fold, under that limit."""
        is_rare = self.endpoint.is_rare(self.dataset.table)
        training_rows = (self._limit_fold(index, rare_storm_count).training for index in range(len(self.folds)))
        rare_rows = (rows.compress(is_rare[rows]) for rows in training_rows)
        return [len(set(self.storms[rows])) for rows in rare_rows]

    def compare_arms(self, results: FoldResults) -> dict[str, Any]:
        rows = np.concatenate([fold.test for fold in self.folds])
        predictions = {arm: np.hstack([result[arm].predictions for result in results]) for arm in results[0]}
        targets = self.endpoint.extract_targets(self.dataset.table)[rows]
        comparison = compare_arms(predictions, self.cheap_arms, targets, self.storms[rows], self.endpoint)
        for arm, entry in comparison["arms"].items():
            entry["steps"] = [result[arm].step_count for result in results] if self.chooses_lengths else None
        return comparison

    def tabulate_predictions(self, results: FoldResults) -> pd.DataFrame:
        """Return one row per test frame, arm and seed."""
        table = self.dataset.table
        frames = pd.DataFrame(
            {"id": table.get("id", table.index), "storm": self.storms, "target": self.endpoint.extract_targets(table)}
        )
        return pd.concat(
            frames.iloc[fold.test].assign(fold=number, arm=arm, seed=seed, prediction=predictions.round(4))
            for number, (fold, result) in enumerate(zip(self.folds, results, strict=True), 1)
            for arm, arm_result in result.items()
            for seed, predictions in enumerate(arm_result.predictions)
        )

    def _limit_fold(self, index: int, rare_storm_count: int | None) -> Fold:
        is_rare = self.endpoint.is_rare(self.dataset.table)
        return limit_rare_storms(self.folds[index], self.storms, is_rare, rare_storm_count, index)
