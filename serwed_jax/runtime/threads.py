"""Thread counts for thread pools and for BLAS."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from threadpoolctl import threadpool_limits

_MAX_THREAD_COUNT = 8


def get_thread_count() -> int:
    """Return a thread pool size from the cores available to this process, which Slurm may restrict."""
    return min(os.process_cpu_count() or 1, _MAX_THREAD_COUNT)


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, for code that computes many small matrix products.

    More threads gain little on small products, and on a loaded machine their contention is ten times slower.
    """
    with threadpool_limits(1, "blas"):
        yield
