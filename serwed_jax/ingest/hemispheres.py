"""Mirror southern-hemisphere frames, so that all storms rotate like northern ones."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from serwed_jax.data.columns import normalise_table
from serwed_jax.data.dataset import Stream
from serwed_jax.data.rotation import mirror_to_northern
from serwed_jax.errors import format_list
from serwed_jax.ingest.source import ReaderOptions, SourceProfile
from serwed_jax.ingest.vectors import compute_mirror_signs

_SOUTHERN_PATTERN = r"(?i)s|sh|si|sp|sa|au|south(ern)?|south(ern)? (hemisphere|indian|pacific|atlantic)( ocean)?"


def find_southern_rows(table: pd.DataFrame, options: ReaderOptions) -> np.ndarray:
    """A row without a latitude has the hemisphere of its storm's other rows, or else that of its basin."""
    if "mirrored" in table:
        return np.zeros(len(table), bool)
    latitudes = table.reindex(columns=["lat"])["lat"].astype(float)
    if "storm" in table:
        latitudes = latitudes.fillna(latitudes.groupby(table["storm"]).transform("median"))
    for _, regions in table.filter(["hemisphere", "basin"]).items():
        latitudes = latitudes.mask(latitudes.isna() & regions.astype("str").str.fullmatch(_SOUTHERN_PATTERN), -1)
    if "lat" in table and (unknown_count := latitudes.isna().sum()):
        options.add_note(f"{unknown_count} frames have no latitude, and are assumed to be of northern storms.")
    return (latitudes < 0).to_numpy()


def mirror_stream(
    frames: Stream, rows: np.ndarray, is_southern: np.ndarray, profile: SourceProfile, options: ReaderOptions
) -> Stream:
    """Return a stream with one table row per frame or clip, in which the southern ones are mirrored.

    `frames` has one table row per frame, as has `is_southern`. It yields the frames at `rows`, (N,) or (N, K).
    """
    first_rows, metadata = rows.reshape(len(rows), -1)[:, 0], frames.metadata
    table, is_southern = frames.table.iloc[first_rows], is_southern[first_rows]
    signs = compute_mirror_signs(metadata, profile.standard_names)
    if is_southern.any():
        table = table.assign(mirrored=is_southern)
        negated = [channel.name for channel, sign in zip(metadata.channels, signs, strict=True) if sign < 0]
        options.add_note(
            f"{is_southern.sum()} southern-hemisphere frames were mirrored to rotate like northern storms."
            + f" That changes the sign of {format_list(negated)}." * bool(negated)
        )

    def iterate_mirrored_blocks() -> Iterator[np.ndarray]:
        for block_rows, block in frames.iterate_indexed_blocks():
            is_mirrored = is_southern[block_rows]
            block[is_mirrored] = signs * mirror_to_northern(block[is_mirrored], metadata.vector_pairs)
            yield block

    return Stream(normalise_table(table), metadata, (*rows.shape[1:], *frames.frame_shape), iterate_mirrored_blocks())
