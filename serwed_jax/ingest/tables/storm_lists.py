"""Parse `holdout`: storm ids in a sequence, in a comma-separated string or in a file."""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

import pandas as pd

from serwed_jax.data.columns import normalise_name
from serwed_jax.errors import SerwedError, format_list
from serwed_jax.ingest.files import FileEntry
from serwed_jax.ingest.source import ReaderOptions
from serwed_jax.ingest.tables.reader import read_cells, read_text
from serwed_jax.ingest.tables.roles import find_column_role
from serwed_jax.runtime.files import PathLike
from serwed_jax.splits.storms import compute_storm_keys, normalise_storm_id

_CELL_PATTERN = re.compile(r' *"((?:[^"]|"")*)"|([^,;\t]+)')  # quoted or unquoted
_PATH_PATTERN = re.compile(r"[/\\]|\.[A-Za-z]+$")
_LIST_HEADERS = ("storms", "stormids", "holdout", "id", "ids", "name")  # valid only above a single column


def find_storm_file(holdout: PathLike | Sequence[str] | None) -> Path | None:
    """Return the path of the existing file that `holdout` names, or None."""
    if not isinstance(holdout, str | os.PathLike):
        return None
    path = Path(os.path.expanduser(holdout))  # noqa: PTH111 (pathlib raises for a storm id that starts with "~")
    return path if path.is_file() else None


def parse_storm_list(holdout: PathLike | Sequence[str] | None, table: pd.DataFrame) -> list[str] | None:
    """Return the storm ids in `holdout`. The storms of `table` distinguish an id from a path or a header."""
    if not isinstance(holdout, str | os.PathLike):
        return None if holdout is None else [str(storm) for storm in holdout]
    known_keys = set(compute_storm_keys(table).dropna())
    if path := find_storm_file(holdout):
        if isinstance(holdout, str) and normalise_storm_id(holdout) in known_keys:
            raise SerwedError(
                f"`holdout` is ambiguous: {holdout} is both a storm and a file. "
                f"Use `holdout={'./' + holdout!r}` for the file, or `holdout={holdout + ','!r}` for the storm."
            )
        if not (storms := _read_storm_file(FileEntry(str(path), str(path)), known_keys)):
            raise SerwedError(f"The `holdout` file {path} lists no storms. Write one storm id per line.")
        return list(dict.fromkeys(storms))
    if not isinstance(holdout, str):
        raise SerwedError(f"The `holdout` path {os.fspath(holdout)} is not a file. Check the path.")
    storms = [storm.strip() for storm in holdout.split(",") if storm.strip()]
    for storm in storms:
        if normalise_storm_id(storm) in known_keys:
            continue
        if find_storm_file(storm):
            raise SerwedError(f"`holdout` takes either one file or storm ids, but combines {storm} with other values.")
        if _PATH_PATTERN.search(storm):
            raise SerwedError(f"`holdout` names {storm}, which is neither a file nor a storm. Check the path.")
    return storms


def _read_storm_file(entry: FileEntry, known_keys: Collection[str]) -> list[str]:
    """Return the storm column if the file is a table, and otherwise every cell below the optional header."""

    def is_known_storm(cell: str) -> bool:
        return normalise_storm_id(cell) in known_keys

    lines = [
        line
        for line in read_text(entry, ReaderOptions()).splitlines()
        if (cells := _split_cells(line)) and (not cells[0].startswith("#") or is_known_storm(cells[0]))
    ]
    rows = list(map(_split_cells, lines))
    for row_index, cells in enumerate(rows):
        if any(map(is_known_storm, cells)):  # a header precedes the first storm
            if row_index == 0 and len(cells) == 1 and _is_header(cells):
                raise SerwedError(
                    f"{entry.name} starts with {cells[0]!r}, which is both a storm and a column name. "
                    "Make the first line the header 'storm_id'."
                )
            break
        if _find_storm_columns(cells) and re.search(r"[,;\t]", lines[row_index]):
            return _read_storm_column(entry)
        if _is_header(cells):
            rows = rows[row_index + 1 :]
            break
    storms = [cell for cells in rows for cell in cells]
    if 1 < len(rows) < len(storms) and any(re.fullmatch(r"[0-9]{1,3}", cell) for cell in storms):
        raise SerwedError(
            f"{entry.name} has several columns and no header for them, so a number could be a storm id, a wind or a "
            "row index. Add a header with a 'storm' column, or write one storm id per line."
        )
    return storms


def _split_cells(line: str) -> list[str]:
    cells = (quoted.replace('""', '"') or unquoted for quoted, unquoted in _CELL_PATTERN.findall(line))
    return [cell.strip() for cell in cells if cell.strip()]


def _is_header(cells: Sequence[str]) -> bool:
    return (len(cells) == 1 and normalise_name(cells[0]) in _LIST_HEADERS) or bool(_find_storm_columns(cells))


def _find_storm_columns(names: Sequence[str]) -> list[int]:
    """Return the indices of the `names` that are aliases of 'storm', keeping only the best tier of aliases."""
    tiers = {
        index: role[1] for index, name in enumerate(names) if (role := find_column_role(name)) and role[0] == "storm"
    }
    return [index for index, tier in tiers.items() if tier == min(tiers.values())]


def _read_storm_column(entry: FileEntry) -> list[str]:
    cells, locations, _ = read_cells(entry, ReaderOptions())
    if len(column_indices := _find_storm_columns(cells.columns)) != 1:
        raise SerwedError(f"{entry.name} must have exactly one storm column, but has {format_list(cells.columns)}.")
    storms = cells.iloc[:, column_indices[0]]
    if (is_blank := storms == "").any():
        raise SerwedError(f"{locations[is_blank].iloc[0]} has no storm id. Fill it in, or remove the line.")
    return storms.tolist()
