"""Resolves `network=auto` from the training frames, and fits the principal components that a network needs."""

import numpy as np

from serwed_jax.data.conditions import Condition, encode_conditions
from serwed_jax.data.dataset import Dataset, drop_incomplete_rows
from serwed_jax.data.rotation import list_rotations
from serwed_jax.data.scaling import Scaler
from serwed_jax.diffusion.components import Components, fit_components
from serwed_jax.errors import SerwedError, warn_user
from serwed_jax.metrics.strata import subsample_rows
from serwed_jax.networks.spec import get_network_spec
from serwed_jax.runs.real_frames import is_run_data
from serwed_jax.runs.record import Run
from serwed_jax.settings.config import Config, load_config

_MAX_FRAMES = 2048
_MAX_VALUES = 1 << 24
_MIN_FRAMES = 4
_MAX_RESIDUAL_RMS = 1e-3  # in units of the scaled image


def choose_network(
    config: Config, dataset: Dataset, rows: np.ndarray, scaler: Scaler, conditions: list[Condition]
) -> tuple[Config, Components | None]:
    """Return `config` with its network named, and the components of `rows` if that network uses them.

    "auto" is `components` for vector fields that those reconstruct, unless a size of the compact network is set.
    """
    is_requested = get_network_spec(config).uses_components
    has_auto_sizes = all(value == "auto" for name, value in config if name in ("widths", "blocks", "patch"))
    if not (is_requested or (config.network == "auto" and has_auto_sizes and dataset.metadata.vector_pairs)):
        return config, None
    frames = _select_complete_frames(dataset, rows)
    if len(frames) < _MIN_FRAMES:
        if is_requested:
            raise SerwedError(
                f"network=components needs {_MIN_FRAMES} training frames without missing pixels, got {len(frames)}."
            )
        return config, None
    # Any few frames span themselves, so the residual is measured on frames that the fit did not use.
    fitting_count = 3 * len(frames) // 4
    components = _fit_rotated_frames(config, frames.select(slice(fitting_count)), scaler, conditions)
    residual_rms = components.compute_residual_rms(scaler.scale_images(frames.images[fitting_count:]))
    if residual_rms > _MAX_RESIDUAL_RMS:
        if not is_requested:
            return config, None
        warn_user(
            "Samples of network=components will lack detail: the principal components leave a residual of "
            f"{residual_rms:.1%} of the data's standard deviation. network=compact has no such limit."
        )
    return load_config(config, {"network": "components"}), components


def check_inherited_components(parent: Run, dataset: Dataset, rows: np.ndarray) -> None:
    """Raise if the components of `parent` cannot represent these `rows` of new data."""
    if parent.components and not is_run_data(dataset, parent) and len(frames := _select_complete_frames(dataset, rows)):
        residual_rms = parent.components.compute_residual_rms(parent.scaler.scale_images(frames.images))
        if residual_rms > _MAX_RESIDUAL_RMS:
            raise SerwedError(
                f"The principal components of {parent.path} leave a residual of {residual_rms:.1%} of the standard "
                "deviation on this data. Train without `start_from`, or start from a run with network=compact."
            )


def _select_complete_frames(dataset: Dataset, rows: np.ndarray) -> Dataset:
    frame_count = min(_MAX_FRAMES, max(_MIN_FRAMES, _MAX_VALUES // dataset.images[0].size))
    return drop_incomplete_rows(dataset.select(subsample_rows(rows, frame_count)))


def _fit_rotated_frames(config: Config, frames: Dataset, scaler: Scaler, conditions: list[Condition]) -> Components:
    rotations = (
        [frames.images] if config.rotation == "none" else list_rotations(frames.images, frames.metadata.vector_pairs)
    )
    columns = [condition.column for condition in conditions for _ in range(condition.width)]
    return fit_components(
        scaler.scale_images(np.concatenate(rotations)),
        np.tile(encode_conditions(conditions, frames.table), (len(rotations), 1)),
        columns.index("wind") if "wind" in columns else None,
    )
