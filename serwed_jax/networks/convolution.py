"""A 3x3 convolution. A CPU computes it by Winograd's F(4x4, 3x3), as matrix products (Lavin and Gray 2016).

That takes a quarter of the multiplications, and XLA's CPU backend runs a matrix product faster than a convolution.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from serwed_jax.networks.layers import Features, pad_to_multiple

Kernel = Float[Array, "3 3 input output"]
Tiles = Float[Array, "point tile channel"]  # 36 interpolation points

_TILE_SIDE = 4  # of the output. An input tile has a border of 1 pixel
_POINTS = np.array([0, 1, -1, 2, -0.5])  # and infinity. Reciprocal pairs keep the rounding error near 1e-6


def _make_evaluation_matrix(side: int) -> np.ndarray:
    """Return the matrix that evaluates a polynomial with `side` x `side` coefficients at the 36 points."""
    vandermonde = np.vstack([np.vander(_POINTS, side, increasing=True), np.eye(side)[-1]])
    return np.kron(vandermonde, vandermonde)


_INPUT_TRANSFORM = np.linalg.inv(_make_evaluation_matrix(_TILE_SIDE + 2)).T
_KERNEL_TRANSFORM = _make_evaluation_matrix(3)
_OUTPUT_TRANSFORM = _make_evaluation_matrix(_TILE_SIDE).T


def convolve_features(features: Features, kernel: Kernel) -> Features:
    """Convolve with zero padding, which preserves the height and width."""
    if jax.default_backend() != "cpu":
        return jax.lax.conv_general_dilated(
            features, kernel.astype(features.dtype), (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
    # The transforms amplify rounding errors, so they are in float32 at any precision.
    output = _convolve_tiles(pad_to_multiple(features, _TILE_SIDE).astype(jnp.float32), kernel)
    return output[:, : features.shape[1], : features.shape[2]].astype(features.dtype)


def _apply_transform(matrix: np.ndarray, values: Array) -> Array:
    """Multiply `matrix` with the leading axes of `values`, and keep the last two."""
    product = matrix.astype(np.float32) @ values.reshape(matrix.shape[1], -1)
    return product.reshape(len(matrix), -1, values.shape[-1])


def _split_tiles(features: Features) -> Float[Array, "4 4 batch row column channel"]:
    batch_size, height, width, channels = features.shape
    tiles = features.reshape(batch_size, height // _TILE_SIDE, _TILE_SIDE, width // _TILE_SIDE, _TILE_SIDE, channels)
    return tiles.transpose(2, 4, 0, 1, 3, 5)


def _transform_input(features: Features) -> Tiles:
    tiles = _split_tiles(jnp.pad(features, [(0, 0), *[(1, _TILE_SIDE - 1)] * 2, (0, 0)]))
    # Each tile is extended by the first 2 rows and columns of the next.
    tiles = jnp.concatenate([tiles[:, :, :, :-1], tiles[:2, :, :, 1:]], axis=0)
    tiles = jnp.concatenate([tiles[:, :, :, :, :-1], tiles[:, :2, :, :, 1:]], axis=1)
    return _apply_transform(_INPUT_TRANSFORM, tiles)


def _apply_kernel(tiles: Tiles, kernel: Kernel, shape: tuple[int, ...]) -> Features:
    batch_size, height, width, _ = shape
    output = _apply_transform(_OUTPUT_TRANSFORM, tiles @ _apply_transform(_KERNEL_TRANSFORM, kernel))
    output = output.reshape(_TILE_SIDE, _TILE_SIDE, batch_size, height // _TILE_SIDE, width // _TILE_SIDE, -1)
    return output.transpose(2, 3, 0, 4, 1, 5).reshape(batch_size, height, width, -1)


def _compute_output_and_residuals(features: Features, kernel: Kernel) -> tuple[Features, tuple[Tiles, Kernel]]:
    tiles = _transform_input(features)
    return _apply_kernel(tiles, kernel, features.shape), (tiles, kernel)


def _compute_cotangents(residuals: tuple[Tiles, Kernel], cotangent: Features) -> tuple[Features, Kernel]:
    """The input's cotangent is another convolution. The automatic one would add overlapping tiles, which is slower."""
    tiles, kernel = residuals
    products = tiles.swapaxes(1, 2) @ _apply_transform(_OUTPUT_TRANSFORM.T, _split_tiles(cotangent))
    return (
        _apply_kernel(_transform_input(cotangent), kernel[::-1, ::-1].swapaxes(2, 3), cotangent.shape),
        _apply_transform(_KERNEL_TRANSFORM.T, products).reshape(kernel.shape),
    )


_convolve_tiles = jax.custom_vjp(lambda features, kernel: _compute_output_and_residuals(features, kernel)[0])
_convolve_tiles.defvjp(_compute_output_and_residuals, _compute_cotangents)
