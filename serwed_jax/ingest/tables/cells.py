"""Parse text cells as numbers with a decimal point or a decimal comma, and reject ambiguous ones."""

import re

import numpy as np
import pandas as pd

from serwed_jax.data.columns import TEXT_COLUMNS
from serwed_jax.errors import SerwedError
from serwed_jax.ingest.source import ReaderOptions

MISSING_MARKERS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "--", "\u2013", "\u2014", "?", "missing")
_NUMERIC_COLUMNS = ("wind", "relative_time")


def _build_number_pattern(decimal_mark: str, grouping_mark: str) -> str:
    integer_pattern = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{grouping_mark} '\u2019\u00a0\u202f][0-9]{{3}})+)"
    return rf"[+-]?(?:{integer_pattern}(?:[{decimal_mark}][0-9]*)?|[{decimal_mark}][0-9]+)(?:[eE][+-]?[0-9]{{1,2}})?"


_DECIMAL_POINT_PATTERN = re.compile(_build_number_pattern(".", ","))
_DECIMAL_COMMA_PATTERN = re.compile(_build_number_pattern(",", "."))


def parse_columns(
    cells: pd.DataFrame, locations: pd.Series, is_comma_separated: bool, options: ReaderOptions
) -> pd.DataFrame:
    """Convert the numeric columns of `cells` to float. `locations` has one string per row, such as 'a.csv, line 3'."""
    parsed_columns = {name: _parse_unique_cells(name, cells[name]) for name in cells if name not in TEXT_COLUMNS}
    numeric_columns = {
        name: parsed
        for name, parsed in parsed_columns.items()
        if _is_numeric_column(name, cells[name], parsed, locations, options)
    }
    # A column with no unambiguous cell takes the decimal mark of the file's other columns.
    file_marks = {mark for parsed in numeric_columns.values() for mark in _find_decimal_marks(parsed)}
    table = cells.mask(cells == "")
    for name, parsed in numeric_columns.items():
        decimal_marks = _find_decimal_marks(parsed) or file_marks
        ambiguous_cells = parsed.index[parsed["."].notna() & parsed[","].notna() & (parsed["."] != parsed[","])]
        if is_comma_separated and not decimal_marks and not any("," in cell for cell in ambiguous_cells):
            decimal_marks = {"."}
        if len(decimal_marks) != 1 and len(ambiguous_cells):
            raise SerwedError(
                f"{locations[cells[name] == ambiguous_cells[0]].iloc[0]}: {name} {ambiguous_cells[0]!r} could be "
                f"{parsed['.'][ambiguous_cells[0]]:g} or {parsed[','][ambiguous_cells[0]]:g}. "
                "Write it without a thousands separator, and with more or fewer than three decimals."
            )
        primary_mark, fallback_mark = (",", ".") if decimal_marks == {","} else (".", ",")
        table[name] = cells[name].map(parsed[primary_mark].fillna(parsed[fallback_mark])).astype(float)
    return table


def _parse_unique_cells(name: str, cells: pd.Series) -> pd.DataFrame:
    """Parse each distinct non-missing cell once per decimal mark, into columns '.' and ','. Failures are NaN."""

    def parse_number(cell: str, pattern: re.Pattern[str], decimal_mark: str) -> float:
        cell = cell.replace("\u2212", "-")
        if not pattern.fullmatch(cell):
            return np.nan
        return float(re.sub(rf"[^0-9eE+{decimal_mark}-]", "", cell).replace(",", "."))

    unique_cells = [cell for cell in cells.unique() if cell.lower() not in MISSING_MARKERS]
    parsed = {
        mark: [parse_number(cell, pattern, mark) for cell in unique_cells]
        for mark, pattern in ((".", _DECIMAL_POINT_PATTERN), (",", _DECIMAL_COMMA_PATTERN))
    }
    return pd.DataFrame(parsed, index=unique_cells, dtype=float)


def _find_decimal_marks(parsed: pd.DataFrame) -> set[str]:
    """Return each decimal mark that is the only valid one for at least one cell."""
    return {mark for mark, other_mark in (".,", ",.") if (parsed[mark].notna() & parsed[other_mark].isna()).any()}


def _is_numeric_column(
    name: str, cells: pd.Series, parsed: pd.DataFrame, locations: pd.Series, options: ReaderOptions
) -> bool:
    text_cells = parsed.index[parsed.isna().all(axis=1)]
    if len(text_cells) and name in ("lat", "lon"):  # as in 14.2N, which `parse_positions` reads
        return False
    if len(text_cells) and (name in _NUMERIC_COLUMNS or 2 * len(text_cells) < len(parsed)):
        problem = f"{locations[cells == text_cells[0]].iloc[0]}: {name} {text_cells[0]!r} is not a number"
        if name in _NUMERIC_COLUMNS:
            raise SerwedError(f"{problem}. Correct it, or leave the cell empty.")
        options.add_note(f"{problem}, so the column is read as text.")
    if name in _NUMERIC_COLUMNS:
        return True
    is_code = name in ("label", "basin") and any(re.fullmatch(r"0[0-9]+", cell) for cell in parsed.index)
    # A column of only "NA" stays text: it is the code of the North Atlantic basin.
    return len(parsed) > 0 and not len(text_cells) and not is_code
