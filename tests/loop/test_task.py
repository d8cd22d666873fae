"""The loop on a task that has nothing to do with diffusion: least squares, whose solution is known."""

import itertools
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from serwed_jax import load_config
from serwed_jax.loop.runner import run_loop
from serwed_jax.loop.schedule import Schedule
from serwed_jax.loop.state import convert_from_checkpoint
from serwed_jax.loop.task import Task
from serwed_jax.loop.trainer import Trainer
from serwed_jax.runs.checkpoints import list_checkpoints, restore_checkpoint
from serwed_jax.runs.log import read_log
from serwed_jax.settings.config import LoopConfig

SOLUTION = np.array([2, -1, 0.5], np.float32)
FEATURES = np.random.default_rng(0).normal(size=(64, 3)).astype(np.float32)


def make_config(**overrides):
    settings = {"optimiser": "adam", "lr": 8e-3, "batch_size": 8, "weight_decay": 0, "keep": "all"}
    values = load_config(settings=settings | overrides)
    return LoopConfig(**values.model_dump(include=set(LoopConfig.model_fields)))


@dataclass(frozen=True)
class LeastSquaresObjective:
    config: LoopConfig

    def initialise_weights(self, key):
        return {"kernel": jax.random.normal(key, (3,))}

    def compute_loss(self, weights, step, arrays, batch):
        features = batch.arrays if arrays is None else arrays[(8 * step + batch.indices) % 64]
        return jnp.sum((features @ (weights["kernel"] - SOLUTION)) ** 2) / 8

    def compute_learning_rate(self, step, total_steps):
        return 0.1 * (1 - step / total_steps)

    def choose_microbatch_count(self, example_count):
        return 2


def iterate_chunks(first_step, indices):
    return ([FEATURES[(8 * step + indices) % 64]] for step in itertools.count(first_step))


@pytest.mark.parametrize(("arrays", "iterate_chunks"), [(FEATURES, None), (None, iterate_chunks)])
def test_custom_task_converges_logs_and_resumes_bit_identically(tmp_path, arrays, iterate_chunks):
    config = make_config(checkpoints=2)
    trainer = Trainer.load_task(
        Task(LeastSquaresObjective(config), Schedule(config, 300, 8), 0, arrays, iterate_chunks)
    )
    expected = trainer.train_in_memory().raw["kernel"]
    np.testing.assert_allclose(expected, SOLUTION, atol=1e-3)

    first_directory, second_directory = tmp_path / "uninterrupted", tmp_path / "resumed"
    for directory in (first_directory, second_directory):
        directory.mkdir()
    run_loop(first_directory, trainer, trainer.create_state())
    assert [entry["step"] for entry in read_log(first_directory)] == [100, 150, 200, 300]
    halfway, last = map(restore_checkpoint, list_checkpoints(first_directory))
    run_loop(second_directory, trainer, convert_from_checkpoint(halfway, config))
    (resumed,) = map(restore_checkpoint, list_checkpoints(second_directory))
    np.testing.assert_array_equal([last["raw"]["kernel"], resumed["raw"]["kernel"]], [expected, expected])


@given(st.integers(1, 500), st.integers(1, 40), st.integers(1, 30), st.none() | st.integers(1, 5), st.booleans())
def test_schedule_validates_every_checkpoint_and_ends_with_one(total_steps, epoch_steps, count, epochs, is_whole):
    schedule = Schedule(make_config(checkpoints=count, checkpoint_epochs=epochs), total_steps, epoch_steps, is_whole)
    steps = schedule.list_checkpoint_steps()
    assert steps == sorted(set(steps))
    assert (steps[0] > 0, steps[-1]) == (True, total_steps)
    assert set(steps) <= set(schedule.list_validation_steps())
