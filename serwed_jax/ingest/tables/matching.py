"""Join table rows to image files by id, and report unmatched rows and images."""

from collections.abc import Sequence

import pandas as pd

from serwed_jax.errors import SerwedError, format_list
from serwed_jax.formats.pictures import PICTURE_SUFFIXES
from serwed_jax.ingest.source import ReaderOptions

_FRAME_SUFFIXES = (*PICTURE_SUFFIXES, ".nc", ".nc4", ".h5", ".hdf5")
_AMBIGUOUS_INDEX = -1
_ESSENTIAL_COLUMNS = ("storm", "wind", "label", "time", "relative_time", "lat", "synthetic")


def strip_suffix(name: str) -> str:
    name = name.replace("\\", "/").removeprefix("./")
    return name.rpartition(".")[0] if name.lower().endswith(_FRAME_SUFFIXES) else name


def compute_shortest_ids(paths: Sequence[str]) -> list[str]:
    """Return the file names if they are unique, else the shortest trailing subpaths that are."""
    for depth in range(1, max(path.count("/") for path in paths) + 1):
        ids = ["/".join(path.split("/")[-depth:]) for path in paths]
        if len(set(ids)) == len(ids):
            return ids
    return list(paths)


def match_rows(
    tables: Sequence[pd.DataFrame], paths: Sequence[str], frame_names: Sequence[str], options: ReaderOptions
) -> pd.DataFrame:
    """Return one row per image that `tables` describe, indexed by the image's index in `paths`.

    Several tables may describe one image, each with its own columns or rows. An id may be any trailing subpath
    of the image's path, with or without the file suffix. `frame_names` identifies the images in messages.
    """
    rows = pd.concat(tables, ignore_index=True)
    for name in rows.select_dtypes(object, exclude="str"):  # numbers in one table and text in another
        rows[name] = rows[name].map(
            lambda value: f"{value:g}" if isinstance(value, float) else value, na_action="ignore"
        )
    if missing_id_count := int(rows["id"].isna().sum()):
        options.skipped.append((f"{missing_id_count} rows", "table row without an id"))
    rows = rows.dropna(subset="id")
    ids = rows.pop("id")
    subpath_indices = _index_subpaths(paths)
    image_indices = ids.map({row_id: _find_image_index(row_id, subpath_indices) for row_id in ids.unique()})
    if not (image_indices >= 0).any():
        cause = (
            "Each id matches several images"
            if (image_indices == _AMBIGUOUS_INDEX).any()
            else "No id in the table matches an image"
        )
        raise SerwedError(
            f"{cause}: the ids include {format_list(ids.head(2))}, "
            f"and the images include {format_list(frame_names[:2])}. "
            "Select the column of file names with `columns={'id': NAME}`."
        )
    options.skipped.extend((row_id, "table row without an image") for row_id in ids[image_indices.isna()].unique())
    options.skipped.extend(
        (row_id, "id matches several images") for row_id in ids[image_indices == _AMBIGUOUS_INDEX].unique()
    )

    rows_by_image = rows[image_indices >= 0].groupby(image_indices[image_indices >= 0].astype(int))
    table = rows_by_image.first()
    matched_indices = set(table.index)
    options.skipped.extend(
        (name, "image without a table row") for index, name in enumerate(frame_names) if index not in matched_indices
    )
    for column, counts in rows_by_image.nunique().items():
        conflicting_indices = table.index.intersection(counts.index[counts > 1])
        if column not in _ESSENTIAL_COLUMNS:  # as for the wind radii of a best track, which has a row for each
            if len(conflicting_indices):
                options.add_note(
                    f"Column {column!r} is missing for {len(conflicting_indices)} frames whose rows disagree."
                )
                table[column] = table[column].mask(table.index.isin(conflicting_indices))
            continue
        options.skipped.extend(
            (frame_names[index], f"duplicate id with conflicting {column!r} values") for index in conflicting_indices
        )
        table = table.drop(conflicting_indices)
    return table


def _index_subpaths(paths: Sequence[str]) -> dict[str, int]:
    """Map every trailing subpath to the index of its path, or to `_AMBIGUOUS_INDEX` if several paths end in it."""
    subpath_indices: dict[str, int] = {}
    for index, path in enumerate(paths):
        while path:
            subpath_indices[path] = _AMBIGUOUS_INDEX if path in subpath_indices else index
            path = path.partition("/")[2]
    return subpath_indices


def _find_image_index(row_id: str, subpath_indices: dict[str, int]) -> float:
    """Return the index for the longest known trailing subpath of `row_id`, or NaN if there is none."""
    subpath = strip_suffix(row_id)
    while subpath and subpath not in subpath_indices:  # a path from another machine still ends in the file's name
        subpath = subpath.partition("/")[2]
    return subpath_indices.get(subpath, float("nan"))
