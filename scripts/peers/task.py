"""Define the inputs and results that all benchmarked implementations share, as plain arrays."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np


class Examples(NamedTuple):
    images: np.ndarray  # (N, H, W, C), scaled
    conditions: np.ndarray


@dataclass(frozen=True)
class Task:
    """The split, scaled images and validation draws that every implementation uses."""

    training: Examples
    validation: Examples
    validation_noise: np.ndarray
    validation_timesteps: np.ndarray  # one-based
    noise_levels: np.ndarray  # the paper's grid of noise levels


@dataclass(frozen=True)
class Recipe:
    """A peer's settings."""

    network: str  # "paper" or "diffusers"
    width: int  # at full resolution
    batch_size: int
    lr: float
    depth: int = 3  # diffusers: the number of resolutions. The width doubles at each
    prediction: str = "epsilon"  # or "v_prediction"
    bfloat16: bool = True
    channels_last: bool = True
    compiled: bool = False

    def __str__(self) -> str:
        layout = "channels last" if self.channels_last else "channels first"
        sizes = f"width {self.width}, depth {self.depth}, batch {self.batch_size}"
        return f"{sizes}, lr {self.lr:g}, {self.prediction}, {layout}"


class TrainingResult(NamedTuple):
    seconds: float
    steps: int
    loss: float

    def __str__(self) -> str:
        return f"{self.steps} steps in {self.seconds:.1f} s, loss {self.loss:.5f}"


def measure_call[Result](action: Callable[[], Result]) -> tuple[Result, float]:
    """Return the result of `action()` and its wall-clock seconds."""
    start_time = time.perf_counter()
    return action(), time.perf_counter() - start_time


def format_median_range(values: Any, digits: int = 1) -> str:
    """Format the median of `values`, followed by their range if there are several."""
    median = f"{np.median(values):.{digits}f}"
    return f"{median} ({min(values):.{digits}f}-{max(values):.{digits}f})" if len(values) > 1 else median
