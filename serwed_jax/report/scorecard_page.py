"""Writes the report of `evaluate`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from serwed_jax.data.figures import plot_groups
from serwed_jax.data.grid import MAX_GROUPS, FrameGroup, format_caption, subsample_indices
from serwed_jax.data.metadata import Metadata
from serwed_jax.report import plots
from serwed_jax.report.formatting import format_number
from serwed_jax.report.pages import make_report_patterns, render_report
from serwed_jax.report.scorecard_tables import build_scorecard_tables

SCORECARD_FILE_PATTERNS = make_report_patterns(
    ("frames", "spectra", "profiles", "clips", "wind_predictions", "closest_pairs", "learning_curves"),
    (
        *("scores", "rare_end", "class_scores", "structure", "residuals"),
        *("clip_correlation", "clip_eye_contrast", "copying", "closest_pairs"),
    ),
)


@dataclass(frozen=True)
class Gallery:
    """The frames that the page shows."""

    metadata: Metadata
    channel: int
    classes: list[dict[str, Any]]  # `name`, and the images `real` and `samples`
    pairs: list[dict[str, Any]]  # a `sample`, its nearest `training` frame, that frame's `name` and the `ratio`
    clips: Sequence[dict[str, Any]] = ()  # as `classes`, with whole clips


def write_scorecard_report(
    directory: Path, metrics: dict[str, Any], gallery: Gallery, log: list[dict[str, Any]], colormap: str = "grey"
) -> None:
    """Write the files of `SCORECARD_FILE_PATTERNS` into the existing `directory`."""
    figures = {
        "spectra": metrics["spectra"] and plots.plot_spectra(metrics["spectra"], gallery.channel),
        "profiles": plots.plot_profiles(metrics["structure"], metrics["profile_edges"], metrics["profile_unit"]),
        "wind_predictions": metrics["wind_readings"] and plots.plot_wind_predictions(metrics["wind_readings"]),
        "learning_curves": log and plots.plot_learning_curves(log),
    }
    files = render_report(
        "scorecard.html",
        _plot_gallery(gallery, colormap)
        | {name: plots.mark_origin(figure, metrics["simulated"]) for name, figure in figures.items() if figure},
        build_scorecard_tables(metrics, gallery.pairs),
        metrics=metrics,
        channel=gallery.metadata.channels[gallery.channel],
    )
    for name, content in files.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_bytes(content)


def _plot_gallery(gallery: Gallery, colormap: str) -> dict[str, Figure]:
    def create_group(name: str, frames: Any, is_generated: bool, labels: Sequence[str] = ()) -> FrameGroup:
        caption = format_caption(name, is_generated, gallery.metadata)
        return FrameGroup(f"{name}, real" if caption == name else caption, np.asarray(frames), is_generated, labels)

    classes = [gallery.classes[index] for index in subsample_indices(len(gallery.classes), MAX_GROUPS)]
    groups_by_figure = {
        figure_name: [
            create_group(entry["name"], entry[name], name == "samples")
            for entry in entries
            for name in ("real", "samples")
        ]
        for figure_name, entries in (("frames", classes), ("clips", gallery.clips))
    }
    if pairs := gallery.pairs:
        ratios = [f"ratio {format_number(pair['ratio'])}" for pair in pairs]
        groups_by_figure["closest_pairs"] = [
            create_group("samples", [pair["sample"] for pair in pairs], True),
            create_group("nearest training frames", [pair["training"] for pair in pairs], False, ratios),
        ]
    return {
        name: plot_groups(groups, gallery.metadata, colormap, [gallery.channel])
        for name, groups in groups_by_figure.items()
        if groups
    }
