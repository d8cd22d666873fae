"""Selects the frames that the report shows."""

from typing import Any

import numpy as np

from serwed_jax.data.dataset import Dataset
from serwed_jax.evaluation.sets import EvaluationSets, find_class_rows, find_strong_rows
from serwed_jax.metrics.copying import CopyDetector
from serwed_jax.metrics.frames import MeasuredFrames
from serwed_jax.metrics.nearest import NearestFrames
from serwed_jax.report.formatting import format_rare_end

_EXAMPLE_COUNT = 8


def select_class_examples(
    sets: EvaluationSets, classes: list[dict[str, Any]], rng: np.random.Generator
) -> list[dict[str, Any]]:
    """Return real and generated frames of each class and of the rare end, drawn at random, not cherry-picked."""

    def draw_examples(frames: MeasuredFrames, label: object) -> np.ndarray:
        rows = np.arange(len(frames)) if label is None else find_class_rows(frames.table, label)
        return frames.images[rng.permutation(rows)[:_EXAMPLE_COUNT]]

    examples = [
        {
            "name": entry["name"],
            "real": draw_examples(sets.baselines["real"], entry["label"]),
            "samples": draw_examples(sets.samples, entry["label"]),
        }
        for entry in classes
    ]
    if (rare := sets.rare_end) and len(find_strong_rows(sets.samples.table, rare.strong)):
        rare_examples = {
            name: frames.images[rng.permutation(find_strong_rows(frames.table, rare.strong))[:_EXAMPLE_COUNT]]
            for name, frames in {"real": sets.baselines["real"], "samples": sets.samples}.items()
        }
        examples.append({"name": format_rare_end(rare.strong)} | rare_examples)
    return examples


def select_closest_pairs(
    dataset: Dataset, samples: Dataset, nearest: NearestFrames, copy_detector: CopyDetector
) -> list[dict[str, Any]]:
    names = dataset.table.get("id", dataset.table.get("storm"))
    return [
        {
            "sample": copy_detector.index.apply_pose(samples.images[row], nearest.pose[row]),
            "training": dataset.images[nearest.row[row]],
            "name": f"row {nearest.row[row]}" if names is None else names.iat[nearest.row[row]],
            "ratio": float(nearest.ratio[row]),
        }
        for row in np.argsort(nearest.ratio)[:_EXAMPLE_COUNT]
    ]
