"""Shared layers. Resampling is a reshape and a matrix product, which is fast on every device."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Features = Float[Array, "batch *step height width channel"]


@jax.custom_vjp
def multiply_matrices(
    rows: Float[Array, "row inner"], kernel: Float[Array, "inner channel"]
) -> Float[Array, "row channel"]:
    """Multiply in `kernel.dtype` and return `rows.dtype`. The gradient does too, unlike the automatic one."""
    return jnp.matmul(rows.astype(kernel.dtype), kernel, preferred_element_type=rows.dtype)


def _compute_product_and_residuals(rows: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    return multiply_matrices(rows, kernel), (rows.astype(kernel.dtype), kernel)


def _compute_product_cotangents(residuals: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    (rows, kernel), dtype = residuals, cotangent.dtype
    cotangent = cotangent.astype(kernel.dtype)
    kernel_cotangent = jnp.matmul(rows.T, cotangent, preferred_element_type=dtype)
    return jnp.matmul(cotangent, kernel.T, preferred_element_type=dtype), kernel_cotangent.astype(kernel.dtype)


multiply_matrices.defvjp(_compute_product_and_residuals, _compute_product_cotangents)


def convert_space_to_depth(features: Features, side: int) -> Features:
    """Move each `side` x `side` square of pixels into the channels."""
    *leading, height, width, _ = features.shape
    patches = features.reshape(*leading, height // side, side, width // side, side, -1)
    return patches.swapaxes(-4, -3).reshape(*leading, height // side, width // side, -1)


def convert_depth_to_space(features: Features, side: int) -> Features:
    """Invert `convert_space_to_depth`."""
    *leading, height, width, _ = features.shape
    patches = features.reshape(*leading, height, width, side, side, -1)
    return patches.swapaxes(-4, -3).reshape(*leading, height * side, width * side, -1)


def pad_to_multiple(images: Features, multiple: int) -> Features:
    padding = [(0, -side % multiple) for side in images.shape[-3:-1]]
    return jnp.pad(images, [(0, 0)] * (images.ndim - 3) + [*padding, (0, 0)])


def embed_sinusoidally(values: Float[Array, " batch"], frequencies: Array) -> Float[Array, "batch feature"]:
    """Return sines at even indices and cosines at odd indices (Eq. 1)."""
    angles = values[:, None] * frequencies
    return jnp.stack([jnp.sin(angles), jnp.cos(angles)], axis=-1).reshape(len(values), -1)
