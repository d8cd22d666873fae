"""Connect the processes of a multi-host run."""

import os
import socket

import jax

from serwed_jax.errors import SerwedError, summarise_error

_EXCHANGE_TIMEOUT_MS = 300_000


def join_cluster(coordinator: str | None = None, processes: int | None = None, process_id: int | None = None) -> None:
    """Connect this process to a multi-host cluster. Call it before any other JAX operation.

    No other function in serwed_jax opens a network connection. With no arguments, JAX detects the cluster from Slurm,
    Open MPI or the TPU runtime. With all three, detection is disabled, the coordinator binds only to `coordinator`,
    and processes that see the same GPUs are assigned one GPU each.

    Args:
        coordinator: the "host:port" address at which process 0 listens.
        processes: the number of processes in the cluster.
        process_id: the index of this process, from 0 to `processes` - 1.

    Example:
        >>> import jax
        >>> serwed_jax.join_cluster("127.0.0.1:29500", processes=1, process_id=0)
        >>> jax.process_count()
        1
    """
    is_set = [value is not None for value in (coordinator, processes, process_id)]
    if any(is_set) and not all(is_set):
        raise SerwedError(
            "Give `coordinator`, `processes` and `process_id` together, or omit all three to detect the cluster."
        )
    options = {"cluster_detection_method": "deactivate", "coordinator_bind_address": coordinator} if all(is_set) else {}
    try:
        jax.distributed.initialize(coordinator, processes, process_id, **options)  # type: ignore[arg-type]
    except (ValueError, RuntimeError) as error:
        raise SerwedError(
            f"Cannot join a cluster ({summarise_error(error)}). Give `coordinator`, `processes` and `process_id`."
        ) from error
    if processes is not None and process_id is not None:
        _assign_local_gpu(processes, process_id)


def _assign_local_gpu(process_count: int, process_id: int) -> None:
    """Assign one GPU to each of the processes that share a host and see the same GPUs.

    Without cluster detection, JAX lets every process claim every GPU of its host. A collective would initialise the
    devices, so the processes exchange host names through the coordinator's key-value store, which has no public API.
    """
    from jax._src.distributed import global_state

    assert global_state.client is not None
    visible_devices = [os.environ.get(name) for name in ("CUDA_VISIBLE_DEVICES", "JAX_LOCAL_DEVICE_IDS")]
    global_state.client.key_value_set(f"serwed/gpus/{process_id}", repr((socket.gethostname(), *visible_devices)))
    gpu_sets = [
        global_state.client.blocking_key_value_get(f"serwed/gpus/{index}", _EXCHANGE_TIMEOUT_MS)
        for index in range(process_count)
    ]
    if gpu_sets.count(gpu_sets[process_id]) > 1:
        jax.config.update("jax_cuda_visible_devices", str(gpu_sets[:process_id].count(gpu_sets[process_id])))
