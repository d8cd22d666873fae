"""The estimator interface that a study uses, and the built-in estimator."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from serwed_jax.data.metadata import Metadata
from serwed_jax.data.rotation import VectorPairs, list_rotations
from serwed_jax.estimator.augmentation import perturb_standardised_image
from serwed_jax.estimator.network import WindRegressor
from serwed_jax.estimator.optimisation import compute_learning_rate, make_loop_config
from serwed_jax.loop.devices import get_shared_step
from serwed_jax.loop.schedule import Schedule
from serwed_jax.loop.state import HostBatch
from serwed_jax.loop.task import Task, count_steps_per_chunk
from serwed_jax.loop.trainer import Trainer
from serwed_jax.runtime.compiling import compile_jit, iterate_padded_batches
from serwed_jax.settings.config import LoopConfig

_PREDICTION_BATCH_SIZE = 256
_NETWORK = WindRegressor()
_LEARNING_RATE = 4e-3


class Estimator(Protocol):
    """As in scikit-learn, with images of shape (N, H, W, C), in the data's units, for X.

    The targets are winds in knots or, in a study of classes, 1 for the rare class and 0 for the rest.
    """

    def fit(self, images: np.ndarray, targets: np.ndarray) -> Any: ...

    def predict(self, images: np.ndarray) -> np.ndarray: ...


class Augmentation(NamedTuple):
    """Requests classic augmentation of every batch."""

    metadata: Metadata
    distortions: np.ndarray  # for each frame, the factor of the largest zoom and change of brightness


class _Dropout(NamedTuple):
    rate: Any
    key_data: Any  # one key for each step


@dataclass(frozen=True)
class RegressionObjective:
    """The weighted squared error of `WindRegressor`. Equal objectives share one compiled step."""

    config: LoopConfig
    frame_shape: tuple[int, ...]
    augmented_metadata: Metadata | None = None  # if given, each example is augmented anew

    def initialise_weights(self, key: Array) -> PyTree:
        return _NETWORK.init(key, jnp.zeros((1, *self.frame_shape)))

    def compute_loss(self, weights: PyTree, step: Array, arrays: _Dropout, batch: HostBatch) -> Array:
        images, targets, sample_weights, distortions = batch.arrays
        dropout_key = jax.random.wrap_key_data(arrays.key_data[step])
        if self.augmented_metadata:
            keys = jax.vmap(jax.random.fold_in, (None, 0))(dropout_key, batch.indices)
            images = jax.vmap(partial(perturb_standardised_image, metadata=self.augmented_metadata))(
                images, keys, distortions
            )
        predictions: Any = _NETWORK.apply(weights, images, arrays.rate, rngs={"dropout": dropout_key})
        return jnp.sum(sample_weights * (predictions - targets) ** 2) / self.config.batch_size

    def compute_learning_rate(self, step: Array, total_steps: Array) -> Array:
        return compute_learning_rate(self.config.lr, step / total_steps)

    def choose_microbatch_count(self, example_count: int) -> int:
        return 1


@dataclass(repr=False)
class FlaxEstimator:
    """A study's built-in estimator. It takes `steps` steps whatever the number of frames.

    It trains on random rotations by multiples of 90 degrees, and averages its prediction over all four.
    """

    steps: int
    vector_pairs: VectorPairs = ()
    random_state: int = 0
    weight_decay: float = 0.05
    dropout: float = 0.0

    def __repr__(self) -> str:
        """A study's plan.json stores this text, and a resume compares it, so the name in it is fixed."""
        return f"FlaxDetector({', '.join(f'{field.name}={getattr(self, field.name)!r}' for field in fields(self))})"

    def fit(
        self,
        images: np.ndarray,
        targets: np.ndarray,
        sample_weight: np.ndarray | None = None,
        augmentation: Augmentation | None = None,
    ) -> Self:
        self._weights = self.build_trainer(images, targets, sample_weight, augmentation).train_in_memory().raw
        return self

    def predict(self, images: np.ndarray) -> np.ndarray:
        predictions = []
        for rows in iterate_padded_batches(len(images), _PREDICTION_BATCH_SIZE):
            rotations = map(self._scale_images, self._list_rotations(images[rows]))
            predictions.append(np.mean([_apply_network(self._weights, rotated) for rotated in rotations], axis=0))
        return self._target_mean + self._target_deviation * np.concatenate(predictions)[: len(images)]

    def build_trainer(
        self,
        images: np.ndarray,
        targets: np.ndarray,
        sample_weight: np.ndarray | None = None,
        augmentation: Augmentation | None = None,
    ) -> Trainer:
        """Fit the scaling of images and targets, and return a trainer of the network on one device."""
        subsample = np.concatenate(self._list_rotations(images[:: max(1, len(images) // 1000)]))
        self._image_mean = np.nanmean(subsample, axis=(0, 1, 2))
        self._image_deviation = np.nanstd(subsample, axis=(0, 1, 2)) + 1e-12
        self._target_mean, self._target_deviation = float(np.mean(targets)), float(np.std(targets)) or 1.0
        scaled_targets = (targets - self._target_mean) / self._target_deviation
        weights = np.ones(len(targets)) if sample_weight is None else sample_weight / np.mean(sample_weight)
        metadata, distortions = augmentation or (None, np.zeros(len(targets)))
        columns = np.array([scaled_targets, weights, distortions], np.float32)
        config = make_loop_config(_LEARNING_RATE, self.weight_decay, checkpoints=1)

        def draw_batch(rng: np.random.Generator) -> tuple[np.ndarray, ...]:
            rows = rng.integers(len(images), size=config.batch_size)
            rotations = self._list_rotations(images[rows])
            batch = np.concatenate([rotated[index :: len(rotations)] for index, rotated in enumerate(rotations)])
            rows = np.concatenate([rows[index :: len(rotations)] for index in range(len(rotations))])
            return self._scale_images(batch), *columns[:, rows]

        def iterate_chunks(first_step: int, _: np.ndarray) -> Iterator[list[Any]]:
            batches = map(draw_batch, itertools.repeat(np.random.default_rng(self.random_state)))
            chunk_length = count_steps_per_chunk(config.batch_size * images[0].nbytes)
            return map(list, itertools.batched(itertools.islice(batches, first_step, None), chunk_length, strict=True))

        objective = RegressionObjective(config, images.shape[1:], metadata)
        schedule = Schedule(config, self.steps, -(-len(images) // config.batch_size))
        dropout = _Dropout(np.float32(self.dropout), _split_dropout_keys(self.random_state, self.steps))
        task = Task(objective, schedule, self.random_state, dropout, iterate_chunks)
        devices = tuple(jax.local_devices()[:1])  # the network is too small to gain from more
        return Trainer.load_task(task, get_shared_step(objective, devices))

    def _list_rotations(self, images: np.ndarray) -> list[np.ndarray]:
        return list_rotations(images, self.vector_pairs) if images.shape[1] == images.shape[2] else [images]

    def _scale_images(self, images: np.ndarray) -> np.ndarray:
        return np.nan_to_num((images - self._image_mean) / self._image_deviation, copy=False)


@partial(compile_jit, static_argnums=1)
def _split_dropout_keys(seed: int, step_count: int) -> Array:
    def split_key(key: Array, _: None) -> tuple[Array, Array]:
        next_key, dropout_key = jax.random.split(key)
        return next_key, dropout_key

    _, keys = jax.lax.scan(split_key, jax.random.split(jax.random.key(seed))[1], length=step_count)
    return jax.random.key_data(keys)


_apply_network = compile_jit(_NETWORK.apply)
