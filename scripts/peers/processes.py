"""Run each measurement in a new process, so that implementations share no threads, memory or compiled code."""

import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pkgutil import resolve_name
from typing import Any
from unittest import mock

# glibc then reuses large buffers. PyTorch allocates every tensor, and would otherwise fault in its pages at each step.
_PYTORCH_ENVIRONMENT = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}


def call_in_subprocess(function_name: str, *arguments: Any) -> Any:
    """Call "module:function" of this package."""
    with tempfile.TemporaryDirectory() as cache_directory:
        environment = {"TORCHINDUCTOR_CACHE_DIR": cache_directory}
        environment |= _PYTORCH_ENVIRONMENT if function_name.startswith("pytorch:") else {}
        with (
            mock.patch.dict(os.environ, environment),
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
        ):
            return pool.submit(_call_by_name, function_name, *arguments).result()


def _call_by_name(function_name: str, *arguments: Any) -> Any:
    return resolve_name(f"peers.{function_name}")(*arguments)
