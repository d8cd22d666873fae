"""The optimiser."""

from functools import partial
from typing import Any

import jax
import optax
from jaxtyping import Array

from serwed_jax.settings.config import LoopConfig

_MUON_PARAMETERS = ("widen", "narrow")  # the stacked matrices of the compact network's residual blocks


def make_optimiser(config: LoopConfig, learning_rate: Any = 0.0) -> optax.GradientTransformation:
    """The state does not depend on `learning_rate`, so each step builds the optimiser with its own rate."""
    clipping = optax.clip_by_global_norm(config.clip_norm) if config.clip_norm else optax.identity()
    if config.optimiser == "adam":
        return optax.chain(clipping, optax.adamw(learning_rate, b2=config.adam_beta2, weight_decay=config.weight_decay))
    muon = optax.contrib.muon(
        learning_rate,
        ns_steps=4,
        weight_decay=config.weight_decay,
        adam_b2=config.adam_beta2,
        adam_weight_decay=config.weight_decay,
        consistent_rms=0.2,  # the RMS of Adam's updates, so that both use one learning rate
        muon_weight_dimension_numbers=partial(jax.tree.map_with_path, _get_muon_axes),
    )
    return optax.chain(clipping, muon)


def _get_muon_axes(path: Any, _: Array) -> optax.contrib.MuonDimensionNumbers | None:
    return optax.contrib.MuonDimensionNumbers(1, 2) if path[-1].key in _MUON_PARAMETERS else None
