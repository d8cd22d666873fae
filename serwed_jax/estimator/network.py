"""A small network that regresses one number, such as the wind, on a frame."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from serwed_jax.networks.compact_unet import Pointwise, shift_channels
from serwed_jax.networks.layers import Features, convert_space_to_depth, pad_to_multiple
from serwed_jax.physics.structure import compute_ring_weights

_PATCHES_PER_SIDE = 8
_RING_EDGES = (0, 0.25, 0.5, 1)  # in half-widths of the view


class WindRegressor(nn.Module):
    """Blocks like the generator's, and then the mean over three rings about the storm's centre."""

    width: int = 48
    blocks: int = 3

    @nn.compact
    def __call__(self, images: Features, dropout: float | Array | None = None) -> Float[Array, " batch"]:
        patch = max(1, max(images.shape[1:3]) // _PATCHES_PER_SIDE)
        features = Pointwise(self.width, jnp.float32)(convert_space_to_depth(pad_to_multiple(images, patch), patch))
        features += self.param("position", nn.initializers.zeros, features.shape[1:])
        for _ in range(self.blocks):
            hidden = nn.silu(Pointwise(2 * self.width, jnp.float32)(shift_channels(features)))
            features += Pointwise(self.width, jnp.float32, is_zero_initialised=True)(hidden)
        grid_shape = features.shape[1:3]
        ring_weights = compute_ring_weights(grid_shape, tuple(edge * min(grid_shape) / 2 for edge in _RING_EDGES))
        pooled = (ring_weights @ nn.silu(features).reshape(len(images), -1, self.width)).reshape(len(images), -1)
        if dropout is not None:
            pooled *= jax.random.bernoulli(self.make_rng("dropout"), 1 - dropout, pooled.shape) / (1 - dropout)
        return nn.Dense(1, kernel_init=nn.initializers.zeros)(nn.silu(nn.Dense(self.width)(pooled)))[:, 0]
