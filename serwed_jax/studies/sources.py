"""The interface of a sample source, and the checks that no test storm leaks into it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd

from serwed_jax.data.compatibility import require_compatible
from serwed_jax.data.dataset import Dataset
from serwed_jax.data.provenance import FrameSet
from serwed_jax.errors import SerwedError, format_list
from serwed_jax.runs.real_frames import is_run_data
from serwed_jax.sampling.generator import Generator
from serwed_jax.splits.storms import StormIndex, describe_dataset


class TableSampler(Protocol):
    def sample_like(self, table: pd.DataFrame, *, seed: int) -> Any:
        """Return a `Dataset`, or images (N, H, W, C), with one frame for the wind or class of each row of `table`."""


# Fits a sampler on a fold's training frames. It may save files in the given directory to resume from.
SampleSource = Callable[[Dataset, Path], TableSampler]


def require_no_leakage(seen_frames: FrameSet, test_index: StormIndex, subject: str) -> None:
    """Raise if `seen_frames` match a test storm by id or by content. `subject` names their user in the message."""
    if (is_leaked := test_index.match_frames(seen_frames)).any():
        leaked_storms = sorted(set(test_index.storms[is_leaked].fillna("without an id")))
        raise SerwedError(
            f"Data leakage: {subject} has seen the test storms {format_list(leaked_storms)}, "
            "which invalidates its scores. Fit it on the fold's training frames only."
        )


def guard_sampler(
    sampler: TableSampler, source_name: str, training: Dataset, test_index: StormIndex
) -> Callable[[pd.DataFrame, int], np.ndarray]:
    """Wrap `sampler` as `(table, seed) -> images`, with checks of shape, finiteness, metadata and leakage."""
    if isinstance(sampler, Generator):  # its provenance also covers the storms that fitted its scaler and spectrum
        provenance = sampler.provenance
        require_no_leakage(provenance.trained | provenance.steered, test_index, f"the generator {sampler.run.path}")
        if provenance.gaps and not is_run_data(training, sampler.run):
            raise SerwedError(
                f"Cannot rule out data leakage: {sampler.run.path} has incomplete provenance and was not trained on "
                "this fold's training frames. Train it on those frames only."
            )

    def draw_images(table: pd.DataFrame, seed: int) -> np.ndarray:
        # The study applies the same near-copy filter to every source, so the generator's own is disabled.
        options = {"keep_copies": True} if isinstance(sampler, Generator) else {}
        samples = sampler.sample_like(table.reset_index(drop=True), seed=seed, **options)
        images = np.asarray(getattr(samples, "images", samples), np.float32)
        expected_shape = (len(table), *training.images.shape[1:])
        if images.shape != expected_shape or not np.isfinite(images).all():
            raise SerwedError(
                f"The source '{source_name}' must return finite images of shape {expected_shape}, "
                f"got shape {images.shape}."
            )
        if isinstance(samples, Dataset):
            require_compatible(
                samples,
                training.metadata,
                expected_shape[1:],
                None,
                f"The source '{source_name}' does not match the data",
            )
        dataset = samples if isinstance(samples, Dataset) else Dataset(images, metadata=training.metadata)
        seen_frames = describe_dataset(dataset) | dataset.provenance.trained | dataset.provenance.steered
        require_no_leakage(seen_frames, test_index, f"the source '{source_name}'")
        return images

    return draw_images
