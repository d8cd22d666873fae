import os
import socket
from concurrent.futures import ThreadPoolExecutor

import jax
import pytest
from helpers import start_python, wait_for_process

import serwed_jax
from serwed_jax.ingest import conversion
from serwed_jax.physics.structure import compute_ring_means
from serwed_jax.runtime.compiling import compile_jit, get_compiler_options


@pytest.fixture(name="loopback_address")
def make_loopback_address():
    with socket.socket() as probe_socket:
        probe_socket.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe_socket.getsockname()[1]}"


def test_join_cluster_assigns_one_gpu_per_process_on_shared_host(loopback_address, monkeypatch):
    program = """
import os, sys, jax, serwed_jax
from serwed_jax.runtime.compiling import set_cluster_flags
os.environ["CUDA_VISIBLE_DEVICES"] = sys.argv[3]
serwed_jax.join_cluster(sys.argv[1], 3, int(sys.argv[2]))
set_cluster_flags(deterministic=True)
print("visible:", jax.config.values["jax_cuda_visible_devices"], os.environ["XLA_FLAGS"])
"""
    processes = [
        start_python("-c", program, loopback_address, index, visible_gpus)
        for index, visible_gpus in enumerate(["0,1", "2,3", "0,1"])
    ]
    for process, expected in zip(processes, ["0", "all", "1"], strict=True):
        assert f"visible: {expected} --xla_gpu_deterministic_ops=true" in wait_for_process(process)


def test_gpu_compiler_options_are_deterministic_unless_overridden(monkeypatch):
    assert serwed_jax.load_config().deterministic
    assert get_compiler_options("gpu", deterministic=True) == {"xla_gpu_deterministic_ops": True}
    assert get_compiler_options("gpu", deterministic=False) == get_compiler_options("tpu", deterministic=True) == {}
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_deterministic_ops=false")
    assert get_compiler_options("gpu", deterministic=True) == {}


def test_float32_products_are_compiled_at_full_precision():
    def multiply_rings(planes):
        return compute_ring_means(planes, (0, 2, 4))

    planes = jax.numpy.ones((2, 8, 8))
    assert "HIGHEST" in jax.jit(multiply_rings).lower(planes).as_text()
    traced_precisions = []
    compile_jit(lambda planes: traced_precisions.append(str(jax.make_jaxpr(jax.numpy.matmul)(planes, planes))))(planes)
    assert "HIGHEST" in traced_precisions[0]


def test_prepare_limits_thread_count_to_process_cpu_count(data, tmp_path, monkeypatch):
    thread_counts = []
    monkeypatch.setattr(os, "process_cpu_count", lambda: 3)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(
        conversion,
        "ThreadPoolExecutor",
        lambda max_workers: thread_counts.append(max_workers) or ThreadPoolExecutor(max_workers),
    )
    serwed_jax.prepare(data, tmp_path / "prepared.npz")
    assert thread_counts == [3]
