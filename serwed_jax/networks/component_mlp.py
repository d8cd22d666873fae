"""The network for smooth fields: a residual perceptron on their principal components."""

import math

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from serwed_jax.networks.compact_unet import Blocks, Pointwise, embed_conditions
from serwed_jax.networks.spec import NetworkSpec, Shape
from serwed_jax.settings.config import Config

Coefficients = Float[Array, "batch component"]

_INPUT_SCALE = 0.3  # most coefficients are noise at most noise levels
_MAX_INPUT = 6  # the output is quadratic in the input, so an unbounded outlier would diverge over the sampler's steps


class ComponentMlp(nn.Module):
    """Predicts an offset and a gain for each whitened coefficient, since their variances depend on the wind."""

    width: int
    blocks: int
    dtype: DTypeLike

    @nn.compact
    def __call__(
        self, coefficients: Coefficients, log_level: Float[Array, " batch"], conditions: Float[Array, "batch feature"]
    ) -> Coefficients:
        coefficients = coefficients.clip(-_MAX_INPUT, _MAX_INPUT)
        embedding = embed_conditions(log_level, conditions, self.dtype)
        # The leading coefficients are almost a function of the wind, so the blocks need its exact value.
        features = nn.Dense(self.width, dtype=self.dtype)(conditions).astype(jnp.float32)
        features += Pointwise(self.width, self.dtype)(_INPUT_SCALE * coefficients)
        features = Blocks(self.blocks, self.dtype, shifts_channels=False)(features, embedding)[-1]
        output = Pointwise(2 * coefficients.shape[-1], self.dtype, is_zero_initialised=True)(features)
        offset, gain = jnp.split(output, 2, axis=-1)
        return offset + gain * coefficients


def _build_network(config: Config, shape: Shape, dtype: DTypeLike) -> ComponentMlp:
    return ComponentMlp(config.widths[0], config.blocks, dtype)


SPEC = NetworkSpec(
    _build_network,
    choose_widths=lambda shape, patch: [96],
    estimate_training_bytes=lambda config, shape: 50 * math.prod(shape),
    has_single_width=True,
    uses_components=True,
    # Warps leave the components' span, and the spectral sampler is exact for another Gaussian than theirs.
    # At a higher learning rate, gradient noise limits how precisely a sample has its wind.
    auto_settings={"blocks": 4, "warp_share": 0, "sampler": "dpm", "lr": 2e-3},
)
