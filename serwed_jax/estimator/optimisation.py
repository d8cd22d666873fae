"""The loop settings and the learning-rate schedule that all wind estimators share."""

from typing import Any

import jax.numpy as jnp
import optax
from jaxtyping import Array

from serwed_jax.settings.config import LoopConfig

_LOOP_SETTINGS: dict[str, Any] = {
    "optimiser": "adam",
    "batch_size": 64,
    "adam_beta2": 0.99,
    "clip_norm": 1.0,
    "ema_decay": 0,
    "ema_warmup": False,
    "checkpoint_epochs": None,
    "keep": "last",
    "validate_on": "raw",
    "parallel": "jit",
    "steps_a_dispatch": "auto",
    "batch_parts": "auto",
    "tensorboard": False,
    "deterministic": True,
}


def make_loop_config(lr: float, weight_decay: float, checkpoints: int) -> LoopConfig:
    return LoopConfig(**_LOOP_SETTINGS, lr=lr, weight_decay=weight_decay, checkpoints=checkpoints)


def compute_learning_rate(peak_rate: float, progress: Array) -> Array:
    """Return a linear warm-up over the first twentieth of `progress` (0 to 1), times a cosine decay."""
    return peak_rate * jnp.minimum(1, 0.01 + 20 * progress) * optax.cosine_decay_schedule(1.0, 1)(progress)
