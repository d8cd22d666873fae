"""The default network: a U-Net whose every layer is a plain matrix product."""

import math
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from serwed_jax.diffusion.warping import WARP_CODE_WIDTH
from serwed_jax.networks.layers import (
    Features,
    convert_depth_to_space,
    convert_space_to_depth,
    embed_sinusoidally,
    multiply_matrices,
    pad_to_multiple,
)
from serwed_jax.networks.spec import NetworkSpec, Shape
from serwed_jax.settings.config import Config

Embedding = Float[Array, "*variant batch feature"]

_EMBEDDING_WIDTH = 64
_LEVEL_FREQUENCIES = (0.25, 0.5, 1.0, 2.0)
_COARSEST_GRID_SIDE = 8  # in patches
_MAX_SINGLE_RESOLUTION_SIDE = 16  # in patches; up to this side, one resolution learns faster than several
_MAX_RESOLUTIONS = 6


class Pointwise(nn.Module):
    """A 1x1 convolution. XLA's CPU backend is fastest when it sees two plain matrices."""

    channels: int
    dtype: DTypeLike
    is_zero_initialised: bool = False

    @nn.compact
    def __call__(self, features: Features) -> Features:
        initialiser = nn.initializers.zeros if self.is_zero_initialised else nn.initializers.lecun_normal()
        kernel = self.param("kernel", initialiser, (features.shape[-1], self.channels))
        output = multiply_matrices(features.reshape(-1, features.shape[-1]), kernel.astype(self.dtype))
        return output.reshape(*features.shape[:-1], self.channels)


def shift_channels(features: Features) -> Features:
    """Shift an eighth of the channels by one index along each spatial and time direction.

    This gives a convolution's receptive field with no multiplications.
    """
    group_size = features.shape[-1] // 8
    shifted: list[Features] = []
    for axis, offset in [(-3, 1), (-2, 1), (-2, -1), (-3, -1), *[(-4, 1), (-4, -1)] * (features.ndim == 5)]:
        padding = [(0, 0, 0)] * features.ndim
        padding[axis] = offset, -offset, 0
        group = features[..., len(shifted) * group_size : (len(shifted) + 1) * group_size]
        shifted.append(jax.lax.pad(group, jnp.zeros((), group.dtype), padding))
    return jnp.concatenate([*shifted, features[..., len(shifted) * group_size :]], axis=-1)


def embed_conditions(log_level: Float[Array, " batch"], conditions: Embedding, dtype: DTypeLike) -> Embedding:
    """Return the embedding that modulates `Blocks`. Its layers belong to the calling module."""
    levels = embed_sinusoidally(log_level, jnp.array(_LEVEL_FREQUENCIES))
    levels = jnp.broadcast_to(levels, (*conditions.shape[:-2], *levels.shape))
    embedding = jnp.concatenate([levels, conditions], axis=-1)
    for _ in range(2):
        embedding = nn.silu(nn.Dense(_EMBEDDING_WIDTH, dtype=dtype)(embedding))
    return embedding


class Blocks(nn.Module):
    """Residual blocks, scaled and shifted by the noise level and the conditions. They start as the identity.

    Their weights are stacked, so that the optimiser has few arrays to handle and compiles sooner.
    """

    count: int
    dtype: DTypeLike
    shifts_channels: bool = True  # False for features without spatial axes
    shallow_count: int = 0  # if positive, the embedding has 2 variants: for this many blocks, and for the rest

    @nn.compact
    def __call__(self, features: Features, embedding: Embedding) -> list[Features]:
        """Return the features after each block."""
        channels, zeros = features.shape[-1], nn.initializers.zeros
        modulation = nn.Dense(2 * self.count * channels, kernel_init=zeros, dtype=self.dtype)(embedding)
        if self.shallow_count:
            modulation = jnp.where(jnp.arange(modulation.shape[-1]) < 2 * self.shallow_count * channels, *modulation)
        modulations = jnp.split(jnp.expand_dims(modulation, range(1, features.ndim - 1)), 2 * self.count, axis=-1)
        expansions = self.param(
            "widen", nn.initializers.lecun_normal(batch_axis=0), (self.count, channels, 2 * channels)
        )
        projections = self.param("narrow", zeros, (self.count, 2 * channels, channels))
        kernels = (jnp.unstack(stacked.astype(self.dtype)) for stacked in (expansions, projections))
        outputs = []
        for scale, shift, expansion, projection in zip(modulations[::2], modulations[1::2], *kernels, strict=True):
            inputs = features * (1 + scale) + shift
            inputs = shift_channels(inputs) if self.shifts_channels else inputs
            hidden = multiply_matrices(inputs.reshape(-1, channels), expansion)
            features += multiply_matrices(nn.hard_silu(hidden), projection).reshape(features.shape)
            outputs.append(features)
        return outputs


class CompactContextUnet(nn.Module):
    """Moves `patch` x `patch` pixels into channels, then halves the resolution for each further width.

    A clip's frames share all weights but the position bias, so texture is learned from every one of them.
    The first `shallow_blocks` blocks are unconditional, and have a head of their own. It has the last head's errors,
    but larger, so `autoguidance` above 1 extrapolates away from it. That combines autoguidance (Karras et al. 2024)
    and classifier-free guidance in one call.
    """

    channels: int
    widths: tuple[int, ...]
    blocks: int
    patch: int
    dtype: DTypeLike  # of matrix products
    activation_dtype: DTypeLike  # of the features between layers
    shallow_blocks: int = 0
    warp_code_width: int = 0  # the trailing conditions, which the shallow blocks do receive

    @nn.compact
    def __call__(
        self,
        images: Features,
        log_level: Float[Array, " batch"],
        conditions: Float[Array, "batch feature"],
        autoguidance: float | Array = 1.0,
    ) -> Features:
        pointwise = partial(Pointwise, dtype=self.dtype)
        if self.shallow_blocks:
            is_warp_code = jnp.arange(conditions.shape[1]) >= conditions.shape[1] - self.warp_code_width
            conditions = jnp.stack([conditions * is_warp_code, conditions])
        embedding = embed_conditions(log_level, conditions, self.dtype)
        block_outputs: list[Features] = []

        def apply_blocks(features: Features) -> Features:
            shallow_count = 0 if block_outputs else self.shallow_blocks
            variants = embedding[-1] if self.shallow_blocks and not shallow_count else embedding
            block_outputs.extend(Blocks(self.blocks, self.dtype, shallow_count=shallow_count)(features, variants))
            return block_outputs[-1]

        features = pad_to_multiple(images, self.patch << (len(self.widths) - 1)).astype(self.activation_dtype)
        skips = []
        for depth, width in enumerate(self.widths):
            features = pointwise(width)(convert_space_to_depth(features, 2 if depth else self.patch))
            # Frames are centred on the storm, so absolute position is informative.
            position = self.param(f"position_{depth}", nn.initializers.zeros, features.shape[1:])
            features = apply_blocks(features + position.astype(self.activation_dtype))
            skips.append(features)
        for skip in reversed(skips[:-1]):
            features = apply_blocks(
                skip + 0.5**0.5 * convert_depth_to_space(pointwise(4 * skip.shape[-1])(features), 2)
            )
        head = partial(pointwise, self.patch**2 * self.channels, is_zero_initialised=True)
        output = head()(features).astype(jnp.float32)
        if self.shallow_blocks:
            shallow_output = head(name="shallow_head")(block_outputs[self.shallow_blocks - 1])
            output += (autoguidance - 1) * (output - shallow_output)
        return convert_depth_to_space(output, self.patch)[..., : images.shape[-3], : images.shape[-2], :]


def _build_network(config: Config, shape: Shape, dtype: DTypeLike) -> CompactContextUnet:
    activation_dtype = jnp.float32 if jax.default_backend() == "cpu" else dtype  # a CPU only multiplies in bfloat16
    sizes = shape[-1], config.widths, config.blocks, config.patch
    warp_code_width = WARP_CODE_WIDTH if config.warp_share else 0
    return CompactContextUnet(*sizes, dtype, activation_dtype, config.shallow_blocks, warp_code_width)


def choose_patch(shape: Shape) -> int:
    """Return the value of `patch=auto`. Frames keep 2x2 patches for as long as one resolution holds them."""
    side, is_clip = max(shape[-3:-1]), len(shape) == 4
    max_patch = 4 if is_clip or side > 2 * _MAX_SINGLE_RESOLUTION_SIDE else 2
    return min(max_patch, max(1, side // _COARSEST_GRID_SIDE))


def has_many_small_patches(shape: Shape, patch: int) -> bool:
    """Return whether there are at least 12 patches of 2x2 pixels along a side, for which half the width suffices."""
    return patch == 2 and max(shape[-3:-1]) >= 24


def _choose_widths(shape: Shape, patch: int) -> list[int]:
    grid_side, values_per_patch = max(shape[-3:-1]) / patch, patch**2 * shape[-1]
    min_width = min(8 * math.ceil(values_per_patch / 4), 1024)  # the input has two views of a patch's values
    if grid_side <= _MAX_SINGLE_RESOLUTION_SIDE:
        return [max(48 if has_many_small_patches(shape, patch) else 96, min_width)]
    resolution_count = min(1 + round(math.log2(grid_side / _COARSEST_GRID_SIDE)), _MAX_RESOLUTIONS)
    return [max(64, min_width) + 32 * depth for depth in range(resolution_count)]


def _estimate_training_bytes(config: Config, shape: Shape) -> int:
    """The factors are from XLA's memory analysis."""
    sizes = [math.prod(shape[:-1]) // (config.patch << depth) ** 2 * width for depth, width in enumerate(config.widths)]
    return 25 * config.blocks * (2 * sum(sizes) - sizes[-1]) + 100 * math.prod(shape)


SPEC = NetworkSpec(_build_network, _choose_widths, _estimate_training_bytes, has_shallow_head=True)
