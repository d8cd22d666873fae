"""Run a sampler or the denoiser over any number of images in fixed-size batches."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from serwed_jax.diffusion.constraints import Violations, add_constraints, project_images
from serwed_jax.diffusion.denoisers import add_guidance, denoise_per_channel
from serwed_jax.diffusion.samplers import SAMPLERS, run_sampler
from serwed_jax.errors import SerwedError
from serwed_jax.networks.model import Model, Weights
from serwed_jax.noise.keyed import draw_normal_per_key
from serwed_jax.runtime.compiling import compile_jit, iterate_padded_batches, require_original_process
from serwed_jax.settings.config import Config

_MAX_CPU_BATCH_PIXELS = 1 << 17
_MAX_CPU_TRAINING_BYTES = 128 << 20  # sampling uses a small fraction of this, which fits in the CPU cache
_BATCH_PIXELS_PER_ACCELERATOR = 1 << 20
_BATCH_SIZE_COUNT = 8


class BatchSampler:
    """Generate scaled samples for the rows of `conditions` on all local devices.

    A batch has the axes (condition, sample). `jax.vmap` maps the sampler over axis 0, and axis 1 is sharded.
    With `shared_noise`, a sample's noise depends on its index alone, and not on its condition.
    """

    def __init__(
        self,
        model: Model,
        weights: Weights,
        conditions: np.ndarray,
        config: Config,
        violations: Violations,
        keep_path: bool = False,
        shared_noise: bool = False,
    ) -> None:
        require_original_process()
        condition_ids = pd.Series(
            np.unique(conditions, axis=0, return_inverse=True)[1].ravel()
            if conditions.shape[1]
            else np.zeros(len(conditions))
        )
        self._conditions = conditions
        self._indices = condition_ids.groupby(condition_ids).cumcount().to_numpy(np.uint32)
        self._batch_shape = _compute_batch_shape(model, max(1, len(conditions)), max(1, condition_ids.nunique()))
        self.batch_size, self.image_size = math.prod(self._batch_shape), model.spectrum.size
        self.noise_levels = model.compute_sampling_levels(config.sampler, config.sampler_steps)
        mesh = Mesh(np.array(jax.local_devices()), ("data",))
        self._sharding = NamedSharding(mesh, PartitionSpec(None, "data"))
        weights = jax.device_put(weights, NamedSharding(mesh, PartitionSpec()))
        self._sample_batch = partial(_sample_batch, model, config.sampler, violations, keep_path, shared_noise, weights)
        self._guidance = config.guidance if config.guidance != 1 and model.condition_width else None
        self._autoguidance = config.autoguidance

    def draw_blocks(self, rows: np.ndarray, seed: int, indices: np.ndarray | None = None) -> Iterator[np.ndarray]:
        """Yield the scaled samples for `rows`, one batch at a time.

        A sample depends only on `seed`, its condition and its index within that condition, not on the other `rows`.
        `indices` replaces those indices, with one for each of `rows`.
        """
        row_inputs = self._conditions[rows], self._indices[rows] if indices is None else indices.astype(np.uint32)

        def launch_batch(padded: np.ndarray) -> jax.Array:
            inputs = jax.device_put(
                [values[padded.reshape(self._batch_shape)] for values in row_inputs], self._sharding
            )
            return self._sample_batch(*inputs, self.noise_levels, np.uint32(seed), self._guidance, self._autoguidance)

        launches = map(launch_batch, iterate_padded_batches(len(rows), self.batch_size))
        pending_batch = next(launches, None)
        for start in range(0, len(rows), self.batch_size):
            # Dispatch the next batch before fetching this one, so that device compute overlaps disk I/O.
            current_batch, pending_batch = pending_batch, next(launches, None)
            block = np.asarray(current_batch)
            yield _require_finite(block.reshape(-1, *block.shape[2:])[: len(rows) - start])


def denoise_in_batches(
    model: Model, weights: Weights, noisy: np.ndarray, channel_noise_levels: np.ndarray, conditions: np.ndarray
) -> np.ndarray:
    """Denoise the scaled images `noisy`, given one noise level per channel."""
    denoise_batch = partial(_denoise_batch, model, jax.device_put(weights), channel_noise_levels)
    return map_batches(denoise_batch, choose_batch_size(model, len(noisy)), noisy, conditions)


def choose_batch_size(model: Model, row_count: int) -> int:
    """Round `row_count` up to one of a few sizes, since a new size compiles for longer than the padding runs."""
    max_batch_size = _compute_max_batch_size(model)
    increment = max(1, max_batch_size // _BATCH_SIZE_COUNT)
    return min(max_batch_size, max(1, -(-row_count // increment)) * increment)


def map_batches(function: Callable[..., jax.Array], batch_size: int, *arrays: np.ndarray) -> np.ndarray:
    """Apply `function` to batches of rows of `arrays`. Its result has the shape of the first array's batch."""
    result = np.empty_like(arrays[0])
    for rows in iterate_padded_batches(len(result), batch_size):
        result[rows] = function(*(values[rows] for values in arrays))
    return _require_finite(result)


def _require_finite(images: np.ndarray) -> np.ndarray:
    if not np.isfinite(images).all():
        raise SerwedError(
            "The network output is NaN or infinite. Reduce `guidance`, check the constraints, "
            "or keep conditions and pixel values within the training range."
        )
    return images


def _compute_max_batch_size(model: Model) -> int:
    if jax.default_backend() == "cpu":
        max_batch_size = min(
            _MAX_CPU_BATCH_PIXELS // model.pixel_count, _MAX_CPU_TRAINING_BYTES // model.training_bytes
        )
        return 1 << max(0, max_batch_size.bit_length() - 1)  # a power of two, so typical counts need no padding
    return max(1, _BATCH_PIXELS_PER_ACCELERATOR * jax.local_device_count() // model.pixel_count)


def _compute_batch_shape(model: Model, row_count: int, condition_count: int) -> tuple[int, int]:
    """Return (conditions per batch, samples per condition). The second is a multiple of the device count."""
    max_batch_size, device_count = _compute_max_batch_size(model), jax.local_device_count()
    if row_count < max_batch_size:
        row_count, condition_count = choose_batch_size(model, row_count), 1
    group_size = min(max_batch_size, row_count // condition_count if row_count % condition_count == 0 else row_count)
    group_size = -(-group_size // device_count) * device_count
    group_count = -(-row_count // group_size)
    batch_count = -(-group_count // max(1, max_batch_size // group_size))
    return -(-group_count // batch_count), group_size


@partial(compile_jit, static_argnums=(0, 1, 2, 3, 4))
def _sample_batch(
    model: Model,
    sampler: str,
    violations: Violations,
    keep_path: bool,
    shared_noise: bool,
    weights: Weights,
    conditions: jax.Array,
    indices: jax.Array,
    noise_levels: jax.Array,
    seed: jax.Array,
    guidance: jax.Array | None,
    autoguidance: jax.Array,
) -> jax.Array:
    denoiser = model.make_denoiser(weights, autoguidance=autoguidance)
    if guidance is not None:
        denoiser = add_guidance(denoiser, guidance)
    denoiser = add_constraints(denoiser, violations, model.spectrum)

    def derive_key(condition: jax.Array, index: jax.Array) -> jax.Array:
        key_words = jnp.append(
            jax.lax.bitcast_convert_type(condition[:0] if shared_noise else condition, jnp.uint32), index
        )
        return jax.lax.scan(lambda key, word: (jax.random.fold_in(key, word), None), jax.random.key(seed), key_words)[0]

    def sample_condition(conditions: jax.Array, indices: jax.Array) -> jax.Array:
        keys = jax.vmap(derive_key)(conditions, indices)

        def draw_noise(step: jax.Array | int) -> jax.Array:
            return draw_normal_per_key(jax.vmap(jax.random.fold_in, (0, None))(keys, step), model.spectrum.shape)

        images = run_sampler(
            SAMPLERS[sampler],
            denoiser,
            noise_levels,
            conditions,
            draw_noise,
            model.spectrum,
            model.start_spectrum,
            keep_path,
        )
        if keep_path:
            return images.swapaxes(0, 1)
        # The last step of a second-order sampler overshoots the denoised image, so project onto the constraints.
        images = model.components.reconstruct_images(images) if model.components else images
        return project_images(images, jnp.full(len(images), noise_levels[-2]), conditions, violations, model.spectrum)

    return jax.vmap(sample_condition)(conditions, indices)


@partial(compile_jit, static_argnums=0)
def _denoise_batch(
    model: Model, weights: Weights, channel_noise_levels: jax.Array, noisy: jax.Array, conditions: jax.Array
) -> jax.Array:
    extra_noise = jax.random.normal(jax.random.key(0), noisy.shape[1:])
    return denoise_per_channel(
        model.make_denoiser(weights), model.spectrum, noisy, channel_noise_levels, conditions, extra_noise
    )
