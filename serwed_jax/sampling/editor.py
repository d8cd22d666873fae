"""Edit images in fixed-size batches: fill their missing pixels, then move them to other conditions."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from serwed_jax.data.scaling import Scaler
from serwed_jax.diffusion.editing import add_known_pixels, change_conditions, find_noise_level
from serwed_jax.diffusion.samplers import run_sampler, take_spectral_step
from serwed_jax.diffusion.schedule import compute_sampling_noise_levels
from serwed_jax.diffusion.spectrum import expand_to_images, get_image_axes
from serwed_jax.networks.model import Model, Weights
from serwed_jax.noise.keyed import draw_normal_per_key
from serwed_jax.runtime.compiling import compile_jit
from serwed_jax.sampling.batches import choose_batch_size, map_batches
from serwed_jax.sampling.edit_requests import EditRequest

_GUIDANCE_SCALE = 1.4  # without guidance, the source's structure leaves an intensified frame short of the target
_BATCHES_PER_BLOCK = 8
_INFERENCE_LEVELS = np.geomspace(1 / 12, 10, 8, dtype=np.float32)  # relative to the median level in training
_FILL_STAGE, _CHANGE_STAGE = 0, 1


@dataclass(frozen=True)
class ImageEditor:
    model: Model
    weights: Weights
    scaler: Scaler
    request: EditRequest

    def iterate_blocks(self) -> Iterator[np.ndarray]:
        """Yield the images of `request.table`, in the data's units."""
        request, config = self.request, self.model.config
        batch_size = choose_batch_size(self.model, len(request.table))
        levels = self.model.compute_sampling_levels(
            "spectral", config.sampler_steps if config.sampler == "spectral" else None
        )
        start_level = min(levels[0], find_noise_level(self.model.spectrum, request.strength))
        change_levels = compute_sampling_noise_levels(len(levels) - 1, self.model.spectrum, start_level)
        weights, seed = jax.device_put(self.weights), np.uint32(request.seed)
        fill_batch = partial(_fill_batch, self.model, weights, seed, levels)
        change_batch = partial(_change_batch, self.model, weights, seed, change_levels)
        infer_batch = partial(_infer_conditions, self.model, weights, request.candidate_winds)
        for start in range(0, len(request.table), block_length := _BATCHES_PER_BLOCK * batch_size):
            rows = slice(start, start + block_length)
            noise_ids, targets = request.noise_ids[rows], request.target_conditions[rows]
            source_rows, members = noise_ids.T
            images, conditions = request.images[source_rows], request.source_conditions[source_rows]
            scaled, is_generated = self.scaler.scale_images(images), np.isnan(images)
            # Rows of one source have the same filled image, and so the same inferred wind, if `fill_ids` agree.
            has_gap, is_unknown = is_generated.any(get_image_axes(images)), request.needs_wind[source_rows]
            fill_ids = np.stack([source_rows, members * has_gap], axis=1)
            scaled[has_gap] = _map_distinct_rows(
                fill_batch, batch_size, fill_ids, has_gap, scaled, conditions, noise_ids
            )
            conditions[is_unknown] = _map_distinct_rows(
                infer_batch, batch_size, fill_ids, is_unknown, conditions, scaled
            )
            is_changed = (targets != conditions).any(axis=1)
            inputs = (values[is_changed] for values in (scaled, conditions, targets, noise_ids))
            scaled[is_changed], is_generated[is_changed] = map_batches(change_batch, batch_size, *inputs), True
            yield np.where(is_generated, self.scaler.restore_images(scaled), images)


def _map_distinct_rows(
    function: Callable[..., jax.Array], batch_size: int, ids: np.ndarray, mask: np.ndarray, *arrays: np.ndarray
) -> np.ndarray:
    """Return the result of `map_batches` for the rows in `mask`, computed once for rows with equal `ids`."""
    _, first_indices, inverse_indices = np.unique(ids[mask], axis=0, return_index=True, return_inverse=True)
    rows = np.flatnonzero(mask)[first_indices]
    return map_batches(function, batch_size, *(values[rows] for values in arrays))[inverse_indices]


@partial(compile_jit, static_argnums=0)
def _fill_batch(
    model: Model,
    weights: Weights,
    seed: jax.Array,
    noise_levels: jax.Array,
    images: jax.Array,
    conditions: jax.Array,
    noise_ids: jax.Array,
) -> jax.Array:
    denoiser = add_known_pixels(model.make_denoiser(weights), images, model.spectrum)
    noise = _draw_noise(seed, _FILL_STAGE, noise_ids, model.spectrum.shape)
    filled = run_sampler(
        take_spectral_step, denoiser, noise_levels, conditions, lambda _: noise, model.spectrum, model.start_spectrum
    )
    return jnp.where(jnp.isnan(images), filled, images)


@partial(compile_jit, static_argnums=0)
def _infer_conditions(
    model: Model, weights: Weights, candidates: jax.Array, conditions: jax.Array, images: jax.Array
) -> jax.Array:
    """Add to each row of `conditions` the one of `candidates` under which its image is denoised best."""
    denoiser, levels = model.make_denoiser(weights), float(model.config.level_median) * _INFERENCE_LEVELS
    noise = jax.random.normal(jax.random.key(0), (len(levels), *model.spectrum.shape))

    def compute_losses(draw: tuple[jax.Array, jax.Array]) -> jax.Array:
        level, level_noise = draw
        batch_levels, noisy = jnp.full(len(images), level), images + level * level_noise
        return jax.lax.map(
            lambda candidate: model.compute_losses(
                denoiser(noisy, batch_levels, conditions + candidate) - images, batch_levels
            ),
            candidates,
        )

    losses = jax.lax.map(compute_losses, (np.tile(levels, 2), jnp.concatenate([noise, -noise])))
    return conditions + candidates[losses.sum(axis=0).argmin(axis=0)]


@partial(compile_jit, static_argnums=0)
def _change_batch(
    model: Model,
    weights: Weights,
    seed: jax.Array,
    noise_levels: jax.Array,
    images: jax.Array,
    conditions: jax.Array,
    targets: jax.Array,
    noise_ids: jax.Array,
) -> jax.Array:
    denoiser = model.make_denoiser(weights, autoguidance=float(model.config.autoguidance))
    noise = _draw_noise(seed, _CHANGE_STAGE, noise_ids, model.spectrum.shape)
    return change_conditions(
        denoiser, images, conditions, targets, noise_levels, noise, _GUIDANCE_SCALE, model.spectrum
    )


def _draw_noise(seed: jax.Array, stage: int, noise_ids: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Members 2k and 2k + 1 get opposite noise, which cancels most of the sampling error of an ensemble's mean."""
    source_rows, members = noise_ids.T
    keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.fold_in(jax.random.key(seed), stage), source_rows)
    noise = draw_normal_per_key(jax.vmap(jax.random.fold_in)(keys, members // 2), shape)
    return jnp.where(expand_to_images(members % 2 == 0, noise), noise, -noise)
