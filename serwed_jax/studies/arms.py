"""The arms of a study: ways to train an estimator on one fold."""

import copy
import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from serwed_jax.data.columns import normalise_name
from serwed_jax.data.dataset import Dataset
from serwed_jax.errors import SerwedError
from serwed_jax.estimator.augmentation import SAMPLE_DISTORTION, perturb_images
from serwed_jax.estimator.regression import Augmentation, Estimator, FlaxEstimator
from serwed_jax.metrics.gaussian import draw_gaussian_samples
from serwed_jax.metrics.resampling import compute_storm_groups
from serwed_jax.metrics.strata import compute_strata
from serwed_jax.sampling.rare_end import FLAT_MIX, RISING_MIX, choose_sample_count, draw_augmentation_values
from serwed_jax.studies.endpoint import Endpoint
from serwed_jax.studies.folds import make_folds

_CLASSIC_OVERSAMPLING_FACTOR = 2
_VERSION_1_SAMPLES_PER_FRAME = 3
_STRONG_REGULARISATION: dict[str, Any] = {"weight_decay": 0.5, "dropout": 0.2}
INNER_FOLD_COUNT = 2
RECALIBRATED_ARM = "recalibrated"
REAL_ONLY_ARM = "real only"

type ArmFunction = Callable[[FoldExperiment, int], np.ndarray]  # the second argument is the seed


@dataclass(frozen=True)
class FoldExperiment:
    """One fold's training frames and test images. The test targets are absent, so that no arm can use them.

    A `run_*` method fits a copy of `estimator` and returns its predictions, of shape (len(test_images),).
    """

    training: Dataset
    test_images: np.ndarray
    endpoint: Endpoint
    estimator: Estimator
    has_version_1_arms: bool = False  # classic augmentation is a fixed set, without zooms or changes of brightness

    def run_real_only(self, seed: int) -> np.ndarray:
        return self._fit_and_predict_targets(self.training.images, self._targets, seed)

    def run_oversampling(self, seed: int) -> np.ndarray:
        rows = self._oversample_rows(1, np.random.default_rng(seed))
        return self._fit_and_predict_targets(self.training.images[rows], self._targets[rows], seed)

    def run_reweighting(self, seed: int) -> np.ndarray:
        return self._fit_and_predict_targets(
            self.training.images, self._targets, seed, sample_weight=self._importance_weights
        )

    def run_classic_augmentation(self, seed: int) -> np.ndarray:
        rng = np.random.default_rng(seed)
        rows = self._oversample_rows(_CLASSIC_OVERSAMPLING_FACTOR, rng)
        images = self.training.images[rows]
        if not self._augments_each_batch:
            images = perturb_images(images, self.training.metadata, rng, distortion=0 if self.has_version_1_arms else 1)
        return self._fit_with_augmentation(images, self._targets[rows], len(rows), seed)

    def run_regularised_augmentation(self, seed: int) -> np.ndarray:
        regularised = replace(self.estimator, **_STRONG_REGULARISATION)  # type: ignore[type-var]
        return replace(self, estimator=regularised).run_classic_augmentation(seed)

    def run_gaussian_samples(self, seed: int) -> np.ndarray:
        conditions, columns = self.draw_augmentation_conditions(seed), [self.endpoint.column]
        images = draw_gaussian_samples(
            np.where(
                np.isnan(self.training.images), np.nanmean(self.training.images, axis=(0, 1, 2)), self.training.images
            ),
            compute_strata(self.training.table, columns),
            compute_strata(conditions, columns),
            np.random.default_rng(seed),
            self.training.metadata.vector_pairs,
        )
        return self.run_real_and_samples(Dataset(images, conditions), seed)

    def run_real_and_samples(self, samples: Dataset, seed: int) -> np.ndarray:
        targets = np.append(self._targets, self.endpoint.extract_targets(samples.table))
        images = np.concatenate([self.training.images, samples.images])
        return self._fit_with_augmentation(images, targets, len(self.training), seed)

    def run_samples_only(self, samples: Dataset, seed: int) -> np.ndarray:
        return self._fit_with_augmentation(samples.images, self.endpoint.extract_targets(samples.table), 0, seed)

    def fit_calibration(self, predictions: np.ndarray) -> np.ndarray:
        """Return (scale, offset) that give the out-of-fold `predictions` the targets' mean and standard deviation.

        This undoes their shrinkage towards the mean.
        """
        scale = self._targets.std() / (predictions.std() or 1)
        return np.array([scale, self._targets.mean() - scale * predictions.mean()])

    def predict_inner_folds(self, run_arm: ArmFunction) -> np.ndarray:
        """Return the arm's out-of-fold prediction of each training frame, from folds of the training storms only."""
        predictions, groups = np.zeros(len(self.training)), compute_storm_groups(self.training.table)
        is_rare = self.endpoint.is_rare(self.training.table)
        if len(np.unique(groups[is_rare])) < INNER_FOLD_COUNT:
            is_rare = np.ones(len(groups), bool)
        for fold in make_folds(groups, is_rare, INNER_FOLD_COUNT):
            inner_experiment = replace(
                self, training=self.training.select(fold.training), test_images=self.training.images[fold.test]
            )
            predictions[fold.test] = run_arm(inner_experiment, 0)
        return predictions

    def replace_step_count(self, step_count: int) -> FoldExperiment:
        return replace(self, estimator=replace(self.estimator, steps=step_count))  # type: ignore[type-var]

    def draw_augmentation_conditions(self, seed: int) -> pd.DataFrame:
        """Return the wind or class of each sample that `augment` would generate for this fold."""
        sample_count, mix = choose_sample_count(len(self.training)), RISING_MIX
        if self.has_version_1_arms:
            sample_count, mix = _VERSION_1_SAMPLES_PER_FRAME * len(self.training), FLAT_MIX
        rng = np.random.default_rng(seed)
        return draw_augmentation_values(
            self.training.table, sample_count, self.endpoint.column, rng, mix=mix
        ).to_frame()

    @property
    def _augments_each_batch(self) -> bool:
        return isinstance(self.estimator, FlaxEstimator) and not self.has_version_1_arms

    @cached_property
    def _targets(self) -> np.ndarray:
        return self.endpoint.extract_targets(self.training.table)

    @cached_property
    def _importance_weights(self) -> np.ndarray:
        """Per-frame weights that give the real frames the target distribution of the augmented set."""
        real_strata, added_strata = (
            compute_strata(table, [self.endpoint.column])
            for table in (self.training.table, self.draw_augmentation_conditions(0))
        )
        added_per_real_frame = pd.Series(added_strata).value_counts() / pd.Series(real_strata).value_counts()
        return 1 + pd.Series(real_strata).map(added_per_real_frame).fillna(0).to_numpy()

    def _oversample_rows(self, factor: int, rng: np.random.Generator) -> np.ndarray:
        """Return row indices, each repeated `factor` times its importance weight, with stochastic rounding."""
        repeats = np.floor(factor * self._importance_weights + rng.random(len(self.training))).astype(int)
        return np.repeat(np.arange(len(self.training)), repeats)

    def _fit_with_augmentation(self, images: np.ndarray, targets: np.ndarray, real_count: int, seed: int) -> np.ndarray:
        """The first `real_count` images are real. Only the built-in estimator is told to augment them."""
        if not self._augments_each_batch:
            return self._fit_and_predict_targets(images, targets, seed)
        distortions = np.where(np.arange(len(images)) < real_count, 1, SAMPLE_DISTORTION)
        return self._fit_and_predict_targets(
            images, targets, seed, augmentation=Augmentation(self.training.metadata, distortions)
        )

    def _fit_and_predict_targets(
        self, images: np.ndarray, targets: np.ndarray, seed: int, **fit_options: Any
    ) -> np.ndarray:
        estimator: Any = copy.deepcopy(self.estimator)
        if hasattr(estimator, "random_state"):
            estimator.random_state = seed
        estimator.fit(images, targets, **fit_options)
        use_probabilities = self.endpoint.rare_class is not None and hasattr(estimator, "predict_proba")
        predictions = np.asarray(
            estimator.predict_proba(self.test_images)[:, -1]
            if use_probabilities
            else estimator.predict(self.test_images),
            float,
        )
        if predictions.size != len(self.test_images) or not np.isfinite(predictions).all():
            raise SerwedError(
                f"The estimator's predict() must return one finite number per image, got {predictions.size} values "
                f"({np.isfinite(predictions).sum()} finite) for {len(self.test_images)} images."
            )
        return predictions.ravel()


def list_cheap_arms(estimator: Estimator) -> dict[str, ArmFunction]:
    """Return the arms that need no generator, by name. Reweighting needs a `fit` that accepts `sample_weight`."""
    arms = {
        REAL_ONLY_ARM: FoldExperiment.run_real_only,
        "oversampling": FoldExperiment.run_oversampling,
        "loss reweighting": FoldExperiment.run_reweighting,
        "classic augmentation": FoldExperiment.run_classic_augmentation,
        "classic, regularised": FoldExperiment.run_regularised_augmentation,
        "Gaussian samples": FoldExperiment.run_gaussian_samples,
    }
    if "sample_weight" not in inspect.signature(estimator.fit).parameters:
        del arms["loss reweighting"]
    if not isinstance(estimator, FlaxEstimator):  # a custom estimator's hyperparameters are never overridden
        del arms["classic, regularised"]
    return arms  # type: ignore[return-value]


def list_source_arms(source_name: str) -> tuple[str, str]:
    return f"real + {source_name}", f"{source_name} only"


def select_arms(
    requested: Sequence[str] | str | None, cheap_arms: Sequence[str], source_names: Iterable[str]
) -> list[str]:
    """Return the `requested` arms in the study's order, or all. Case, spaces and punctuation are ignored."""
    arms = [*cheap_arms, *(arm for name in source_names for arm in list_source_arms(name))]
    if requested is None:
        return arms
    arms_by_key, selected = {normalise_name(arm): arm for arm in arms}, set()
    for text in [requested] if isinstance(requested, str) else requested:
        name = ""
        for part in str(text).split(","):  # an arm's own name may contain a comma
            name += part
            if arm := arms_by_key.get(normalise_name(name)):
                selected.add(arm)
                name = ""
        if name.strip():
            raise SerwedError(f"`arms` names no arm in {text!r}. The arms are: {'; '.join(arms)}.")
    if not selected & set(cheap_arms):
        raise SerwedError(f"`arms` needs a baseline to compare with. Add one of: {'; '.join(cheap_arms)}.")
    selected |= {REAL_ONLY_ARM} if RECALIBRATED_ARM in selected else set()
    return [arm for arm in arms if arm in selected]
