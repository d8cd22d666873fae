"""What the loop trains. Diffusion, distillation and the estimator each supply a `Task`."""

import itertools
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from jaxtyping import Array, PyTree
from PIL.Image import Image

from serwed_jax.loop.schedule import Schedule
from serwed_jax.loop.state import HostBatch
from serwed_jax.settings.config import LoopConfig

ACCELERATOR_STEPS_PER_CALL = 20  # the default `steps_a_dispatch`
_MAX_CHUNK_BYTES = 64 << 20


class Objective(Hashable, Protocol):
    """The part of a task that is compiled into the step. Its methods are pure, and are called under `jit`."""

    @property
    def config(self) -> LoopConfig: ...

    def initialise_weights(self, key: Array) -> PyTree: ...

    def compute_loss(self, weights: PyTree, step: Array, arrays: Any, batch: HostBatch) -> Array:
        """Return this microbatch's term of the batch's mean loss. The loop sums over microbatches and devices."""

    def compute_learning_rate(self, step: Array, total_steps: Array) -> Array: ...

    def choose_microbatch_count(self, example_count: int) -> int:
        """Return the value of `batch_parts=auto` for `example_count` examples on one device."""


class Validation(Protocol):
    """Scores on held-out data, in `batch_count` batches of equal cost."""

    @property
    def batch_count(self) -> int: ...

    def compute_batch_losses(self, weights: PyTree, batch_index: int) -> Array: ...

    def compute_scores(self, weights: PyTree) -> dict[str, Any]:
        """Return the entries for the log. "validation_loss" selects the best checkpoint."""

    def format_scores(self, scores: dict[str, Any]) -> str: ...


@dataclass(frozen=True)
class Task:
    """An objective and its data.

    Attributes:
        seed: of the initial weights.
        arrays: replicated on every device, and passed to `Objective.compute_loss`.
        iterate_chunks: for data that stays on the host. From the first step and this host's batch indices, it
            yields lists of `HostBatch.arrays`, one for each consecutive step. It runs in a prefetch thread.
        draw_preview: from the EMA weights and the step, the picture that is saved with a checkpoint.
    """

    objective: Objective
    schedule: Schedule
    seed: int
    arrays: PyTree
    iterate_chunks: Callable[[int, np.ndarray], Iterator[list[Any]]] | None = None
    validation: Validation | None = None
    draw_preview: Callable[[PyTree, int], Image] | None = None


def count_steps_per_chunk(bytes_per_batch: int) -> int:
    """Return a length for the lists of `Task.iterate_chunks` that amortises transfers in bounded memory."""
    return min(max(_MAX_CHUNK_BYTES // bytes_per_batch, 1), ACCELERATOR_STEPS_PER_CALL)


def iterate_step_ranges(first_step: int, bytes_per_batch: int) -> Iterator[np.ndarray]:
    """Yield the step numbers of each list of `Task.iterate_chunks`."""
    step_count = count_steps_per_chunk(bytes_per_batch)
    return (np.arange(start, start + step_count, dtype=np.int32) for start in itertools.count(first_step, step_count))
