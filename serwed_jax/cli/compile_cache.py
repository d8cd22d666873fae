"""Caches compiled samplers between commands, since compiling is half of a small `serwed sample`."""

import glob
import platform
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import jax
from platformdirs import user_cache_path

_MAX_CACHE_BYTES = 200 << 20
_CACHE_WARNING = re.compile(
    r"Error (?P<action>reading|writing) persistent compilation cache entry for '(?P<module>.*?)'"
)


def enable_compilation_cache() -> None:
    """Do nothing if the user has set a cache. Each host has its own, since hosts may share a home but not a CPU."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        directory = user_cache_path("serwed_jax") / platform.node()
        jax.config.update("jax_compilation_cache_dir", str(directory))
        jax.config.update("jax_compilation_cache_max_size", _MAX_CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
        warnings.filterwarnings("always", _CACHE_WARNING.pattern)
        warnings.showwarning = partial(_handle_warning, directory, warnings.showwarning)


def _handle_warning(directory: Path, show_warning: Callable[..., None], message: Warning | str, *details: Any) -> None:
    """An unusable cache only costs time. JAX never overwrites an entry, so a damaged one is deleted."""
    if not (match := _CACHE_WARNING.match(str(message))):
        show_warning(message, *details)
    elif match["action"] == "reading":
        with suppress(OSError):
            for entry in directory.glob(f"{glob.escape(match['module'])}-*-cache"):
                entry.unlink()
