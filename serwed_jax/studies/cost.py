"""Estimates the remaining time of a study on this machine, from a few timed steps."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from serwed_jax.estimator.regression import Augmentation, FlaxEstimator
from serwed_jax.loop.pacing import measure_step_seconds
from serwed_jax.loop.trainer import Trainer
from serwed_jax.runtime.progress import logger
from serwed_jax.sampling.rare_end import choose_sample_count
from serwed_jax.settings.config import Config, load_config
from serwed_jax.studies.arms import INNER_FOLD_COUNT
from serwed_jax.studies.directory import BUILT_IN_SOURCE
from serwed_jax.studies.fold_job import FoldJob
from serwed_jax.studies.lengths import STEP_COUNTS
from serwed_jax.training.auto_settings import resolve_auto_settings
from serwed_jax.training.setup import plan_run
from serwed_jax.training.task import build_diffusion_task

_MIN_STEPS_TO_ESTIMATE = 1000  # a shorter run ends before the measurement would
_TYPICAL_SEARCH_STEPS = INNER_FOLD_COUNT * sum(STEP_COUNTS[:-1])
_EXAMPLES_PER_SAMPLE = 12  # generating and checking one sample costs about as much as training on 12 examples


def log_time_estimate(jobs: Sequence[FoldJob], config: Config) -> None:
    generator_count = sum(
        BUILT_IN_SOURCE in job.sources and not job.get_samples_path(BUILT_IN_SOURCE).exists() for job in jobs
    )
    fit_count = sum(job.count_remaining_fits() for job in jobs)
    search_count, experiment = sum(job.count_remaining_searches() for job in jobs), jobs[0].experiment
    searches = f", after {search_count} searches for an arm's length" if search_count else ""
    logger.info(f"Left to do: {generator_count} generators and {fit_count} estimator fits{searches}.")
    dataset, estimator, minutes = experiment.training, experiment.estimator, {}
    step_count = resolve_auto_settings(config, dataset.images.shape[1:], dataset.metadata).steps
    if generator_count and (step_count or _MIN_STEPS_TO_ESTIMATE) >= _MIN_STEPS_TO_ESTIMATE:
        with warnings.catch_warnings(action="ignore"):
            timed_config = load_config(config, {"noise": "keyed"} if config.noise == "stored" else {})
            run = plan_run(Path(), dataset, None, timed_config, [], None, None)
        trainer = Trainer.load_task(build_diffusion_task(run, dataset, timed_config))
        sampling_steps = (len(dataset) + choose_sample_count(len(dataset))) * _EXAMPLES_PER_SAMPLE / config.batch_size
        step_seconds = measure_step_seconds(trainer, trainer.create_state(), 2)
        minutes["generators"] = generator_count * (run.record.total_steps + sampling_steps) * step_seconds / 60
    if fit_count and isinstance(estimator, FlaxEstimator) and estimator.steps >= _MIN_STEPS_TO_ESTIMATE:
        targets, augmentation = (
            experiment.endpoint.extract_targets(dataset.table),
            Augmentation(dataset.metadata, np.ones(len(dataset))),
        )
        trainer = replace(estimator).build_trainer(dataset.images, targets, augmentation=augmentation)
        step_seconds = measure_step_seconds(trainer, trainer.create_state(), 0.5)
        minutes["estimators"] = (fit_count * estimator.steps + search_count * _TYPICAL_SEARCH_STEPS) * step_seconds / 60
    if minutes:
        terms = " and ".join(f"{max(1, value):.0f} for the {name}" for name, value in minutes.items())
        logger.info(f"On this machine that takes about, in minutes, {terms}. Run it again to resume.")
