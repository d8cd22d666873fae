"""The paper's network."""

import math
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from serwed_jax.networks.convolution import convolve_features
from serwed_jax.networks.layers import (
    Features,
    convert_depth_to_space,
    convert_space_to_depth,
    embed_sinusoidally,
    pad_to_multiple,
)
from serwed_jax.networks.spec import NetworkSpec

_GROUP_COUNT = 8
_TORCH_INIT = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")  # the paper's learning rate assumes it


class Convolution(nn.Module):
    channels: int

    @nn.compact
    def __call__(self, features: Features) -> Features:
        kernel = self.param("kernel", _TORCH_INIT, (3, 3, features.shape[-1], self.channels))
        bias = self.param("bias", nn.initializers.zeros, (self.channels,))
        return convolve_features(features, kernel) + bias.astype(features.dtype)


class GroupNorm(nn.Module):
    """As Flax's, but it averages over the pixels first and then scales once, which a CPU does far faster."""

    @nn.compact
    def __call__(self, features: Features) -> Features:
        batch_size, channels, float_features = len(features), features.shape[-1], features.astype(jnp.float32)

        def compute_group_mean(values: Features) -> Features:
            means = (
                values.reshape(batch_size, -1, channels).mean(axis=1).reshape(batch_size, _GROUP_COUNT, -1).mean(axis=2)
            )
            return means.repeat(channels // _GROUP_COUNT, axis=1)[:, None, None]

        mean = compute_group_mean(float_features)
        scale = jax.lax.rsqrt(jnp.maximum(compute_group_mean(float_features**2) - mean**2, 0) + 1e-5)
        scale *= self.param("scale", nn.initializers.ones, (channels,))
        shift = self.param("bias", nn.initializers.zeros, (channels,)) - mean * scale
        return (float_features * scale + shift).astype(features.dtype)


class ContextUnet(nn.Module):
    """Predicts the noise in x_t from t / T and a context vector. At width 64 and 16x16: 1.5 M weights."""

    width: int
    dtype: DTypeLike

    @nn.compact
    def __call__(
        self, images: Features, time: Float[Array, " batch"], context: Float[Array, "batch feature"]
    ) -> Features:
        width, clip_shape = self.width, images.shape[1:-3]
        if clip_shape:  # its frames become channels
            images = jnp.moveaxis(images, 1, 3).reshape(len(images), *images.shape[2:4], -1)
        dense = partial(nn.Dense, dtype=self.dtype, kernel_init=_TORCH_INIT)

        def apply_norm_and_silu(features: Features) -> Features:
            return nn.silu(GroupNorm()(features))

        def apply_blocks(features: Features, channels: int, count: int) -> Features:
            for _ in range(2 * count):
                features = apply_norm_and_silu(Convolution(channels)(features))
            return features

        def downsample_features(features: Features, channels: int) -> Features:
            # The gradient of `max` divides by the count of inputs that equal it. Without the barrier, XLA may compute
            # the inputs again with other rounding, so that none does, and the gradient is NaN.
            patches = jax.lax.optimization_barrier(convert_space_to_depth(apply_blocks(features, channels, 2), 2))
            return patches.reshape(*patches.shape[:3], 4, channels).max(axis=3)

        def apply_transposed_convolution(features: Features, channels: int, side: int) -> Features:
            # With the stride equal to the kernel, each input pixel maps to its own square of output pixels.
            output = convert_depth_to_space(dense(side * side * channels, use_bias=False)(features), side)
            return output + self.param(f"bias_{output.shape[1]}", nn.initializers.zeros, (channels,)).astype(self.dtype)

        def embed_vector(vector: Array, channels: int) -> Features:
            return dense(channels)(nn.silu(dense(channels)(vector)))[:, None, None]

        time_embedding = embed_sinusoidally(time, 10000 ** (-jnp.arange(0, width, 2) / width))
        context = context if context.shape[1] else jnp.zeros((len(images), 1))

        def upsample_features(features: Features, skip: Features) -> Features:
            channels = features.shape[-1]
            features = features * embed_vector(context, channels) + embed_vector(time_embedding, channels)
            return apply_blocks(
                apply_transposed_convolution(jnp.concatenate([features, skip], axis=-1), width, 2), width, 2
            )

        padded = pad_to_multiple(images, 4).astype(self.dtype)
        stem = (apply_blocks(padded, width, 1) + dense(width)(padded)) * 0.5**0.5
        half = downsample_features(stem, width)
        quarter = downsample_features(half, 2 * width)
        pooled = nn.silu(quarter.mean(axis=(1, 2), keepdims=True))
        bottleneck = apply_transposed_convolution(pooled, 2 * width, max(quarter.shape[1:3]))
        bottleneck = apply_norm_and_silu(bottleneck[:, : quarter.shape[1], : quarter.shape[2]])
        concatenated = jnp.concatenate([upsample_features(upsample_features(bottleneck, quarter), half), stem], axis=-1)
        noise = Convolution(images.shape[-1])(apply_norm_and_silu(Convolution(width)(concatenated)))
        noise = noise[:, : images.shape[1], : images.shape[2]].astype(jnp.float32)
        return jnp.moveaxis(noise.reshape(*noise.shape[:3], *clip_shape, -1), 3, 1) if clip_shape else noise


SPEC = NetworkSpec(
    build_network=lambda config, _, dtype: ContextUnet(config.widths[0], dtype),
    choose_widths=lambda *_: [64],
    estimate_training_bytes=lambda config, shape: 232 * math.prod(shape[:-1]) * config.widths[0],  # XLA's analysis
    predicts_noise=True,
    has_single_width=True,
    min_cpu_microbatch_size=8,  # every microbatch reads and accumulates 1.5 M weights
    needs_device_per_core=True,
)
