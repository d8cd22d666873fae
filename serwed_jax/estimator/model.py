"""Load a fitted estimator, and estimate winds with it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import PyTree

from serwed_jax.data.compatibility import require_compatible
from serwed_jax.data.dataset import Dataset, Stream
from serwed_jax.data.times import add_relative_time, describe_unreadable_time
from serwed_jax.errors import SerwedError, warn_user
from serwed_jax.estimator.calibration import Calibration
from serwed_jax.estimator.ensemble import predict_members, select_predicting_members
from serwed_jax.estimator.history import History, get_frame_hours, summarise_history
from serwed_jax.estimator.record import EstimatorRecord
from serwed_jax.formats.datasets import open_stream
from serwed_jax.runs.checkpoints import resolve_checkpoint, restore_checkpoint
from serwed_jax.runtime.files import PathLike, expand_path
from serwed_jax.runtime.progress import show_progress
from serwed_jax.splits.storms import get_storm_ids

ESTIMATE_COLUMNS = (
    "id",
    "wind",
    "wind_low",
    "wind_high",
    "strong_probability",
    "out_of_distribution",
    "storm",
    "time",
    "hours",
    "history_hours",
)


@dataclass(frozen=True, eq=False)
class WindEstimator:
    """A fitted estimator, as returned by `load_estimator` and `fit_estimator`.

    Args:
        path: its directory.
        record: its recipe, the metadata of its training data, and its provenance.
        weights: the parameters of the networks that predict.
        calibration: the filters over earlier frames, and their error distributions.

    Example:
        >>> estimator = serwed_jax.load_estimator("estimator")
        >>> estimator.record.request.holdout
        ['sim000', 'sim001', 'sim002']
    """

    path: Path
    record: EstimatorRecord
    weights: PyTree
    calibration: Calibration

    def __repr__(self) -> str:
        path, frames, strong = str(self.path), self.record.frame_shape, self.record.request.strong
        return f"WindEstimator({path!r}, {frames=}, {strong=:g})"

    def predict_wind(self, data: PathLike | Dataset, *, history: bool = True) -> pd.DataFrame:
        """Estimate the wind of each frame. The data's own winds are never read.

        Args:
            data: a dataset or its path, prepared as the training data was. `estimate_wind` reads raw files.
            history: whether to use each storm's frames of the preceding 49 hours. They are found by the columns
                `storm`, and `time` or `relative_time`. The column `lat` is used in either case.

        Returns:
            A table with one row per frame, in their order. `wind` is in knots, and `wind_low` and `wind_high` bound
            its 90% interval. `strong_probability` is the probability that the wind reaches the fit's `strong`.
            `out_of_distribution` marks frames for which these are unreliable. `id`, `storm` and `time` are the
            data's, `hours` is the time within the storm, and `history_hours` the age of the oldest frame used.

        Example:
            >>> storms = serwed_jax.load_dataset("storms.npz")
            >>> estimates = serwed_jax.load_estimator("estimator").predict_wind(storms)
            >>> len(estimates), list(estimates)[:5]
            (192, ['id', 'wind', 'wind_low', 'wind_high', 'strong_probability'])
        """
        if not isinstance(data, Dataset | str | Path):
            raise SerwedError(
                f"`data` must be a Dataset or its path, got {type(data).__name__}. "
                "Wrap an array as serwed_jax.Dataset(images)."
            )
        stream = data.stream() if isinstance(data, Dataset) else open_stream(expand_path(data))
        return estimate_stream(self, stream, history)


def estimate_stream(estimator: WindEstimator, stream: Stream, history: bool) -> pd.DataFrame:
    """Return the table of `predict_wind`, with one block of frames in memory at a time."""
    table, record, hours = stream.table, estimator.record, get_frame_hours(stream.table)
    history = history and len(estimator.calibration.filters) > 1
    if history and "storm" in table and (cause := describe_unreadable_time(add_relative_time(table))):
        raise SerwedError(f"{cause} Or ignore earlier frames with `history=False`.")
    predictions, is_outlier = np.zeros(len(table)), np.zeros(len(table), bool)
    with show_progress("Estimating", len(table)) as advance:
        for rows, block in stream.iterate_indexed_blocks():
            if not rows.start:
                _require_compatible(estimator, Dataset(block, metadata=stream.metadata))
            predictions[rows] = predict_members(record, estimator.weights, block).mean(axis=0)
            is_outlier[rows] = record.novelty.detect_outliers(block, record.scales)
            advance(len(block))
    if history and np.isnan(hours).any():
        warn_user(
            f"{np.isnan(hours).sum()} frames have no storm id or no time, so they are estimated without earlier "
            "frames, which is less accurate."
        )
    return tabulate_estimates(
        estimator, table, summarise_history(predictions, table, history & ~is_outlier), is_outlier
    )


def tabulate_estimates(
    estimator: WindEstimator, table: pd.DataFrame, history: History, is_outlier: np.ndarray
) -> pd.DataFrame:
    estimates = estimator.calibration.estimate_winds(history).assign(
        id=table.get("id", table.index.astype("str")),
        out_of_distribution=is_outlier,
        storm=get_storm_ids(table),
        time=table.get("time", pd.Series(index=table.index, dtype="str")),
        hours=get_frame_hours(table),
        history_hours=history.hours,
    )
    return estimates[list(ESTIMATE_COLUMNS)]


def _require_compatible(estimator: WindEstimator, frames: Dataset) -> None:
    record, scaler = estimator.record, estimator.record.scales.create_scaler()
    message_prefix = f"The frames do not match those that {estimator.path} was fitted on"
    require_compatible(frames, record.metadata, record.frame_shape, scaler, message_prefix)


def load_estimator(estimator: PathLike) -> WindEstimator:
    """Restore an estimator, on any machine. It needs neither its training data nor its generator.

    Args:
        estimator: a directory that `fit_estimator` wrote.

    Returns:
        A `WindEstimator`.

    Example:
        >>> serwed_jax.load_estimator("estimator")
        WindEstimator('estimator', frames=(16, 16, 1), strong=96)
    """
    record = EstimatorRecord.read_directory(path := expand_path(estimator))
    if record.calibration is None:
        raise SerwedError(f"{path} is unfinished. Run `fit_estimator()` again to resume it.")
    weights = select_predicting_members(record, load_weights(path, record))
    return WindEstimator(path, record, weights, record.calibration)


def load_weights(path: Path, record: EstimatorRecord) -> PyTree:
    return restore_checkpoint(resolve_checkpoint(path, record.total_steps))["raw"]
