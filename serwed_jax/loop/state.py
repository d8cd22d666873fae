"""The pytrees that the training step reads and writes."""

from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import Array, PyTree

from serwed_jax.loop.optimiser import make_optimiser
from serwed_jax.settings.config import LoopConfig


class TrainState(NamedTuple):
    """All float32, whatever the network's precision. The field names are the keys of a checkpoint."""

    step: Array
    raw: PyTree
    ema: PyTree
    optimiser: optax.OptState


class DeviceData(NamedTuple):
    """What is replicated on every device for the whole run."""

    total_steps: Array  # an array, so that a time budget can change it with no recompilation
    arrays: PyTree  # `Task.arrays`


class HostBatch(NamedTuple):
    """What is sharded over the devices at each step. The leading axis of every leaf is the batch."""

    indices: Any  # positions in the global batch; those from `batch_size` on are padding
    arrays: PyTree = None  # from `Task.iterate_chunks`


class StepMetrics(NamedTuple):
    loss: Array
    gradient_norm: Array


def convert_to_checkpoint(state: TrainState) -> dict[str, Any]:
    """Return plain dictionaries and lists of arrays, which Orbax restores with no target structure."""
    return state._asdict() | {"step": np.asarray(state.step), "optimiser": jax.tree.leaves(state.optimiser)}


def convert_from_checkpoint(checkpoint: dict[str, Any], config: LoopConfig) -> TrainState:
    structure = jax.tree.structure(jax.eval_shape(make_optimiser(config).init, checkpoint["raw"]))
    return TrainState(**checkpoint | {"optimiser": jax.tree.unflatten(structure, checkpoint["optimiser"])})
