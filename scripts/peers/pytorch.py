"""Train and sample a peer in PyTorch, on a GPU if one is available."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from diffusers import DPMSolverMultistepScheduler
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from peers.networks import make_network
from peers.task import Recipe, Task, TrainingResult, measure_call

_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_PIXELS_PER_BATCH = 1 << (20 if _DEVICE == "cuda" else 15)
_WARMUP_STEPS = 30
_EMA_DECAY = 0.99
_CHECKPOINT_STEPS = {round(1000 * 1.25**exponent) for exponent in range(50)}
_CHECKPOINT_DRAW_STRIDE = 8  # checkpoints are ranked on a subset of the validation draws
_MIN_COMPILED_SECONDS = 600  # in a shorter training, `torch.compile` takes more time than it saves
_HAS_BFLOAT16 = _DEVICE == "cuda" or torch.ops.mkldnn._is_mkldnn_bf16_supported()  # emulation is far slower


class Peer:
    def __init__(self, task: Task, recipe: Recipe) -> None:
        torch.manual_seed(0)
        self.task, self.recipe = task, recipe
        self.memory_format = torch.channels_last if recipe.channels_last else torch.contiguous_format
        images, conditions = task.training
        network = make_network(recipe, images.shape[1], images.shape[3], conditions.shape[1], len(task.noise_levels))
        self.network = network.to(_DEVICE, memory_format=self.memory_format)
        self.forward = torch.compile(self.network, dynamic=False) if recipe.compiled else self.network
        self.images, self.conditions = _make_image_tensor(images), _make_tensor(conditions)
        self.noise_levels = _make_tensor(task.noise_levels)[:, None, None, None]
        self.inference_batch_size = max(1, _PIXELS_PER_BATCH // self.images[0, 0].numel())
        self.learning_rate = torch.zeros((), device=_DEVICE)  # a tensor, so that a CUDA graph reads its new values
        self.optimiser = torch.optim.Adam(
            self.network.parameters(), self.learning_rate, (0.9, 0.99), fused=True, capturable=_DEVICE == "cuda"
        )
        self.ema_network = copy.deepcopy(self.network).requires_grad_(False)

    def predict_target(self, images: Tensor, timesteps: Tensor, conditions: Tensor) -> Tensor:
        with torch.autocast(_DEVICE, torch.bfloat16, self.recipe.bfloat16 and _HAS_BFLOAT16, cache_enabled=False):
            return self.forward(images.contiguous(memory_format=self.memory_format), timesteps, conditions).float()

    def compute_errors(
        self, images: Tensor, noise: Tensor, timesteps: Tensor, conditions: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the error in the network's prediction target, and the implied error in the noise."""
        noise_levels = self.noise_levels[timesteps]
        signal_scale = (1 + noise_levels**2).rsqrt()
        predicted = self.predict_target(signal_scale * (images + noise_levels * noise), timesteps, conditions)
        if self.recipe.prediction == "epsilon":
            return predicted - noise, predicted - noise
        error = predicted - signal_scale * (noise - noise_levels * images)
        return error, signal_scale * error

    def run_training_step(self, learning_rate: float) -> None:
        take_step = self._step_function  # a CUDA graph is captured at a learning rate of 0
        self.learning_rate.fill_(learning_rate)
        take_step()

    @cached_property
    def _step_function(self) -> Callable[[], None]:
        """On a GPU, the whole step is one CUDA graph."""
        if _DEVICE != "cuda":
            return self._update_weights
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):  # compilation and lazy allocations must precede the capture
            for _ in range(3):
                self._update_weights()
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            self._update_weights()
        return graph.replay

    def _update_weights(self) -> None:
        batch_size = self.recipe.batch_size
        rows, timesteps = (
            torch.randint(len(values), (batch_size,), device=_DEVICE) for values in (self.images, self.noise_levels)
        )
        images = torch.cat([chunk.rot90(rotation, (2, 3)) for rotation, chunk in enumerate(self.images[rows].chunk(4))])
        self.optimiser.zero_grad()
        error = self.compute_errors(images, torch.randn_like(images), timesteps, self.conditions[rows])[0]
        error.square().mean().backward()
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1.0, foreach=True)
        self.optimiser.step()
        get_ema_multi_avg_fn(_EMA_DECAY)(list(self.ema_network.parameters()), list(self.network.parameters()), None)

    @torch.no_grad()
    def compute_validation_loss(self, draw_stride: int = 1) -> float:
        task = self.task
        inputs = (
            _make_image_tensor(task.validation.images),
            _make_image_tensor(task.validation_noise),
            _make_tensor(task.validation_timesteps - 1),
            _make_tensor(task.validation.conditions),
        )
        batches = zip(*(tensor[::draw_stride].split(self.inference_batch_size) for tensor in inputs), strict=True)
        return torch.cat([self.compute_errors(*batch)[1].square().mean((1, 2, 3)) for batch in batches]).mean().item()

    @torch.no_grad()
    def sample_images(self, conditions: np.ndarray, steps: int) -> np.ndarray:
        """Return scaled (N, H, W, C) samples of DPM-Solver++."""
        alpha_bars = np.append(1, 1 / (1 + self.task.noise_levels.astype(float) ** 2))
        scheduler = DPMSolverMultistepScheduler(
            num_train_timesteps=len(self.noise_levels),
            trained_betas=1 - alpha_bars[1:] / alpha_bars[:-1],
            prediction_type=self.recipe.prediction,
            use_exponential_sigmas=True,
        )
        torch.manual_seed(0)
        blocks = []
        for block in _make_tensor(conditions).split(self.inference_batch_size):
            scheduler.set_timesteps(steps)
            images = torch.randn(len(block), *self.images.shape[1:], device=_DEVICE)
            for timestep in scheduler.timesteps:
                predicted = self.predict_target(images, timestep.to(_DEVICE).expand(len(block)), block)
                images = scheduler.step(predicted, timestep, images).prev_sample
            blocks.append(images)
        return torch.cat(blocks).permute(0, 2, 3, 1).cpu().numpy()


def train_peer(task: Task, recipe: Recipe, seconds: float, weights_path: Path) -> TrainingResult:
    """Train for `seconds`, including compilation, and save the checkpoint with the lowest validation loss.

    The cosine schedule is a function of elapsed time, so that it ends exactly at the time limit. The result has the
    saved checkpoint's time, so a peer that overfits is not charged for the remainder. Validation is not timed.
    """
    start_time = time.perf_counter()
    peer = Peer(task, replace(recipe, compiled=seconds >= _MIN_COMPILED_SECONDS))
    peer.run_training_step(0)
    compile_seconds = elapsed_seconds = time.perf_counter() - start_time
    step, checkpoints = 0, []
    while not step or elapsed_seconds < seconds:
        step += 1
        progress = (elapsed_seconds - compile_seconds) / max(seconds - compile_seconds, 1e-9)
        peer.run_training_step(
            recipe.lr * min(1, step / _WARMUP_STEPS) * (0.505 + 0.495 * math.cos(math.pi * progress))
        )
        elapsed_seconds = time.perf_counter() - start_time
        if step in _CHECKPOINT_STEPS:
            checkpoints.append((elapsed_seconds, step, copy.deepcopy(peer.ema_network).cpu()))
    checkpoints += [(elapsed_seconds, step, network) for network in (peer.ema_network, peer.network)]
    evaluator = Peer(task, recipe)

    def compute_loss(network: torch.nn.Module, draw_stride: int) -> float:
        evaluator.network.load_state_dict(network.state_dict())
        return float(np.nan_to_num(evaluator.compute_validation_loss(draw_stride), nan=math.inf))

    elapsed_seconds, step, network = min(checkpoints, key=lambda entry: compute_loss(entry[2], _CHECKPOINT_DRAW_STRIDE))
    torch.save(network.state_dict(), weights_path)
    return TrainingResult(elapsed_seconds, step, compute_loss(network, 1))


def sample_peer(
    task: Task, recipe: Recipe, weights_path: Path, conditions: np.ndarray, step_counts: list[int]
) -> list[tuple[np.ndarray, float]]:
    """Return (scaled samples, seconds) for each of `step_counts`. The first timing includes compilation."""
    peer = Peer(task, recipe)
    peer.network.load_state_dict(torch.load(weights_path))
    return [measure_call(partial(peer.sample_images, conditions, steps)) for steps in step_counts]


def measure_step_seconds(task: Task, recipe: Recipe, seconds: float, rounds: int) -> list[float]:
    """Return the seconds per training step after compilation, for each of `rounds` rounds."""
    peer = Peer(task, recipe)

    def time_steps(step_count: int) -> float:
        start_time = time.perf_counter()
        for _ in range(step_count):
            peer.run_training_step(recipe.lr)
        next(peer.network.parameters()).sum().item()  # waits for the device
        return (time.perf_counter() - start_time) / step_count

    time_steps(2)
    step_count = max(2, int(seconds / time_steps(2)))
    return [time_steps(step_count) for _ in range(rounds)]


def _make_tensor(array: np.ndarray) -> Tensor:
    return torch.tensor(array, device=_DEVICE)


def _make_image_tensor(array: np.ndarray) -> Tensor:
    return _make_tensor(array).permute(0, 3, 1, 2)
