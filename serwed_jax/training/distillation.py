"""The distillation objective: in a few network calls, reproduce the teacher's sample from the same noise."""

from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array

from serwed_jax.diffusion.denoisers import add_guidance
from serwed_jax.diffusion.loss import compute_whitened_loss
from serwed_jax.diffusion.samplers import DEFAULT_STEP_COUNTS, run_sampler, take_spectral_step
from serwed_jax.diffusion.schedule import MAX_NOISE_LEVEL
from serwed_jax.diffusion.spectrum import Images
from serwed_jax.errors import SerwedError
from serwed_jax.loop.batches import draw_batch
from serwed_jax.loop.state import HostBatch
from serwed_jax.networks.model import Model, Weights
from serwed_jax.noise.keyed import draw_normal_per_key
from serwed_jax.runs.record import Run
from serwed_jax.settings.config import Config
from serwed_jax.training.denoising import DenoisingObjective, TrainingArrays, split_keys


def count_teacher_steps(teacher: Config) -> int:
    """Return its steps of the spectral sampler: a student cannot predict the fresh noise of `ddpm`."""
    return max(DEFAULT_STEP_COUNTS["spectral"], (teacher.sampler == "spectral" and teacher.sampler_steps) or 0)


def check_teacher(config: Config, parent: Run | None) -> None:
    if parent and parent.record.config.is_distilled:
        raise SerwedError(f"{parent.path} is distilled. Start from its teacher, {parent.record.started_from}.")
    if not config.is_distilled:
        return
    if parent is None or (config.sampler, config.guidance, config.noise) != ("spectral", 1, "fresh"):
        raise SerwedError(
            "loss=teacher needs a parent run, sampler=spectral, noise=fresh and guidance=1. `distill()` sets these."
        )
    if parent.make_violations(config.constraints):
        raise SerwedError(
            f"{parent.path} samples under physical constraints, which need all its steps. "
            "Keep sampling from it, or distil it without them: `settings={'constraints': 'none'}`."
        )
    teacher_steps = count_teacher_steps(parent.record.config)
    if (config.sampler_steps or teacher_steps) >= teacher_steps:
        raise SerwedError(
            f"`sampler_steps` must be fewer than the teacher's {teacher_steps}, got {config.sampler_steps}."
        )


@dataclass(frozen=True, eq=False)
class DistillationObjective(DenoisingObjective):
    """The training frames supply only their conditions. Each target is a fresh sample, so none is overfitted."""

    teacher: Model

    @property
    def network_calls_per_example(self) -> int:
        return self.config.sampler_steps or 1

    def compute_loss(self, weights: Weights, step: Array, arrays: TrainingArrays, batch: HostBatch) -> Array:
        student, teacher = self.model, self.teacher
        draw = draw_batch(self.config, arrays.frame_index, step, batch.indices)
        noise_keys, dropout_keys, jitter_keys = split_keys(draw.keys, 3)
        noise = draw_normal_per_key(noise_keys, student.spectrum.shape)
        conditions = self.draw_conditions(arrays, draw.frames, dropout_keys, jitter_keys)

        def sample_images(model: Model, model_weights: Weights, step_count: int | None) -> Images:
            denoiser = model.make_denoiser(model_weights, autoguidance=model.config.autoguidance)
            if model.config.guidance != 1:  # a student's is always 1
                denoiser = add_guidance(denoiser, model.config.guidance)
            noise_levels = jnp.asarray(model.compute_sampling_levels("spectral", step_count))
            spectra = model.spectrum, model.start_spectrum
            return run_sampler(take_spectral_step, denoiser, noise_levels, conditions, lambda _: noise, *spectra)

        targets = sample_images(teacher, arrays.teacher_weights, count_teacher_steps(teacher.config))
        error = sample_images(student, weights, self.config.sampler_steps) - targets
        # Sampling starts from pure noise, where the Gaussian denoiser's error is the whole spectrum.
        noise_levels = jnp.full(len(error), MAX_NOISE_LEVEL)
        losses = compute_whitened_loss(error, noise_levels, student.spectrum, self.config.whitening)
        return draw.compute_batch_mean(losses)
