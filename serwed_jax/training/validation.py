"""The paper's loss on held-out frames, with fixed noise and fixed noise levels."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from serwed_jax.diffusion.denoisers import make_gaussian_denoiser
from serwed_jax.diffusion.loss import compute_denoising_error, compute_noise_loss
from serwed_jax.networks.model import Model, Weights
from serwed_jax.noise.keyed import compute_keyed_noise
from serwed_jax.runtime.compiling import compile_jit

_PIXELS_PER_BATCH = 1 << 16
_NOISE_SEED = 0x5EED_5EED  # independent of the run, so that the losses of all runs are comparable
_GOLDEN_RATIO = (5**0.5 - 1) / 2


def choose_validation_draws(draw_count: int, frame_count: int, timestep_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return evenly spaced frame indices, and timesteps from a golden-ratio sequence, so each class covers 1..T."""
    draws = np.arange(draw_count)
    return draws * frame_count // draw_count, 1 + (draws * _GOLDEN_RATIO % 1 * timestep_count).astype(int)


def compute_validation_noise(draws: Any, timesteps: Any, shape: tuple[int, ...]) -> jax.Array:
    return compute_keyed_noise(_NOISE_SEED, draws, timesteps, shape)


class DenoisingValidation:
    """The network's loss, overall and by class, and that of a Gaussian with the data's spectrum."""

    def __init__(self, model: Model, images: np.ndarray, conditions: np.ndarray, labels: pd.Series | None) -> None:
        draw_count = model.config.validation_draws
        self._rows, self._timesteps = choose_validation_draws(draw_count, len(images), len(model.grid))
        self._model, self._images, self._conditions = model, images, conditions
        self._labels = None if labels is None else labels.iloc[self._rows].reset_index(drop=True)
        self._batch_size = min(draw_count, max(1, _PIXELS_PER_BATCH // model.pixel_count))

    @property
    def batch_count(self) -> int:
        return -(-len(self._rows) // self._batch_size)

    def compute_batch_losses(self, weights: Weights, batch_index: int) -> jax.Array:
        """Return shape (2, batch size): the network's losses, then the Gaussian's."""
        draws = np.arange(batch_index * self._batch_size, (batch_index + 1) * self._batch_size) % len(self._rows)
        rows = self._rows[draws]
        return _compute_losses(
            self._model, weights, self._images[rows], self._conditions[rows], draws, self._timesteps[draws]
        )

    def compute_scores(self, weights: Weights) -> dict[str, Any]:
        weights = jax.device_put(weights)
        batches = [self.compute_batch_losses(weights, index) for index in range(self.batch_count)]
        losses, gaussian_losses = np.concatenate(jax.device_get(batches), axis=1, dtype=float)[:, : len(self._rows)]
        scores: dict[str, Any] = {
            "validation_loss": float(losses.mean()),
            "gaussian_loss": float(gaussian_losses.mean()),
        }
        if self._labels is not None:
            class_losses = pd.Series(losses).groupby(self._labels).mean()
            scores["validation_loss_by_class"] = {str(label): loss for label, loss in class_losses.items()}
        return scores

    def format_scores(self, scores: dict[str, Any]) -> str:
        return f"validation loss {scores['validation_loss']:.4f} (a Gaussian's: {scores['gaussian_loss']:.4f})"


@partial(compile_jit, static_argnums=0)
def _compute_losses(
    model: Model, weights: Weights, images: jax.Array, conditions: jax.Array, draws: jax.Array, timesteps: jax.Array
) -> jax.Array:
    noise = compute_validation_noise(draws, timesteps, images.shape[1:])
    noise_levels = jnp.asarray(model.grid)[timesteps - 1]
    errors = (
        compute_denoising_error(denoiser, images, noise, noise_levels, conditions)
        for denoiser in (model.make_denoiser(weights), make_gaussian_denoiser(model.spectrum))
    )
    return jnp.stack([compute_noise_loss(error, noise_levels) for error in errors])
