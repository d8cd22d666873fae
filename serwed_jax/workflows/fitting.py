"""`fit_estimator`: from a dataset to a saved wind estimator, through a generator and its samples."""

import time
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import jax
import pandas as pd

from serwed_jax.data.dataset import Dataset, select_lazily
from serwed_jax.data.labels import resolve_strong_wind
from serwed_jax.errors import SerwedError, format_list, warn_user
from serwed_jax.estimator.ensemble import build_ensemble_task, select_predicting_members
from serwed_jax.estimator.model import WindEstimator, load_estimator, load_weights
from serwed_jax.estimator.novelty import NoveltyDetector
from serwed_jax.estimator.record import (
    ESTIMATOR_FORMAT,
    GENERATOR_NAME,
    SAMPLES_NAME,
    EstimatorRecord,
    FitRequest,
    Recipe,
)
from serwed_jax.estimator.scales import Scales
from serwed_jax.formats.datasets import load_dataset, load_real_data, save_dataset
from serwed_jax.ingest.tables.storm_lists import find_storm_file, parse_storm_list
from serwed_jax.loop.devices import get_shared_step
from serwed_jax.loop.pacing import check_length_request, time_second_call
from serwed_jax.loop.runner import TimeBudget, apply_time_budget, run_loop
from serwed_jax.loop.state import convert_from_checkpoint
from serwed_jax.loop.trainer import Trainer
from serwed_jax.runs.checkpoints import list_checkpoints, prune_checkpoints, restore_checkpoint
from serwed_jax.runs.real_frames import require_compatible_with_run
from serwed_jax.runtime.files import PathLike, expand_path
from serwed_jax.runtime.outputs import Output
from serwed_jax.runtime.progress import logger
from serwed_jax.sampling.generator import Generator
from serwed_jax.sampling.loading import load
from serwed_jax.sampling.rare_end import FLAT_MIX
from serwed_jax.settings.config import load_config
from serwed_jax.training import auto_settings
from serwed_jax.training.train import train
from serwed_jax.workflows.augmentation import draw_rare_end_samples
from serwed_jax.workflows.fit_report import calibrate_ensemble, write_fit_report
from serwed_jax.workflows.fit_split import FitSplit, list_storms, split_for_fit

_DEFAULT_STEPS = 4000
_SAMPLES_PER_STEP = 6
_MAX_SAMPLE_BYTES = 1 << 30
_TIMED_SAMPLE_COUNT = 64
# Fractions of `minutes`. The ensemble trains for what remains.
_GENERATOR_TIME_FRACTION, _SAMPLING_TIME_FRACTION, _REPORT_TIME_FRACTION = 0.45, 0.12, 0.05


def fit_estimator(
    data: PathLike | Dataset,
    out: PathLike,
    *,
    run: PathLike | Generator | None = None,
    real_only: bool = False,
    holdout: PathLike | Sequence[str] | None = None,
    strong: float | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int = 0,
    force: bool = False,
) -> WindEstimator:
    """Train a wind estimator in the directory `out`. The same call again resumes it, with an identical result.

    Args:
        data: a dataset of single frames with winds, or its path. Its synthetic rows are ignored.
        out: the directory for the estimator, `report.html` and `metrics.json`.
        run: a run directory or a `Generator` that is conditioned on wind. It must not have seen a held-out storm.
            Default: a generator is trained on the same training storms, in the subdirectory `generator`.
        real_only: train on real frames alone, without a generator.
        holdout: the storms to score on, which affect no choice; as in `train`. Default: those that `run` held
            out, or else `train`'s default.
        strong: the wind at which the rare end starts, in knots. Default: 96.
        steps: the estimator's training steps. The number of samples, and the steps of a new generator up to its
            default, are proportional to it. Default: 4,000.
        minutes: a time budget for all stages, in place of `steps`.
        seed: of the weights, the batches and the samples.
        force: delete the estimator in `out`, and start again.

    Returns:
        The `WindEstimator`. `info(out)["metrics"]` has its scores on the held-out storms.

    Example:
        >>> serwed_jax.fit_estimator("storms.npz", "new_estimator", run="run", steps=10)
        WindEstimator('new_estimator', frames=(16, 16, 1), strong=96)
    """
    start_time, out = time.monotonic(), expand_path(out)
    check_length_request(steps, minutes)
    seed = load_config(settings={"seed": seed} | ({} if steps is None else {"steps": steps})).seed  # validates both
    strong = resolve_strong_wind(strong)
    if run is not None and real_only:
        raise SerwedError("Give `run` or `real_only=True`, not both.")
    if jax.process_count() > 1:
        raise SerwedError(
            "An estimator is fitted on one host. Train its generator on the cluster, and pass it as `run`."
        )
    generator = run if isinstance(run, Generator | None) else load(run, step="last")
    sources = None if isinstance(data, Dataset) else data, generator and generator.run.path, find_storm_file(holdout)
    inputs = [expand_path(source) for source in sources if source]
    output = Output.claim_path(out, ESTIMATOR_FORMAT.output_kind, force, inputs, resume=True)

    dataset = load_real_data(data)
    if dataset.is_synthetic.any():
        warn_user(f"The data's {dataset.is_synthetic.sum()} synthetic frames are ignored.")
        data = dataset = select_lazily(dataset, ~dataset.is_synthetic)
    if generator:
        dataset = _require_wind_generator(generator, dataset)
        generator = replace(generator, data=dataset)
    split = split_for_fit(dataset, parse_storm_list(holdout, dataset.table), generator, Recipe().fold_members)
    request = FitRequest(
        data=dataset.fingerprint(),
        run=generator.provenance.generator_id if generator else None,
        real_only=real_only,
        holdout=list_storms(split.held_out),
        strong=strong,
        steps=steps,
        minutes=minutes,
        seed=seed,
    )
    with output.lock_in_place("fit"):
        record = _open_record(output, request, split)
        if record.calibration:
            logger.info(f"{out} is already finished, at step {record.total_steps}.")
        else:
            samples = None
            if not real_only:
                if not (out / SAMPLES_NAME).exists():
                    generator = generator or _train_generator(data, out / GENERATOR_NAME, record, split)
                    save_dataset(_draw_samples(generator, record, split), out / SAMPLES_NAME)
                samples = load_dataset(out / SAMPLES_NAME)
                record = record.save_changes(out, sample_count=len(samples))
            deadline = start_time + 60 * (1 - _REPORT_TIME_FRACTION) * (minutes or 0)
            record = _train_ensemble(out, record, split, samples, deadline)
            weights = load_weights(out, record)
            calibration = calibrate_ensemble(record, weights, split)
            write_fit_report(WindEstimator(out, record, select_predicting_members(record, weights), calibration), split)
            record.save_changes(out, calibration=calibration)
        (out / SAMPLES_NAME).unlink(missing_ok=True)
    return load_estimator(out)


def _require_wind_generator(generator: Generator, dataset: Dataset) -> Dataset:
    conditions = [condition.column for condition in generator.run.record.conditions]
    if "wind" not in conditions:
        raise SerwedError(
            f"{generator.run.path} is not conditioned on wind, only on: {format_list(conditions)}. "
            "Omit `run` to train a generator that is."
        )
    return require_compatible_with_run(dataset, generator.run)


def _open_record(output: Output, request: FitRequest, split: FitSplit) -> EstimatorRecord:
    """Return the saved record if it has the same `request`, or start a new estimator in the locked `output`."""
    if not output.force and (output.path / ESTIMATOR_FORMAT.file_name).exists():
        record = EstimatorRecord.read_directory(output.path)
        if names := [f"`{name}`" for name, value in request if getattr(record.request, name) != value]:
            raise SerwedError(
                f"Cannot resume {output.path} with another {format_list(names)}. `info()` shows the saved values.\n"
                "Restore them, change `out`, or use `force=True`."
            )
        return record
    labelled = split.select_labelled()
    scales = Scales.fit_frames(labelled)
    record = EstimatorRecord(
        request=request,
        recipe=Recipe(),
        metadata=labelled.replace_provenance(None).metadata,
        frame_shape=labelled.images.shape[1:],
        scales=scales,
        novelty=NoveltyDetector.fit_frames(labelled, scales),
        wind_range=(labelled["wind"].min(), labelled["wind"].max()),
        total_steps=0 if request.minutes else request.steps or _DEFAULT_STEPS,
        training_storms=list_storms(split.training),
        doubts=split.doubts,
    )
    output.delete_earlier_files(ESTIMATOR_FORMAT.file_name)
    return record.save_changes(output.path)


def _train_generator(data: PathLike | Dataset, path: Path, record: EstimatorRecord, split: FitSplit) -> Generator:
    request, steps = record.request, None
    if 0 < record.total_steps < _DEFAULT_STEPS:
        steps = max(1, auto_settings.DEFAULT_STEPS * record.total_steps // _DEFAULT_STEPS)
    minutes = request.minutes and _GENERATOR_TIME_FRACTION * request.minutes
    # Without storm ids, the default selects the same frames as it did for `split`.
    holdout = request.holdout if request.holdout or not len(split.held_out) else None
    logger.info("Training the generator.")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Nothing is held out|The data has no storm ids")
        settings = {"conditions": ["wind"], "seed": request.seed}
        return train(data, path, settings=settings, steps=steps, minutes=minutes, holdout=holdout)


def _draw_samples(generator: Generator, record: EstimatorRecord, split: FitSplit) -> Dataset:
    count = _SAMPLES_PER_STEP * record.total_steps
    if minutes := record.request.minutes:
        table = pd.DataFrame({"wind": generator.run.training_winds[:1].repeat(_TIMED_SAMPLE_COUNT)})
        seconds = time_second_call(lambda: generator.sample_like(table, keep_copies=True))
        count = int(60 * minutes * _SAMPLING_TIME_FRACTION * _TIMED_SAMPLE_COUNT / seconds)
    count = max(1, min(count, _MAX_SAMPLE_BYTES // split.training.images[0].nbytes))
    # The filter undoes the shrinkage that `augment`'s rising mix offsets.
    return draw_rare_end_samples(generator, split.training.table, count, "wind", record.seed, FLAT_MIX)[0]


def _train_ensemble(
    out: Path, record: EstimatorRecord, split: FitSplit, samples: Dataset | None, deadline: float
) -> EstimatorRecord:
    """Train or resume. If the record has no length yet, it is set so as to end at `deadline` (monotonic time)."""
    real = split.select_labelled()
    task = build_ensemble_task(record, real, split.omitting_members[split.is_labelled], samples)
    trainer = Trainer.load_task(task, get_shared_step(task.objective, tuple(jax.devices())))
    del task  # releases the host's copy of the frames
    config = trainer.task.objective.config
    prune_checkpoints(out, config.keep)
    if checkpoints := list_checkpoints(out):
        state = convert_from_checkpoint(restore_checkpoint(checkpoints[-1]), config)
    else:
        state = trainer.create_state()
    budget = None
    if not record.total_steps:
        budget = TimeBudget(deadline, lambda total_steps: record.save_changes(out, total_steps=total_steps))
        trainer = apply_time_budget(trainer, state, budget)
    total_steps = trainer.task.schedule.total_steps
    logger.info(
        f"{f'Resuming the estimator at step {state.step} of' if state.step else 'Training the estimator for'} "
        f"{total_steps} steps on {len(real)} real frames and {record.sample_count} samples; "
        f"{len(split.held_out)} frames are held out."
    )
    run_loop(out, trainer, state, budget)
    return EstimatorRecord.read_directory(out)
