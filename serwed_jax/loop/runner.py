"""The loop around the compiled step: logging, validation, checkpoints and signals."""

import bisect
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

from serwed_jax.errors import Interrupted, SerwedError, warn_user
from serwed_jax.loop.devices import is_primary_host, reduce_max_across_hosts, run_on_primary_host
from serwed_jax.loop.pacing import estimate_step_count, extrapolate_step_count
from serwed_jax.loop.state import StepMetrics, TrainState, convert_to_checkpoint
from serwed_jax.loop.task import Task
from serwed_jax.loop.trainer import Trainer
from serwed_jax.runs.checkpoints import list_checkpoints, prune_checkpoints, save_checkpoint
from serwed_jax.runs.log import RunLog
from serwed_jax.runtime.files import write_atomically
from serwed_jax.runtime.progress import logger, show_progress

_STEPS_PER_LOG_ENTRY = 100


@dataclass(frozen=True)
class TimeBudget:
    """If the run falls behind `deadline` (monotonic time), each checkpoint shortens it, and records the new length."""

    deadline: float
    record_total_steps: Callable[[int], object]


def apply_time_budget(trainer: Trainer, state: TrainState, budget: TimeBudget) -> Trainer:
    """Time a warm-up, record the number of steps that end by the deadline, and return a trainer of that length."""
    total_steps = estimate_step_count(budget.deadline, trainer.replace_total_steps(1000), state)
    if time.monotonic() > budget.deadline:
        warn_user("Starting up and compiling took all of `minutes`, so training takes one step.")
    budget.record_total_steps(total_steps)
    return trainer.replace_total_steps(total_steps)


def run_loop(directory: Path, trainer: Trainer, host_state: TrainState, budget: TimeBudget | None = None) -> None:
    """Train from `host_state` to the task's last step, and write the log and checkpoints into `directory`."""
    task, step = trainer.task, int(host_state.step)
    config, schedule = task.objective.config, task.schedule
    checkpoint_steps, validation_steps = set(schedule.list_checkpoint_steps()), schedule.list_validation_steps()
    state = trainer.step.replicate_tree(host_state)
    compute_learning_rate = jax.jit(task.objective.compute_learning_rate)
    with ExitStack() as stack:
        signals = stack.enter_context(_catch_signals())
        batches = stack.enter_context(closing(trainer.iterate_batches(step)))
        update_progress = stack.enter_context(show_progress("Training", schedule.total_steps, step))
        log = stack.enter_context(closing(RunLog(directory, step, config.tensorboard))) if is_primary_host() else None
        start_time = time.monotonic() - (log.previous_elapsed_seconds if log else 0)
        while step < schedule.total_steps:
            next_log_step = step - step % _STEPS_PER_LOG_ENTRY + _STEPS_PER_LOG_ENTRY
            next_validation_step = validation_steps[bisect.bisect_right(validation_steps, step)]
            metrics: list[StepMetrics] = []
            for result in trainer.iterate_steps(state, batches, min(next_log_step, next_validation_step) - step):
                state, call_metrics = result
                metrics.append(call_metrics)
                update_progress(call_metrics.loss.size)
                if signals and jax.process_count() == 1:  # several hosts must first agree on a step, below
                    break
            losses, norms = (np.hstack(values) for values in zip(*jax.device_get(metrics), strict=True))
            next_host_state = jax.tree.map(np.array, jax.device_get(state))  # a copy: the next step donates `state`
            if cause := _describe_divergence(losses, norms, step, next_host_state):
                _save_state(directory, task, host_state, None)
                raise SerwedError(
                    f"Training stopped: {cause}. The last finite state, step {step}, is saved in {directory}.\n"
                    f"Lower lr (now {config.lr:g}) in a new run; `start_from` starts it from these weights."
                )
            step, host_state = step + len(losses), next_host_state

            scores = _validate_state(task, host_state) if step == next_validation_step else {}
            loss = float(losses.mean())
            update_progress(0, note=f"loss {loss:.4f}")
            if log:
                log.add_entry(
                    step,
                    loss=loss,
                    gradient_norm=float(norms.mean()),
                    lr=float(compute_learning_rate(step - 1, schedule.total_steps)),
                    **scores,
                    epoch=round(step / schedule.steps_per_epoch, 3),
                    seconds=round(time.monotonic() - start_time, 2),
                )
            if step in checkpoint_steps:
                _save_preview(directory, task, host_state)
                _save_state(directory, task, host_state, scores.get("validation_loss"))
                summary = f", {task.validation.format_scores(scores)}" if task.validation and scores else ""
                logger.info(f"Step {step} of {schedule.total_steps}: training loss {loss:.4f}{summary}")
                total_steps = budget and extrapolate_step_count(budget.deadline, schedule, step, start_time)
                if budget and total_steps and total_steps < schedule.total_steps:
                    budget.record_total_steps(total_steps)
                    trainer = trainer.replace_total_steps(total_steps)
                    schedule = trainer.task.schedule
                    checkpoint_steps = set(schedule.list_checkpoint_steps())
                    validation_steps = schedule.list_validation_steps()
                    update_progress(0, total=total_steps)
            if (signal_number := reduce_max_across_hosts(max(signals, default=0))) and step < schedule.total_steps:
                _save_state(directory, task, host_state, None)
                raise Interrupted(f"Stopped and saved at step {step}. Run it again to resume.", signal_number)


def _describe_divergence(losses: np.ndarray, norms: np.ndarray, first_step: int, state: TrainState) -> str | None:
    for name, values in (("loss", losses), ("gradient", norms)):
        if not np.isfinite(values).all():
            index = int(np.argmin(np.isfinite(values)))
            return f"the {name} was not finite ({values[index]}) at step {first_step + index + 1}"
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state.raw)):
        return f"the weights were not finite at step {int(state.step)}"
    return None


def _validate_state(task: Task, state: TrainState) -> dict[str, Any]:
    if task.validation is None:
        return {}
    scores = task.validation.compute_scores(getattr(state, task.objective.config.validate_on))
    return scores if math.isfinite(scores["validation_loss"]) else {}


def _save_preview(directory: Path, task: Task, state: TrainState) -> None:
    if task.draw_preview and is_primary_host():
        picture = task.draw_preview(state.ema, int(state.step))
        with write_atomically(directory / "samples" / f"step-{int(state.step):07d}.png") as temporary_path:
            picture.save(temporary_path)


def _save_state(directory: Path, task: Task, state: TrainState, validation_loss: float | None) -> None:
    if not reduce_max_across_hosts(any(checkpoint.step == state.step for checkpoint in list_checkpoints(directory))):
        save_checkpoint(directory, int(state.step), convert_to_checkpoint(state), validation_loss, is_primary_host())
        run_on_primary_host(lambda: prune_checkpoints(directory, task.objective.config.keep))


@contextmanager
def _catch_signals() -> Iterator[list[int]]:
    """Collect SIGINT and SIGTERM in the yielded list, so that the loop can save before it stops."""
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.signal(number, lambda number, _: received.append(number)) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
