"""Builds the `Task` of a diffusion or distillation run."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from serwed_jax.data.conditions import encode_conditions
from serwed_jax.data.dataset import Dataset
from serwed_jax.data.times import CHANGE_COLUMNS
from serwed_jax.loop.balance import compute_sampling_weights, compute_wind_jitter
from serwed_jax.loop.batches import build_frame_index
from serwed_jax.loop.devices import configure_cpu_devices
from serwed_jax.loop.schedule import Schedule
from serwed_jax.loop.task import Task
from serwed_jax.networks.model import Model
from serwed_jax.networks.spec import get_network_spec
from serwed_jax.noise.store import NoiseStore
from serwed_jax.physics.constraints import Constraint
from serwed_jax.runs.record import Run
from serwed_jax.sampling.generator import Generator
from serwed_jax.settings.config import Config, copy_auto_settings
from serwed_jax.training.denoising import DenoisingObjective, TrainingArrays
from serwed_jax.training.distillation import DistillationObjective
from serwed_jax.training.previews import draw_preview
from serwed_jax.training.streaming import BatchReader
from serwed_jax.training.validation import DenoisingValidation, choose_validation_draws


def configure_devices(config: Config) -> None:
    """Split the CPU into devices if the network needs that. Call it before anything else uses JAX."""
    spec = get_network_spec(config)
    if spec.needs_device_per_core:
        configure_cpu_devices(config.batch_size // max(1, spec.min_cpu_microbatch_size))


def build_diffusion_task(
    run: Run,
    dataset: Dataset,
    config: Config,
    store: NoiseStore | None = None,
    penalties: Sequence[Constraint] = (),
    teacher: Generator | None = None,
) -> Task:
    """`config` is the run's, but for its execution settings, which a resume may change."""
    record = run.record
    config = copy_auto_settings(config, record.config.model_dump(), list(Config.model_fields))
    model = Model(config, run.spectrum, run.condition_width, run.components)
    violations = run.make_violations(config.penalties) + run.make_violations(penalties)
    fields = model, run.scaler, record.conditions, record.metadata.vector_pairs, record.steps_per_epoch, violations

    table = record.contexts.assign_contexts(dataset.table) if record.contexts else dataset.table
    conditions = encode_conditions(record.conditions, table)
    training_rows, held_out_rows = np.flatnonzero(~run.held_out), np.flatnonzero(run.held_out)
    by_change = any(condition.column in CHANGE_COLUMNS for condition in record.conditions)
    probabilities = compute_sampling_weights(table.iloc[training_rows], config.balance, config.max_repeats, by_change)
    frame_index = build_frame_index(training_rows, len(dataset), probabilities, config)

    is_streamed = dataset.images[0].nbytes * len(training_rows) > config.device_data_mb * 1e6
    read_frames = (lambda frames: dataset.images[training_rows[frames]]) if is_streamed else None
    images: Any = None if is_streamed else dataset.images[training_rows]
    training_conditions: Any = conditions[training_rows]
    wind_jitter: Any = compute_wind_jitter(table.iloc[training_rows], config.wind_jitter, config.jitter_storms)

    validation = None
    if len(held_out_rows) and not teacher:  # a student has no denoising loss
        indices, _ = choose_validation_draws(config.validation_draws, len(held_out_rows), config.timesteps)
        rows = held_out_rows[np.unique(indices)]
        labels = table["label"].iloc[rows] if "label" in table else None
        validation = DenoisingValidation(model, run.scaler.scale_images(dataset.images[rows]), conditions[rows], labels)
    return Task(
        objective=DistillationObjective(*fields, teacher.model) if teacher else DenoisingObjective(*fields),
        schedule=Schedule(config, record.total_steps, record.steps_per_epoch, config.order == "epochs"),
        seed=config.seed,
        arrays=TrainingArrays(frame_index, training_conditions, wind_jitter, images, teacher and teacher.weights),
        iterate_chunks=(
            BatchReader(model, frame_index, read_frames, store).iterate_chunks if is_streamed or store else None
        ),
        validation=validation,
        draw_preview=partial(draw_preview, run, model),
    )
