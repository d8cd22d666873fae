"""The diffusion objective: draw frames, augment them, add noise, and score the denoiser."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from serwed_jax.data.conditions import Condition, split_encoded_conditions
from serwed_jax.data.rotation import VectorPairs, list_rotations
from serwed_jax.data.scaling import Scaler
from serwed_jax.diffusion.constraints import Violations, compute_penalty
from serwed_jax.diffusion.loss import compute_denoising_error
from serwed_jax.diffusion.schedule import compute_continuous_noise_level
from serwed_jax.diffusion.spectrum import expand_to_images, get_image_axes
from serwed_jax.diffusion.warping import warp_image_randomly
from serwed_jax.loop.batches import BatchDraw, FrameIndex, draw_batch
from serwed_jax.loop.devices import compute_microbatch_count
from serwed_jax.loop.state import HostBatch
from serwed_jax.networks.model import Model, Weights
from serwed_jax.networks.spec import uses_noise_grid
from serwed_jax.noise.keyed import compute_keyed_noise, draw_normal_per_key
from serwed_jax.settings.config import Config

_REFERENCE_WIND_KNOTS = 60  # a wind change gets the absolute jitter of this wind
_SHALLOW_LOSS_WEIGHT = 0.1  # the shallow head's fraction of the loss


class TrainingArrays(NamedTuple):
    """A diffusion task's `Task.arrays`."""

    frame_index: FrameIndex
    conditions: Float[Array, "frame feature"]
    wind_jitter: Float[Array, " frame"]
    images: Array | None  # in the data's units; None if they are streamed
    teacher_weights: Weights | None


class StreamedArrays(NamedTuple):
    """A diffusion task's `HostBatch.arrays`. A field is None unless the host supplies it."""

    images: Array | None = None
    noise: Array | None = None


def compute_cosine_rate(config: Config, step: Any, total_steps: Any, steps_per_epoch: int) -> Array:
    """Return the learning rate: linear warm-up times cosine decay (Eq. 17)."""
    decay_step = step - step % steps_per_epoch if config.order == "epochs" else step
    warmup = jnp.minimum(1, (step + 1) / jnp.maximum(1, jnp.minimum(config.warmup_steps, total_steps // 10)))
    return warmup * optax.cosine_decay_schedule(config.lr, 1, config.lr_final_ratio)(decay_step / total_steps)


@dataclass(frozen=True, eq=False)
class DenoisingObjective:
    model: Model
    scaler: Scaler
    conditions: list[Condition]
    vector_pairs: VectorPairs
    steps_per_epoch: int
    violations: Violations

    @property
    def config(self) -> Config:
        return self.model.config

    @property
    def network_calls_per_example(self) -> int:
        return 1

    def initialise_weights(self, key: Array) -> Weights:
        return self.model.initialise_weights(key)

    def compute_learning_rate(self, step: Array, total_steps: Array) -> Array:
        return compute_cosine_rate(self.config, step, total_steps, self.steps_per_epoch)

    def choose_microbatch_count(self, example_count: int) -> int:
        bytes_per_example = self.model.training_bytes * self.network_calls_per_example
        return compute_microbatch_count(example_count, bytes_per_example, self.model.spec.min_cpu_microbatch_size)

    def compute_loss(self, weights: Weights, step: Array, arrays: TrainingArrays, batch: HostBatch) -> Array:
        config, streamed = self.config, batch.arrays or StreamedArrays()
        draw = draw_batch(config, arrays.frame_index, step, batch.indices)
        noise_keys, dropout_keys, jitter_keys, warp_keys = split_keys(draw.keys, 4)
        if uses_noise_grid(config):
            noise_levels = jnp.asarray(self.model.grid)[draw.timesteps - 1]
        else:
            noise_levels = compute_continuous_noise_level(draw.quantiles, config.level_median, config.level_spread)
        images = self._rotate_images(streamed.images if arrays.images is None else arrays.images[draw.frames], draw)
        images, warp_codes = self._warp_images(images, warp_keys, noise_levels)
        images = self.scaler.scale_images(images)  # after the rotation, since a per-pixel scaler is not isotropic
        noise = self._draw_noise(draw, noise_keys, images.shape[1:]) if streamed.noise is None else streamed.noise
        conditions = self.draw_conditions(arrays, draw.frames, dropout_keys, jitter_keys)

        def compute_head_loss(autoguidance: float | Array) -> Array:
            denoiser = self.model.make_denoiser(weights, warp_codes, autoguidance)
            error = compute_denoising_error(denoiser, images, noise, noise_levels, conditions)
            losses = self.model.compute_losses(error, noise_levels)
            if self.violations:
                is_unwarped = True if warp_codes is None else ~warp_codes.any(axis=1)  # a warp breaks the physical laws
                is_complete = jnp.isfinite(images).all(get_image_axes(images))
                penalties = compute_penalty(jnp.nan_to_num(images) + error, noise_levels, conditions, self.violations)
                losses += config.penalty_weight * (is_unwarped & is_complete) * penalties
            return draw.compute_batch_mean(losses)

        if not config.shallow_blocks:
            return compute_head_loss(1.0)
        # The blocks do not depend on `autoguidance`, so `vmap` evaluates them once for both heads.
        shallow_loss, deep_loss = jax.vmap(compute_head_loss)(jnp.array([0.0, 1.0]))
        return deep_loss + _SHALLOW_LOSS_WEIGHT * (shallow_loss - deep_loss)

    def draw_conditions(self, arrays: TrainingArrays, frames: Array, dropout_keys: Array, jitter_keys: Array) -> Array:
        """Jitter the wind and its change. Mask all conditions together (Eq. 19) and, if there are several, singly."""
        config, count, encoded = self.config, len(self.conditions), arrays.conditions[frames]
        is_kept = jax.vmap(lambda key: jax.random.uniform(key, (count + 1,)))(dropout_keys) >= config.context_dropout
        blocks = [encoded[:, :0]]
        for index, (condition, block) in enumerate(split_encoded_conditions(self.conditions, encoded)):
            if condition.column == "wind" and config.wind_jitter:
                wind = block[:, 1] + block[:, 0] * condition.centre / condition.spread  # 0 where it is unknown
                block = block.at[:, 1].add(wind * arrays.wind_jitter[frames] * draw_normal_per_key(jitter_keys, ()))
            elif condition.column == "wind_change" and condition.categories is None:
                knots = _REFERENCE_WIND_KNOTS * config.wind_jitter * draw_normal_per_key(jitter_keys, (2,))[:, 1]
                block = block.at[:, 1].add(block[:, 0] * knots / condition.spread)
            blocks.append(block * (is_kept[:, -1] & (is_kept[:, index] | (count == 1)))[:, None])
        return jnp.concatenate(blocks, axis=1)

    def _rotate_images(self, images: Any, draw: BatchDraw) -> Array:
        if self.config.rotation == "none":
            return images
        selector = jnp.broadcast_to(expand_to_images(draw.rotations, images), images.shape)
        return jax.lax.select_n(selector, *list_rotations(images, self.vector_pairs))

    def _warp_images(self, images: Array, keys: Array, noise_levels: Array) -> tuple[Array, Array | None]:
        """Return randomly warped images and their warp codes. Warps keep a rare storm from being memorised."""
        config = self.config
        if not config.warp_share or config.rotation == "none":
            return images, None
        warp_example = partial(warp_image_randomly, strain=config.warp_strain, vector_pairs=self.vector_pairs)
        if images.ndim == 5:  # one warp for all frames of a clip
            warp_example = jax.vmap(warp_example, (0, None, None), (0, None))  # type: ignore[assignment]
        return jax.vmap(warp_example)(images, keys, config.warp_share * (noise_levels > config.warp_above))

    def _draw_noise(self, draw: BatchDraw, keys: Array, shape: tuple[int, ...]) -> Array:
        if self.config.noise == "keyed":
            return compute_keyed_noise(self.config.noise_seed, draw.noise_rows, draw.timesteps, shape)
        return draw_normal_per_key(keys, shape)


def split_keys(keys: Array, count: int) -> Array:
    """Split each of N keys. The result has shape (count, N)."""
    return jax.vmap(lambda key: jax.random.split(key, count), out_axes=1)(keys)
