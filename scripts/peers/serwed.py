"""The serwed_jax side of the peer benchmark, through the public API with the default preset."""

import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import serwed_jax
from peers.task import TrainingResult, measure_call
from serwed_jax.loop.pacing import measure_step_seconds
from serwed_jax.loop.trainer import Trainer
from serwed_jax.runs.log import read_log
from serwed_jax.training.setup import plan_run
from serwed_jax.training.task import build_diffusion_task, configure_devices


def measure_training(dataset: serwed_jax.Dataset, holdout: list[str], out: Path, steps: int) -> TrainingResult:
    """Time the whole call, including scaler fitting, compilation, validation and saving."""
    train = serwed_jax.train  # imports it before the timing starts
    _, seconds = measure_call(lambda: train(dataset, out, steps=steps, holdout=holdout, settings={"checkpoints": 1}))
    return TrainingResult(seconds, steps, read_log(out)[-1]["validation_loss"])


def train_with_budget(dataset: serwed_jax.Dataset, holdout: list[str], out: Path, minutes: float) -> int | None:
    return serwed_jax.train(dataset, out, minutes=minutes, holdout=holdout, settings={"checkpoints": 2}).step


def distill_with_budget(dataset: serwed_jax.Dataset, run: Path, out: Path, sampler_steps: int, minutes: float) -> None:
    serwed_jax.distill(run, out, data=dataset, sampler_steps=sampler_steps, minutes=minutes)


def measure_sampling(run: Path, table: pd.DataFrame, step_counts: list[int]) -> list[tuple[np.ndarray, float]]:
    """Return samples in the data's units and their seconds, for each step count. A new count compiles."""
    generator = serwed_jax.load(run)

    def draw_samples(steps: int) -> np.ndarray:
        return generator.sample_like(table, sampler_steps=steps, keep_copies=True).images  # as the peers

    with warnings.catch_warnings(action="ignore", category=serwed_jax.SerwedWarning):
        return [measure_call(partial(draw_samples, steps)) for steps in step_counts]


def measure_paper_step(dataset: serwed_jax.Dataset, holdout: list[str], seconds: float, rounds: int) -> list[float]:
    config = serwed_jax.load_config("paper", {"noise": "keyed", "conditions": ["wind"]})
    configure_devices(config)  # as `train` does
    run = plan_run(Path(), dataset, None, config, holdout, None, None)
    trainer = Trainer.load_task(build_diffusion_task(run, dataset, config))
    state = trainer.create_state()
    return [measure_step_seconds(trainer, state, seconds) for _ in range(rounds)]
