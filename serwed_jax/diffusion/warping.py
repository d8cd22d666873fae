"""Affine warps about the frame's centre: rotation by any angle, stretch and shift, but never mirroring."""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft
from jaxtyping import Array, Float, Int

from serwed_jax.data.rotation import VectorPairs

# Bilinear interpolation blurs, and a generator would learn the blur. Instead, a frame is upsampled with the DCT
# and sampled at the nearest neighbour. An odd factor keeps the original pixel centres on the upsampled grid.
_UPSAMPLING_FACTOR = 5
WARP_CODE_WIDTH = 3


def warp_image(
    image: Float[Array, "height width channel"],
    angle: Float[Array, ""],
    strain: Float[Array, " 3"],
    shift: Float[Array, " 2"],
    vector_pairs: VectorPairs = (),
) -> Float[Array, "height width channel"]:
    """Return `image` and its vector channels rotated, strained and shifted, with reflection padding.

    Args:
        angle: the anticlockwise rotation, in radians.
        strain: the logarithm of the zoom factor, and the two components of an area-preserving stretch.
        shift: in pixels.
    """
    cosine, sine = jnp.cos(angle), jnp.sin(angle)
    centre = (np.array(image.shape[:2], np.float32)[:, None, None] - 1) / 2
    y, x = np.indices(image.shape[:2], np.float32) - centre
    zoom, normal_strain, shear_strain = strain
    scale = jnp.exp(-zoom) / jnp.sqrt(1 - normal_strain**2 - shear_strain**2)
    y, x = scale * ((1 + normal_strain) * y + shear_strain * x), scale * (shear_strain * y + (1 - normal_strain) * x)
    coordinates = jnp.stack([cosine * y + sine * x, cosine * x - sine * y]) + centre + shift[:, None, None]
    rows, columns = map(_compute_upsampled_index, coordinates, image.shape[:2], strict=True)
    is_finite = jnp.isfinite(image)
    filled = jnp.where(is_finite, image, jnp.nanmean(image, axis=(0, 1)))
    upsampling_matrices = map(_make_upsampling_matrix, image.shape[:2])
    upsampled = jnp.einsum("uh,vw,hwc->uvc", *upsampling_matrices, filled, precision=jax.lax.Precision.HIGHEST)
    warped = jnp.where(
        is_finite[rows // _UPSAMPLING_FACTOR, columns // _UPSAMPLING_FACTOR], upsampled[rows, columns], jnp.nan
    )
    for east, north in vector_pairs:
        u, v = warped[..., east], warped[..., north]
        warped = warped.at[..., east].set(cosine * u - sine * v).at[..., north].set(sine * u + cosine * v)
    return warped


def warp_image_randomly(
    image: Float[Array, "height width channel"],
    key: Array,
    probability: float | Array,
    strain: float,
    vector_pairs: VectorPairs,
) -> tuple[Float[Array, "height width channel"], Float[Array, " code"]]:
    """Warp `image` with `probability`, and return it with its warp code, which is zero if it is not warped.

    The code is (rotation magnitude, zoom, stretch magnitude). Warped frames differ from real ones in their reflected
    corners, and conditioning on the code lets the network separate the two distributions (Karras et al. 2022). The
    code omits directions, so that it does not help the network to memorise a frame.
    """
    uniform = jax.random.uniform(key, (7,), minval=-1)
    is_warped, (rotation, zoom, normal_strain, shear_strain) = jnp.abs(uniform[4]) < probability, uniform[:4]
    warped = warp_image(image, np.pi / 4 * rotation, strain * uniform[1:4], uniform[5:] / 2, vector_pairs)
    return jnp.where(is_warped, warped, image), is_warped * jnp.array(
        [jnp.abs(rotation), zoom, jnp.hypot(normal_strain, shear_strain)]
    )


def _compute_upsampled_index(coordinate: Float[Array, "height width"], side: int) -> Int[Array, "height width"]:
    index = jnp.floor((coordinate + 0.5) * _UPSAMPLING_FACTOR).astype(jnp.int32)
    return jnp.clip(jnp.minimum(jnp.maximum(index, -1 - index), 2 * _UPSAMPLING_FACTOR * side - 1 - index), 0)


def _make_upsampling_matrix(side: int) -> np.ndarray:
    dct_matrix = scipy.fft.dct(np.eye(side), axis=0, norm="ortho")
    return (
        _UPSAMPLING_FACTOR**0.5 * scipy.fft.idct(dct_matrix, n=_UPSAMPLING_FACTOR * side, axis=0, norm="ortho")
    ).astype(np.float32)
