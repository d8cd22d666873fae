"""Validates the arguments of `study`, and resolves them into its rows, folds, estimator and sources."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from pathlib import Path

import numpy as np

from serwed_jax.data.columns import get_synthetic_mask
from serwed_jax.data.dataset import Dataset
from serwed_jax.data.provenance import Provenance
from serwed_jax.errors import SerwedError
from serwed_jax.estimator.regression import Estimator, FlaxEstimator
from serwed_jax.ingest.tables.storm_lists import parse_storm_list
from serwed_jax.metrics.resampling import compute_storm_groups
from serwed_jax.runtime.files import PathLike
from serwed_jax.settings.config import Config, load_config
from serwed_jax.splits.holdout import NO_STORM_IDS_WARNING, compute_held_out_mask
from serwed_jax.splits.storms import StormIndex
from serwed_jax.studies.directory import (
    BUILT_IN_SOURCE,
)
from serwed_jax.studies.endpoint import Endpoint
from serwed_jax.studies.folds import Fold, make_folds, make_holdout_fold
from serwed_jax.studies.lengths import STEP_COUNTS
from serwed_jax.studies.sources import SampleSource, TableSampler
from serwed_jax.training.train import train

_DEFAULT_FOLD_COUNT = 3
_VERSION_1_STEPS = 1500


def check_counts(
    folds: int | None, seeds: int, detector_steps: int | None, rare_storms: int | None, sweep: Sequence[int]
) -> None:
    counts = {"folds": folds, "seeds": seeds or 0, "detector_steps": detector_steps, "rare_storms": rare_storms}
    for name, value in (*counts.items(), *(("sweep", count) for count in sweep)):
        minimum = 2 if name == "folds" else 1
        if value is not None and (not isinstance(value, Integral) or value < minimum):
            raise SerwedError(f"`{name}` must be an integer of at least {minimum}, got {value}.")


def select_usable_rows(dataset: Dataset, endpoint: Endpoint) -> tuple[Dataset, list[str]]:
    """Return the real rows that have a target and, if the column exists, a storm id; and notes for the report."""
    if dataset.has_clips:
        raise SerwedError("A study needs single frames, but the data has clips. Prepare it without `frames`.")
    table = dataset.table
    is_usable = table[endpoint.column].notna() & ~get_synthetic_mask(table)
    is_usable &= table["storm"].notna() if "storm" in table else True
    notes = [] if "storm" in table else [NO_STORM_IDS_WARNING]
    if not is_usable.all():
        notes.append(
            f"{(~is_usable).sum()} frames were excluded: they are synthetic, or have no 'storm' or '{endpoint.column}'."
        )
    return dataset if is_usable.all() else dataset.select(is_usable.to_numpy()), notes


def require_target_condition(config: Config, endpoint: Endpoint) -> Config:
    """Return `config` with the target among its conditions, which sampling the rare end needs."""
    if config.conditions in ("auto", "contexts"):
        return load_config(config, {"conditions": [endpoint.column]})
    if endpoint.column not in config.conditions:
        raise SerwedError(
            f"The conditions setting must include the target column '{endpoint.column}', "
            f"got conditions={config.conditions}."
        )
    return config


def split_storms(
    dataset: Dataset, endpoint: Endpoint, fold_count: int | None, holdout: PathLike | Sequence[str] | None
) -> tuple[np.ndarray, list[str], list[Fold]]:
    """Return each row's canonical storm id, the ids that were merged into another, and the folds.

    Without a 'storm' column, blocks of consecutive rows are treated as storms.
    """
    if "storm" not in dataset.table:
        if holdout is not None:
            raise SerwedError("`holdout` lists storms, but the data has no 'storm' column. Omit `holdout`.")
        block_ids = np.char.add("stretch ", compute_storm_groups(dataset.table).astype(str))
        dataset = replace(dataset, table=dataset.table.assign(storm=block_ids))
    index, is_rare = StormIndex.index_dataset(dataset), endpoint.is_rare(dataset.table)
    storms = index.get_canonical_ids().to_numpy()
    merged_storms = sorted(set(dataset["storm"]) - set(storms))
    if holdout is None:
        return storms, merged_storms, make_folds(storms, is_rare, fold_count or _DEFAULT_FOLD_COUNT)
    is_test = compute_held_out_mask(dataset, index, parse_storm_list(holdout, dataset.table), 0, Provenance())
    for name, mask in (("held-out", is_test), ("training", ~is_test)):
        if not is_rare[mask].any():
            raise SerwedError(f"No {name} storm reaches the rare end, {endpoint.rare_name}. Change `holdout`.")
    return storms, merged_storms, [make_holdout_fold(is_test)]


def resolve_estimator(detector: Estimator | None, steps: int | None, is_version_1: bool, dataset: Dataset) -> Estimator:
    if detector is None:
        default_steps = _VERSION_1_STEPS if is_version_1 else STEP_COUNTS[1]  # also the basis of the time estimate
        return FlaxEstimator(steps or default_steps, dataset.metadata.vector_pairs)
    if not (hasattr(detector, "fit") and hasattr(detector, "predict")):
        raise SerwedError(
            "`detector` must be an estimator with fit(images, targets) and predict(images) methods, "
            f"got {type(detector).__qualname__}."
        )
    return detector


def collect_sources(sources: Mapping[str, SampleSource], config: Config | None) -> dict[str, SampleSource]:
    """Return the built-in generator, unless its `config` is None, and then the user's `sources`."""
    if BUILT_IN_SOURCE in sources:
        raise SerwedError(
            f"The name '{BUILT_IN_SOURCE}' in `sources` is reserved for the built-in generator. Rename that source."
        )
    return {**({} if config is None else {BUILT_IN_SOURCE: partial(_train_generator, config)}), **sources}


def _train_generator(config: Config, training: Dataset, run_directory: Path) -> TableSampler:
    """Train with no held-out storms, because the fold's test storms provide the validation."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Nothing is held out|The data has no storm ids")
        return train(training, run_directory, config=config, holdout=[])
