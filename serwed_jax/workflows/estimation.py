"""`estimate_wind`: apply a saved estimator to a user's files."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import gettempdir

import pandas as pd

from serwed_jax.data.dataset import Dataset
from serwed_jax.errors import SerwedError, format_list, group_by_reason, warn_user
from serwed_jax.estimator.model import ESTIMATE_COLUMNS, WindEstimator, estimate_stream, load_estimator
from serwed_jax.formats.csv_tables import encode_csv
from serwed_jax.ingest.pipeline import ConversionRequest, convert_sources, expand_sources
from serwed_jax.ingest.reference import Reference
from serwed_jax.ingest.source import ReaderOptions
from serwed_jax.report.estimator_page import plot_storm_pages
from serwed_jax.report.pages import encode_pdf
from serwed_jax.runtime.files import PathLike, expand_path, open_scratch_file
from serwed_jax.runtime.outputs import FileMatcher, Output, OutputKind, match_no_file

_DECIMALS = {"wind": 1, "wind_low": 1, "wind_high": 1, "strong_probability": 3, "hours": 3, "history_hours": 3}
_PLOT_CREATOR = "serwed_jax estimates"


def estimate_wind(
    estimator: PathLike | WindEstimator,
    sources: PathLike | Sequence[PathLike] | Dataset,
    out: PathLike | None = None,
    *,
    table: PathLike | None = None,
    track: PathLike | None = None,
    history: bool = True,
    plot: PathLike | None = None,
    pixel_km: float | None = None,
    bright_is_cold: bool | None = None,
    columns: Mapping[str, str] | None = None,
    variables: Sequence[str] = (),
    select: Mapping[str, object] | None = None,
    channel_axis: int | None = None,
    force: bool = False,
) -> pd.DataFrame:
    """Read frames as `prepare` does, give them the training data's view and size, and estimate their winds.

    Args:
        estimator: a directory that `fit_estimator` wrote, or a loaded `WindEstimator`.
        sources: files or directories of any kind that `prepare` reads, or a `Dataset`. They need no labels.
        out: a `.csv` file for the estimates, or None to write nothing.
        table: a table with each frame's `storm` and `time`, for its history, and its `lat`, so that southern storms
            are mirrored.
        history: whether to use each storm's earlier frames.
        plot: a `.pdf` file that gets a page for each storm.
        track, pixel_km, bright_is_cold, columns, variables, select, channel_axis: as in `prepare`.
        force: replace earlier estimates at `out` and `plot`.

    Returns:
        The table of `WindEstimator.predict_wind`, in the order in which `prepare` would write the frames. A warning
        lists the files that were skipped.

    Example:
        >>> estimates = serwed_jax.estimate_wind("estimator", "storms.npz", "estimates.csv")
        >>> len(estimates), bool((estimates["wind_low"] <= estimates["wind"]).all())
        (192, True)
    """
    model = estimator if isinstance(estimator, WindEstimator) else load_estimator(estimator)
    options = ReaderOptions.parse_arguments(table, columns, variables, select, channel_axis, track)
    reference = Reference(model.record.metadata, model.record.frame_shape)
    request = ConversionRequest(
        pixel_km=pixel_km, bright_is_cold=bright_is_cold, keep_duplicates=True, like=reference, expects_labels=False
    )
    paths = [] if isinstance(sources, Dataset) else expand_sources(sources)
    inputs = [model.path, *paths, *filter(None, [options.table, options.track])]
    table_output = _claim_output(out, "out", ".csv", OutputKind("estimates", _read_table_ownership), force, inputs)
    plot_output = _claim_output(
        plot, "plot", ".pdf", OutputKind("plot of estimates", _read_plot_ownership), force, inputs
    )
    if isinstance(sources, Dataset):
        if options != ReaderOptions() or (pixel_km, bright_is_cold) != (None, None):
            raise SerwedError("`table` and the other options for reading files do not apply to a Dataset. Omit them.")
        stream = sources.stream()
        estimates = estimate_stream(model, stream, history)
    else:
        with open_scratch_file(table_output.path if table_output else Path(gettempdir(), "frames")) as scratch_file:
            stream, _, frame_names = convert_sources(paths, options, request, scratch_file)
            stream = stream if "id" in stream.table else replace(stream, table=stream.table.assign(id=frame_names))
            estimates = estimate_stream(model, stream, history)
        _warn_of_conversion(options)
    if table_output:
        with table_output.publish_result() as temporary_path:
            temporary_path.write_bytes(encode_csv(estimates.round(_DECIMALS)))
    if plot_output:
        with plot_output.publish_result() as temporary_path:
            pages = plot_storm_pages(estimates, stream.metadata.simulated)
            temporary_path.write_bytes(encode_pdf(pages, Creator=_PLOT_CREATOR))
    return estimates


def _claim_output(
    path: PathLike | None, parameter: str, suffix: str, kind: OutputKind, force: bool, inputs: list[Path]
) -> Output | None:
    if path is not None and expand_path(path).suffix.lower() != suffix:
        raise SerwedError(f"`{parameter}` must end in {suffix}, got {path}.")
    return None if path is None else Output.claim_path(expand_path(path), kind, force, inputs)


def _read_table_ownership(path: Path) -> FileMatcher | None:
    """A table with any other column may hold a user's work."""
    header = encode_csv(pd.DataFrame(columns=ESTIMATE_COLUMNS))
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return match_no_file if file.read(len(header)) == header else None


def _read_plot_ownership(path: Path) -> FileMatcher | None:
    return match_no_file if path.is_file() and f"/Creator ({_PLOT_CREATOR})".encode() in path.read_bytes() else None


def _warn_of_conversion(options: ReaderOptions) -> None:
    for note in options.notes:
        warn_user(note)
    for reason, names in group_by_reason(options.skipped).items():
        warn_user(f"Skipped, {reason} ({len(names)}): {format_list(names, 40)}.")
