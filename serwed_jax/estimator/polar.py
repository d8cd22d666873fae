"""A regressor on a polar grid about the storm's centre, where a rotation of the storm is a circular shift."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from serwed_jax.data.rotation import VectorPairs

# Saved weights depend on these constants, so changing one requires a new format version.
_RING_COUNT, _ANGLE_COUNT = 24, 32
_RINGS_PER_PATCH, _ANGLES_PER_PATCH = 2, 4
_RADIUS_EXPONENT = 1.3  # rings are denser at the centre, where the eye is
_MAX_RADIUS = 1.1  # in half-widths of the frame; beyond its edge, the nearest pixel is used
_SHIFTS = ((1, 1), (-1, 1), (1, 2), (-1, 2))  # (offset, axis) of each shifted group of channels
_SHIFTED_GROUP_DIVISOR = 6

PATCH_COUNT = (_RING_COUNT // _RINGS_PER_PATCH) * (_ANGLE_COUNT // _ANGLES_PER_PATCH)
PATCH_ANGLE = 2 * np.pi * _ANGLES_PER_PATCH / _ANGLE_COUNT  # predictions are invariant to a rotation by this


class GridPose(NamedTuple):
    angle: Float[Array, ""] | float  # anticlockwise, in radians
    scale: Float[Array, ""] | float = 1.0
    offset: Float[Array, " 2"] | tuple[float, float] = (0.0, 0.0)  # southward and eastward, in frame widths


def resample_to_polar(
    image: Float[Array, "height width channel"], pose: GridPose, vector_pairs: VectorPairs
) -> Float[Array, "angle ring channel"]:
    """Interpolate `image` bilinearly on the grid. Each vector pair becomes its radial and tangential component."""
    height, width, _ = image.shape
    side = min(height, width)
    fractions = (np.arange(_RING_COUNT, dtype=np.float32) + 0.7) / _RING_COUNT
    radii = pose.scale * _MAX_RADIUS * side / 2 * fractions**_RADIUS_EXPONENT
    angles = pose.angle + np.linspace(0, 2 * np.pi, _ANGLE_COUNT, endpoint=False, dtype=np.float32)[:, None]
    cosine, sine = jnp.cos(angles), jnp.sin(angles)
    coordinates = [
        (height - 1) / 2 + side * pose.offset[0] - radii * sine,
        (width - 1) / 2 + side * pose.offset[1] + radii * cosine,
    ]
    planes = [
        jax.scipy.ndimage.map_coordinates(plane, coordinates, order=1, mode="nearest")
        for plane in jnp.unstack(image, axis=-1)
    ]
    for east, north in vector_pairs:
        u, v = planes[east], planes[north]
        planes[east], planes[north] = cosine * u + sine * v, cosine * v - sine * u
    return jnp.stack(planes, axis=-1)


class PolarRegressor(nn.Module):
    """Residual blocks on patches of the grid, then the mean over angles and a perceptron over rings."""

    width: int
    blocks: int

    @nn.compact
    def __call__(self, grids: Float[Array, "batch angle ring channel"]) -> Float[Array, " batch"]:
        shape = len(grids), _ANGLE_COUNT // _ANGLES_PER_PATCH, _RING_COUNT // _RINGS_PER_PATCH, self.width
        patches = grids.reshape(*shape[:2], _ANGLES_PER_PATCH, shape[2], -1).swapaxes(2, 3)

        def apply_dense(inputs: Array, width: int, initialiser: nn.initializers.Initializer) -> Array:
            """XLA's CPU backend is fastest on two plain matrices."""
            rows = inputs.reshape(len(grids) * PATCH_COUNT, -1)
            return nn.Dense(width, kernel_init=initialiser)(rows).reshape(*shape[:3], width)

        random, zeros = nn.initializers.lecun_normal(), nn.initializers.zeros
        features = apply_dense(patches, self.width, random) + self.param("ring_embedding", zeros, shape[2:])
        for _ in range(self.blocks):
            hidden = nn.relu(apply_dense(_roll_channel_groups(features), 2 * self.width, random))
            features += apply_dense(hidden, self.width, zeros)
        profile = nn.relu(features).mean(axis=1).reshape(len(grids), -1)
        return nn.Dense(1, kernel_init=zeros)(nn.relu(nn.Dense(self.width)(profile)))[:, 0]


def _roll_channel_groups(features: Float[Array, "batch sector band channel"]) -> Array:
    """Move a group of channels to each neighbouring patch. The innermost and outermost bands are neighbours too."""
    group_size = features.shape[-1] // _SHIFTED_GROUP_DIVISOR
    *groups, unshifted = jnp.split(features, [group_size * (index + 1) for index in range(len(_SHIFTS))], axis=-1)
    shifted = [jnp.roll(group, offset, axis) for group, (offset, axis) in zip(groups, _SHIFTS, strict=True)]
    return jnp.concatenate([*shifted, unshifted], axis=-1)
