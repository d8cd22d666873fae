"""The differentiable constraint interface that training, sampling and evaluation use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import joblib
import numpy as np

from serwed_jax.data.conditions import Condition, decode_conditions
from serwed_jax.data.dataset import Dataset, drop_incomplete_rows
from serwed_jax.data.scaling import Scaler
from serwed_jax.errors import SerwedError, suggest_name
from serwed_jax.physics.laws import LAWS, BuiltInLaw, ConditionValues

_DEFAULT_LAW_NAMES = ("mass_continuity", "gradient_wind")  # selected by the measurements in docs/physics.md
_MAX_FIT_VALUES = 1 << 22  # `fit_laws` subsamples the rows to about this number of pixel values


@dataclass(frozen=True)
class Constraint:
    """A differentiable constraint on images, for use as sampling guidance or as a training penalty.

    Args:
        name: the name that reports and the run record show.
        residual: a function `residual(images, conditions)`, written in `jax.numpy`, that returns an array of shape
            (N, ...) which is 0 where the constraint holds. `images` has shape (N, height, width, channel), or
            (N, time, height, width, channel) for clips, and is in the data's units. `conditions` maps each numeric
            condition to values of shape (N,), which are NaN where that condition is masked. An image whose residual
            is NaN is neither guided nor penalised.
        tolerance: the largest root mean square residual, in the residual's units, at which an image is neither guided
            nor penalised.

    Returns:
        An immutable constraint, to pass in `constraints` when sampling or in `penalties` when training.

    Example:
        >>> def compute_brightness_residual(images, conditions):
        ...     return (images.mean(axis=(1, 2, 3)) - 150) / 10
        >>> constraint = serwed_jax.Constraint("brightness", compute_brightness_residual, tolerance=0.1)
        >>> constraint.residual(np.full((2, 16, 16, 1), 170.0), {}).tolist()
        [2.0, 2.0]
        >>> samples = serwed_jax.load("run").sample(2, wind=60, constraints=[constraint], keep_copies=True)
        >>> samples.images.shape
        (2, 16, 16, 1)
    """

    name: str
    residual: Callable[[Any, ConditionValues], Any]
    tolerance: float = 0.0


ConstraintRequest = str | Constraint | Sequence[str | Constraint]


def compute_residual_rms(constraint: Constraint | BuiltInLaw, images: Any, conditions: ConditionValues) -> Any:
    """Return the root mean square of each image's residual, with shape (N,)."""
    residual = constraint.residual(images, conditions)
    if np.shape(residual)[:1] != (len(images),):
        raise SerwedError(
            f"The residual of the constraint '{constraint.name}' must have one row per image: "
            f"expected shape ({len(images)}, ...), got {np.shape(residual)}."
        )
    return ((residual.reshape(len(images), -1) ** 2).mean(axis=1) + 1e-24) ** 0.5


def compute_dataset_residuals(dataset: Dataset, constraint: Constraint | BuiltInLaw) -> np.ndarray:
    """Return each image's residual RMS, conditioned only on 'wind', because samples may lack the other columns."""
    columns = {name: values.to_numpy(np.float32) for name, values in dataset.table.filter(["wind"]).items()}
    return np.concatenate(
        [
            compute_residual_rms(constraint, block, {name: values[rows] for name, values in columns.items()})
            for rows, block in dataset.stream().iterate_indexed_blocks()
        ]
    )


def fit_laws(dataset: Dataset, rows: np.ndarray) -> list[BuiltInLaw]:
    """Fit the built-in laws that apply to `dataset`. Each law's tolerance is its mean residual RMS on `rows`."""
    subset = dataset.select(rows[:: max(1, len(rows) * dataset.images[0].size // _MAX_FIT_VALUES)])
    subset = drop_incomplete_rows(subset)
    laws = [law for law_class in LAWS.values() if len(subset) and (law := law_class.fit_frames(subset))]
    return [law.model_copy(update={"tolerance": float(compute_dataset_residuals(subset, law).mean())}) for law in laws]


def resolve_constraints(request: ConstraintRequest, laws: Sequence[BuiltInLaw]) -> tuple[Constraint | BuiltInLaw, ...]:
    """Resolve the names and `Constraint`s in `request` against the fitted `laws`, and drop duplicates.

    "auto" expands to the laws in `_DEFAULT_LAW_NAMES` that were fitted, and "none" to no constraint.
    """
    fitted_laws = {str(law.name): law for law in laws}
    laws_by_name: dict[str, list[BuiltInLaw]] = {name: [law] for name, law in fitted_laws.items()}
    laws_by_name |= {"none": [], "auto": [fitted_laws[name] for name in _DEFAULT_LAW_NAMES if name in fitted_laws]}
    constraints: list[Constraint | BuiltInLaw] = []
    for item in request if isinstance(request, list | tuple) else [request]:
        if isinstance(item, Constraint):
            constraints.append(item)
        elif not isinstance(item, str):
            raise SerwedError(
                f"A constraint must be a name or a serwed_jax.Constraint(name, residual), got {type(item).__name__}."
            )
        elif item in laws_by_name:
            constraints += laws_by_name[item]
        elif item in LAWS:
            raise SerwedError(
                f"The constraint '{item}' requires {LAWS[item].requirements}, which the training data lacks."
            )
        else:
            raise SerwedError(f"Unknown constraint '{item}'. {suggest_name(item, [*LAWS, 'auto', 'none'])}")
    return tuple(dict.fromkeys(constraints))


@dataclass(frozen=True)
class Violation:
    """Each image's residual RMS in excess of the constraint's tolerance, as a function of the network's inputs."""

    constraint: Constraint | BuiltInLaw
    scaler: Scaler = field(compare=False)
    conditions: Sequence[Condition] = field(compare=False)
    _digest: str = field(init=False)  # of those two, which are unhashable, for the jit cache key

    def __post_init__(self) -> None:
        object.__setattr__(self, "_digest", joblib.hash((self.scaler, repr(self.conditions))))

    def __call__(self, scaled_images: Any, encoded_conditions: Any) -> Any:
        residual_rms = compute_residual_rms(
            self.constraint,
            self.scaler.unscale_images(scaled_images),
            decode_conditions(self.conditions, encoded_conditions),
        )
        return (residual_rms - self.constraint.tolerance).clip(0)
