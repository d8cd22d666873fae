"""Add a small conditional GAN to a study, as a sample source alongside the diffusion model.

If --out is the directory of a study with default settings, only the GAN's arms are run.
"""

import argparse
import logging
from functools import partial
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd

import serwed_jax
from serwed_jax.cli import printing
from serwed_jax.data.conditions import encode_conditions, fit_conditions
from serwed_jax.data.dataset import iterate_block_slices
from serwed_jax.data.rotation import list_rotations
from serwed_jax.data.scaling import fit_scaler
from serwed_jax.loop.balance import compute_sampling_weights
from serwed_jax.networks.compact_unet import shift_channels
from serwed_jax.networks.convolution import convolve_features
from serwed_jax.networks.layers import convert_depth_to_space, convert_space_to_depth, pad_to_multiple
from serwed_jax.runtime.compiling import compile_jit

BATCH_SIZE, LATENT_SIZE, WIDTH, EMA_DECAY, GRADIENT_PENALTY = 32, 64, 32, 0.995, 1.0
OPTIMISER = optax.adam(1e-3, b1=0, b2=0.99)
Conv3x3 = partial(
    nn.Conv, kernel_size=(3, 3), conv_general_dilated=lambda images, kernel, *_, **__: convolve_features(images, kernel)
)


class Generator(nn.Module):
    shape: tuple[int, ...]

    @nn.compact
    def __call__(self, latent: jax.Array, conditions: jax.Array) -> jax.Array:
        height, width, channels = self.shape
        initial_shape = -(-height // 8), -(-width // 8), 2 * WIDTH
        hidden = nn.leaky_relu(nn.Dense(256)(jnp.concatenate([latent, 3 * conditions], axis=1)), 0.2)
        hidden = nn.leaky_relu(nn.Dense(int(np.prod(initial_shape)))(hidden).reshape(-1, *initial_shape), 0.2)
        for features in (WIDTH, WIDTH // 2):
            hidden = nn.leaky_relu(convert_depth_to_space(Conv3x3(4 * features)(hidden), 2), 0.2)
        return convert_depth_to_space(Conv3x3(4 * channels)(hidden), 2)[:, :height, :width]


class Discriminator(nn.Module):
    """A projection discriminator (Miyato and Koyama 2018) that returns one logit per image."""

    @nn.compact
    def __call__(self, images: jax.Array, conditions: jax.Array) -> jax.Array:
        hidden = pad_to_multiple(images, 8)
        for features in (WIDTH, 2 * WIDTH, 2 * WIDTH):
            hidden = nn.leaky_relu(nn.Dense(features)(convert_space_to_depth(hidden, 2)), 0.2)
            hidden += nn.Dense(features)(nn.leaky_relu(shift_channels(hidden), 0.2))
        hidden = nn.leaky_relu(nn.Dense(128)(hidden.reshape(len(images), -1)), 0.2)
        return (
            nn.Dense(conditions.shape[1] + 1)(hidden) * jnp.pad(conditions, ((0, 0), (0, 1)), constant_values=1)
        ).sum(axis=1)


@partial(compile_jit, static_argnums=0, donate_argnums=1)
def run_training_step(
    generator: Generator, state: dict[str, Any], real: jax.Array, conditions: jax.Array, latent: jax.Array
) -> dict[str, Any]:
    """Update both networks with the non-saturating loss and an R1 gradient penalty on real frames."""

    def compute_generator_loss(weights: Any) -> tuple[jax.Array, Any]:
        fake: Any = generator.apply(weights, latent, conditions)
        return nn.softplus(-compute_logits(state["discriminator"], fake)).mean(), fake

    def compute_logits(weights: Any, images: jax.Array) -> Any:
        return Discriminator().apply(weights, images, conditions)

    def compute_discriminator_loss(weights: Any, fake: jax.Array) -> jax.Array:
        real_logits, pullback = jax.vjp(partial(compute_logits, weights), real)
        squared_gradient_norms = (pullback(jnp.ones_like(real_logits))[0] ** 2).sum(axis=(1, 2, 3))
        return (
            nn.softplus(-real_logits)
            + nn.softplus(compute_logits(weights, fake))
            + GRADIENT_PENALTY / 2 * squared_gradient_norms
        ).mean()

    generator_gradients, fake = jax.grad(compute_generator_loss, has_aux=True)(state["generator"])
    gradients = {
        "generator": generator_gradients,
        "discriminator": jax.grad(compute_discriminator_loss)(state["discriminator"], fake),
    }
    updates, optimiser = OPTIMISER.update(gradients, state["optimiser"])
    weights: Any = optax.apply_updates({name: state[name] for name in gradients}, updates)
    return weights | {
        "optimiser": optimiser,
        "ema": optax.incremental_update(weights["generator"], state["ema"], 1 - EMA_DECAY),
    }


class Gan:
    """A study's sample source: the constructor trains on a fold's training frames, and `sample_like` generates."""

    def __init__(self, training: serwed_jax.Dataset, output_directory: Path, steps: int) -> None:
        self.conditions = fit_conditions(training.table, ["wind" if "wind" in training.table else "label"])
        self.scaler = fit_scaler([training.images], training.metadata)
        self.generator = Generator(training.images.shape[1:])
        images, encoded_conditions = (
            np.nan_to_num(self.scaler.scale_images(training.images)),
            encode_conditions(self.conditions, training.table),
        )
        config, rng = serwed_jax.load_config(), np.random.default_rng(0)
        sampling_probabilities = compute_sampling_weights(training.table, config.balance, config.max_repeats)
        weights = {
            "generator": compile_jit(self.generator.init)(
                jax.random.key(0), jnp.zeros((1, LATENT_SIZE)), encoded_conditions[:1]
            ),
            "discriminator": compile_jit(Discriminator().init)(jax.random.key(1), images[:1], encoded_conditions[:1]),
        }
        state = weights | {"optimiser": OPTIMISER.init(weights), "ema": jax.tree.map(jnp.copy, weights["generator"])}
        for step, rows in enumerate(rng.choice(len(images), (steps, BATCH_SIZE), p=sampling_probabilities)):
            real = list_rotations(images[rows], training.metadata.vector_pairs)[step % 4]
            latent = rng.standard_normal((BATCH_SIZE, LATENT_SIZE), np.float32)
            state = jax.block_until_ready(
                run_training_step(self.generator, state, real, encoded_conditions[rows], latent)
            )
        self.weights = state["ema"]

    def sample_like(self, table: pd.DataFrame, *, seed: int) -> np.ndarray:
        latent = np.random.default_rng(seed).standard_normal((len(table), LATENT_SIZE), np.float32)
        encoded_conditions, block_slices = (
            encode_conditions(self.conditions, table),
            iterate_block_slices((len(table), *self.generator.shape)),
        )
        scaled = np.concatenate(
            [
                np.asarray(self.generator.apply(self.weights, latent[rows], encoded_conditions[rows]))
                for rows in block_slices
            ]
        )
        return self.scaler.restore_images(scaled)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--gan-steps", type=int, default=10_000)
    options = parser.parse_args()
    logging.getLogger("serwed_jax").addHandler(logging.StreamHandler())
    logging.getLogger("serwed_jax").setLevel(logging.INFO)
    sources = {f"GAN of {options.gan_steps} steps": partial(Gan, steps=options.gan_steps)}
    printing.print_study(options.out, serwed_jax.study(options.data, options.out, sources=sources))


if __name__ == "__main__":
    main()
