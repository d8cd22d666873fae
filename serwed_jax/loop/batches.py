"""The examples of each step: a pure function of the seed, the step and the index in the batch.

The compiled step calls it, and so does the host when it prefetches frames or stored noise.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from serwed_jax.loop.balance import compute_thresholds
from serwed_jax.settings.config import Config

_SHUFFLE_ROUNDS = 24


class FrameIndex(NamedTuple):
    """One entry for each training frame, or two with `rotation=twins`."""

    frames: Int[Array, " entry"]  # indices into the training frames
    noise_rows: Int[Array, " entry"]  # rows of the noise store
    rotations: Int[Array, " entry"]  # in multiples of 90 degrees
    thresholds: UInt32[Array, " entry"]  # cumulative probability, times 2^32


class BatchDraw(NamedTuple):
    frames: Int[Array, " example"]
    noise_rows: Int[Array, " example"]
    rotations: Int[Array, " example"]
    quantiles: Float[Array, " example"]  # of the noise level, in (0, 1)
    timesteps: Int[Array, " example"]  # 1..T
    is_valid: Bool[Array, " example"]  # False for padding
    keys: Array
    batch_size: Int[Array, ""]  # of the global batch; the last of an epoch is smaller

    def compute_batch_mean(self, losses: Float[Array, " example"]) -> Array:
        """Return these examples' term of the mean over the global batch."""
        return jnp.sum(losses * self.is_valid) / self.batch_size


def build_frame_index(
    dataset_rows: np.ndarray, dataset_size: int, probabilities: np.ndarray, config: Config
) -> FrameIndex:
    frames, noise_rows, rotations = np.arange(len(dataset_rows)), dataset_rows, np.zeros(len(dataset_rows))
    if config.rotation == "twins":
        twin_rotations = 1 + np.random.PCG64(config.noise_seed).random_raw(dataset_size) % 3
        frames, probabilities = np.tile(frames, 2), np.tile(probabilities, 2) / 2
        noise_rows = np.append(noise_rows, dataset_size + dataset_rows)
        rotations = np.append(rotations, twin_rotations[dataset_rows])
    thresholds = compute_thresholds(probabilities)
    return FrameIndex._make([*(column.astype(np.int32) for column in (frames, noise_rows, rotations)), thresholds])


def count_steps_per_epoch(frame_count: int, config: Config) -> int:
    return -(-frame_count * (2 if config.rotation == "twins" else 1) // config.batch_size)


def draw_batch(config: Config, frame_index: FrameIndex, step: Array, indices: Int[Array, " example"]) -> BatchDraw:
    """Return the examples at `indices` of this step's global batch."""
    order_key, root_key = jax.random.split(jax.random.fold_in(jax.random.key(jnp.uint32(config.seed)), 1))
    step_key = jax.random.fold_in(root_key, step)
    keys = jax.vmap(jax.random.fold_in, (None, 0))(step_key, indices)
    bits = jax.vmap(lambda key: jax.random.bits(key, (3,), jnp.uint32))(keys)
    entry_count, batch_size = len(frame_index.frames), jnp.asarray(config.batch_size)
    uniform = ((bits[:, 2] >> 9) + 0.5) / 2**23
    if config.order == "epochs":
        epoch, batch_index = jnp.divmod(step, -(-entry_count // config.batch_size))
        offset = batch_index * config.batch_size
        batch_size = jnp.minimum(batch_size, entry_count - offset)
        entries = permute_indices((offset + indices) % entry_count, entry_count, jax.random.fold_in(order_key, epoch))
        quantiles = uniform
    else:
        entries = jnp.searchsorted(frame_index.thresholds[:-1], bits[:, 0], side="right", method="scan_unrolled")
        # Stratified noise levels lower the variance of the gradient.
        quantiles = jnp.minimum((indices % config.batch_size + uniform) / config.batch_size, 1 - 1e-6)
    return BatchDraw(
        frames=frame_index.frames[entries],
        noise_rows=frame_index.noise_rows[entries],
        rotations=(bits[:, 1] % 4).astype(jnp.int32) if config.rotation == "random" else frame_index.rotations[entries],
        quantiles=quantiles,
        timesteps=1 + jnp.minimum(quantiles * config.timesteps, config.timesteps - 1).astype(jnp.int32),
        is_valid=indices < batch_size,
        keys=jax.vmap(jax.random.fold_in, (0, None))(keys, 1 << 30),
        batch_size=batch_size,
    )


def permute_indices(indices: Int[Array, " example"], count: int, key: Array) -> Int[Array, " example"]:
    """Apply a random permutation of 0..count-1 to `indices`, without materialising it.

    This is the swap-or-not shuffle (Hoang, Morris and Rogaway 2012).
    """

    def apply_round(index: Array, round_key: Array) -> tuple[Array, None]:
        partner = (round_key[0] % count + count - index) % count
        hashed = (jnp.maximum(index, partner) ^ round_key[1]) * jnp.uint32(0x9E3779B1)
        hashed = (hashed ^ (hashed >> 15)) * jnp.uint32(0x85EBCA77)
        return jnp.where(hashed >> 31 == 1, partner, index), None

    round_keys = jax.random.bits(key, (_SHUFFLE_ROUNDS, 2), jnp.uint32)
    return jax.lax.scan(apply_round, indices.astype(jnp.uint32), round_keys)[0].astype(jnp.int32)
