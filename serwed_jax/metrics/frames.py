"""Sets of frames with their per-frame measurements, computed once for all comparisons."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from serwed_jax.data.dataset import Dataset, iterate_block_slices
from serwed_jax.data.metadata import Metadata
from serwed_jax.metrics.features import FeatureExtractor
from serwed_jax.metrics.label_fidelity import LabelEstimator, predict_out_of_fold
from serwed_jax.metrics.spectra import compute_power_spectra
from serwed_jax.metrics.strata import compute_strata
from serwed_jax.physics.structure import compute_profile_edges, compute_ring_means, compute_structure_statistics


@dataclass(frozen=True)
class MeasuredFrames:
    """Frames with their features, power spectra and radial profiles.

    `table` has `wind` and `label` where known, `stratum`, `group`, the structure statistics, `out_of_range` (the
    fraction of pixels outside the training range) and, if label fidelity is checked, `prediction` and
    `prediction_error`.
    """

    images: np.ndarray
    table: pd.DataFrame
    features: np.ndarray
    power: np.ndarray
    profile: np.ndarray

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, column: str) -> np.ndarray:
        return self.table[column].to_numpy()

    def select_rows(self, rows: np.ndarray) -> MeasuredFrames:
        table = self.table.iloc[rows].reset_index(drop=True)
        return MeasuredFrames(self.images[rows], table, self.features[rows], self.power[rows], self.profile[rows])

    @property
    def storm_count(self) -> int:
        return int(self.table["group"].nunique())


@dataclass(frozen=True)
class FittedMetrics:
    """The feature extractor and the label estimator, fitted on the training frames."""

    metadata: Metadata
    stratum_columns: list[str]
    feature_extractor: FeatureExtractor
    value_range: np.ndarray  # (2, channel): the lowest and the highest training value
    estimator: LabelEstimator | None

    @classmethod
    def fit_and_measure(
        cls, training: Dataset, groups: np.ndarray, stratum_columns: list[str], target_column: str | None
    ) -> tuple[Self, MeasuredFrames]:
        """Fit on `training` and measure it. Its predictions of `target_column` are out of fold, by storm."""
        feature_extractor = FeatureExtractor.fit_scales(training.images, training.metadata)
        extremes = np.stack([training.images.min(axis=(1, 2)), training.images.max(axis=(1, 2))])
        value_range = np.stack([extremes[0].min(axis=0), extremes[1].max(axis=0)])
        frames = cls(training.metadata, stratum_columns, feature_extractor, value_range, None).measure_frames(
            training.images, training.table, groups
        )
        # A storm that sets the range is measured against the other storms, as an unseen storm would be.
        for group in {*groups[extremes[0].argmin(axis=0)], *groups[extremes[1].argmax(axis=0)]}:
            if (is_other := groups != group).any():
                other_range = extremes[0, is_other].min(axis=0), extremes[1, is_other].max(axis=0)
                fractions = _compute_out_of_range_fraction(training.images[~is_other], *other_range)
                frames.table.loc[~is_other, "out_of_range"] = fractions
        estimator = None
        if target_column:
            estimator = LabelEstimator.fit_labels(frames.features, training.table[target_column])
            _add_predictions(
                frames, estimator, predict_out_of_fold(frames.features, training.table[target_column], groups)
            )
        return cls(training.metadata, stratum_columns, feature_extractor, value_range, estimator), frames

    def measure_frames(self, images: np.ndarray, table: pd.DataFrame, groups: np.ndarray) -> MeasuredFrames:
        metadata, channel = self.metadata, find_structure_channel(self.metadata)
        blocks = [images[rows] for rows in iterate_block_slices(images.shape)]
        bright_is_cold = metadata.channels[channel].bright_is_cold
        statistics = [
            pd.DataFrame(compute_structure_statistics(block[..., channel], metadata.pixel_km, bright_is_cold))
            for block in blocks
        ]
        conditions = (
            table[self.stratum_columns]
            .reset_index(drop=True)
            .assign(stratum=compute_strata(table, self.stratum_columns), group=groups)
            .assign(out_of_range=_compute_out_of_range_fraction(images, *self.value_range))
        )
        frames = MeasuredFrames(
            images,
            conditions.join(pd.concat(statistics, ignore_index=True)),
            self.feature_extractor(images),
            np.concatenate([compute_power_spectra(block) for block in blocks]),
            compute_ring_means(images[..., channel], compute_profile_edges(images.shape[1:3], metadata.pixel_km)),
        )
        if self.estimator:
            _add_predictions(frames, self.estimator, self.estimator(frames.features))
        return frames


def find_structure_channel(metadata: Metadata) -> int:
    """Return the index of the first infrared channel, or else of the first non-vector channel, or else 0."""
    components = {index for pair in metadata.vector_pairs for index in pair}
    ranks = [(channel.bright_is_cold is None, index in components) for index, channel in enumerate(metadata.channels)]
    return ranks.index(min(ranks))


def _compute_out_of_range_fraction(images: np.ndarray, lowest: np.ndarray, highest: np.ndarray) -> np.ndarray:
    return ((images < lowest) | (images > highest)).mean(axis=(1, 2, 3))


def _add_predictions(frames: MeasuredFrames, estimator: LabelEstimator, predictions: np.ndarray) -> None:
    frames.table["prediction"] = predictions
    frames.table["prediction_error"] = estimator.compute_errors(predictions, frames.table[estimator.column])
