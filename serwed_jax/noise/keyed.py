"""Counter-based noise, which is invariant to resuming and sharding."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int


def draw_normal_per_key(keys: Array, shape: tuple[int, ...]) -> Array:
    """Draw standard normal noise of `shape` per key, in float32: bfloat16 would give only 128 distinct values."""
    return jax.vmap(lambda key: jax.random.normal(key, shape, jnp.float32))(keys)


def compute_keyed_noise(
    seed: int,
    rows: Int[Array | np.ndarray, " batch"],
    timesteps: Int[Array | np.ndarray, " batch"],
    shape: tuple[int, ...],
) -> Float[Array, "batch ..."]:
    """Return the fixed noise tile of each (row, t), where t starts at 1. A store holds it at [row, t - 1]."""
    root_key = jax.random.key(jnp.uint32(seed))
    keys = jax.vmap(lambda row, timestep: jax.random.fold_in(jax.random.fold_in(root_key, row), timestep))(
        rows, timesteps
    )
    return draw_normal_per_key(keys, shape)
