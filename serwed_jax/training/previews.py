"""The grid of samples that is saved with each checkpoint."""

import numpy as np
import pandas as pd
from PIL.Image import Image

from serwed_jax.data.grid import draw_grid
from serwed_jax.errors import format_list
from serwed_jax.networks.model import Model, Weights
from serwed_jax.runs.record import Run
from serwed_jax.sampling.generator import Generator

_GRID_SIDE = 4


def draw_preview(run: Run, model: Model, weights: Weights, step: int) -> Image:
    """Draw 16 samples that span the first condition. Every step uses the same noise."""
    table, caption = pd.DataFrame(index=range(_GRID_SIDE**2)), f"step {step}"
    for condition in run.record.conditions[:1]:
        if condition.categories is None:
            values = np.linspace(condition.lowest, condition.highest, 2 * _GRID_SIDE + 1)[1::2]
            table[condition.column] = values.repeat(_GRID_SIDE)
            caption += f", rows: {condition.column} {format_list(f'{value:.3g}' for value in values)}"
        else:
            table[condition.column] = np.resize(condition.categories, _GRID_SIDE**2)
            caption += f", each {condition.column} in turn"
    samples = Generator(run, model, weights).sample_like(table, keep_copies=True)
    return draw_grid(samples.stream(), pd.Series([caption] * len(samples)), _GRID_SIDE)
