"""Data parallelism: one code path from one CPU to a pod."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from joblib import cpu_count

from serwed_jax.errors import SerwedError
from serwed_jax.loop.state import HostBatch
from serwed_jax.loop.step import TrainStep
from serwed_jax.loop.task import ACCELERATOR_STEPS_PER_CALL, Objective
from serwed_jax.runtime.compiling import compile_jit, compile_pmap

_AXIS_NAME = "data"
_CPU_MICROBATCH_BYTES = 32 << 20  # glibc's largest mmap threshold: larger buffers are mapped again at every step


def configure_cpu_devices(max_device_count: int) -> None:
    """Make each core a device, unless the user set a device count or the process has already used JAX."""
    if jax.config.values["jax_num_cpu_devices"] < 0 and not jax.distributed.is_initialized():
        with suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", max(1, min(cpu_count(), max_device_count)))


def is_primary_host() -> bool:
    """Return whether this process is the one that writes files."""
    return jax.process_index() == 0


def reduce_max_across_hosts(value: int) -> int:
    """Return the largest `value` of all processes. This is a barrier."""
    return value if jax.process_count() == 1 else int(multihost_utils.process_allgather(np.int32(value)).max())


def reduce_min_across_hosts(value: int) -> int:
    return -reduce_max_across_hosts(-value)


def run_on_primary_host(action: Callable[[], Any]) -> None:
    """Run `action` in one process while the others wait. If it raises a `SerwedError`, they all do."""
    failure = None
    try:
        if is_primary_host():
            action()
    except SerwedError as error:
        failure = error
    if reduce_max_across_hosts(failure is not None):
        raise failure or SerwedError("Process 0 stopped; its output names the cause.")


def compute_microbatch_count(example_count: int, bytes_per_example: int, min_cpu_microbatch_size: int = 0) -> int:
    """Return the smallest power-of-two microbatch count that fits device memory."""
    if memory_bytes := (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit"):  # a CPU reports none
        budget = memory_bytes // 2
    else:
        min_bytes = min_cpu_microbatch_size * bytes_per_example
        budget = min(max(_CPU_MICROBATCH_BYTES, min_bytes), 4 * _CPU_MICROBATCH_BYTES)
    return 1 << ((example_count * bytes_per_example - 1) // budget).bit_length()


class DataParallelStep:
    """An objective's step on `devices`. The state is replicated; the batch is padded to divide evenly, and sharded."""

    def __init__(self, objective: Objective, devices: Sequence[Any]) -> None:
        config = self._config = objective.config
        examples_per_device = -(-config.batch_size // len(devices))
        requested = config.batch_parts
        microbatch_count = objective.choose_microbatch_count(examples_per_device) if requested == "auto" else requested
        microbatch_count = min(examples_per_device, microbatch_count)
        self._step = TrainStep(objective, microbatch_count)

        mesh = Mesh(np.array(sorted(devices, key=lambda device: device.process_index)), (_AXIS_NAME,))
        self._replicated = NamedSharding(mesh, PartitionSpec())
        self._sharded = NamedSharding(mesh, PartitionSpec(_AXIS_NAME))
        self._local_mesh = mesh.local_mesh
        padded_count = -(-examples_per_device // microbatch_count) * microbatch_count
        indices = np.arange(len(devices) * padded_count, dtype=np.int32).reshape(len(devices), -1)
        self.local_indices = indices[[device.process_index == jax.process_index() for device in mesh.devices]].ravel()

        # Each of these compiles at its first call.
        automatic_count = 1 if jax.default_backend() == "cpu" else ACCELERATOR_STEPS_PER_CALL
        self.steps_per_call = automatic_count if config.steps_a_dispatch == "auto" else config.steps_a_dispatch
        self.initialise_state = compile_jit(self._step.initialise_state)
        self.take_step = self.compile_method(TrainStep.take_step)
        self.scan_steps = self.compile_method(partial(TrainStep.scan_steps, step_count=self.steps_per_call))

    def replicate_tree(self, tree: Any) -> Any:
        if self._config.parallel == "pmap" and jax.process_count() > 1:  # pmap takes and returns host-local arrays
            return jax.device_put(tree, NamedSharding(self._local_mesh, PartitionSpec()))
        return jax.make_array_from_process_local_data(self._replicated, jax.tree.map(np.array, tree))

    def shard_batches(self, chunk: Sequence[Any]) -> list[HostBatch]:
        """Put this host's rows of several batches, those of `local_indices`, on its devices in one transfer."""
        batches = [HostBatch(self.local_indices, arrays) for arrays in chunk]
        if self._config.parallel == "pmap":
            shards = jax.tree.map(lambda leaf: leaf.reshape(self._local_mesh.size, -1, *leaf.shape[1:]), batches)
            return jax.device_put(shards, NamedSharding(self._local_mesh, PartitionSpec(_AXIS_NAME)))
        return jax.make_array_from_process_local_data(self._sharded, batches)

    def compile_method(self, method: Callable[..., Any]) -> Callable[..., Any]:
        """Compile a `TrainStep` method of (state, data, batch). The state's buffers are donated."""
        options: dict[str, Any] = {"deterministic": self._config.deterministic, "donate_argnums": 0}
        if self._config.parallel == "pmap":
            function = partial(method, replace(self._step, axis_name=_AXIS_NAME))
            return compile_pmap(function, axis_name=_AXIS_NAME, in_axes=(None, None, 0), out_axes=None, **options)
        return compile_jit(partial(method, self._step), out_shardings=self._replicated, **options)


@cache
def get_shared_step(objective: Objective, devices: tuple[Any, ...]) -> DataParallelStep:
    """Return one step for all equal objectives, so that they compile once."""
    return DataParallelStep(objective, devices)
