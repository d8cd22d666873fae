"""Read the cells of a best track from IBTrACS, HURDAT2 or an ATCF b-deck."""

import re
from pathlib import Path

import pandas as pd

from serwed_jax.data.columns import normalise_name
from serwed_jax.errors import SerwedError, summarise_error
from serwed_jax.ingest.files import FileEntry
from serwed_jax.ingest.source import ReaderOptions
from serwed_jax.ingest.tables.reader import parse_cells, read_cells, read_text

_IBTRACS_COLUMNS = {"sid", "name", "isotime", "nature", "lat", "lon", "usawind", "usapres", "wmowind", "wmoagency"}
_HURDAT_HEADER_PATTERN = re.compile(r"\s*[A-Z]{2}\d{6}\s*,[^,\n]*,\s*\d+\s*,?\s*$", re.MULTILINE)
_HURDAT_COLUMNS = ["storm", "storm_name", "time", "nature", "lat", "lon", "wind (kt)", "pressure"]
_ATCF_PATTERN = re.compile(r"\s*[A-Z]{2}\s*,\s*\d\d?\s*,\s*\d{10}\s*,")
_ATCF_COLUMNS = ["storm", "time", "lat", "lon", "wind (kt)", "pressure", "nature"]
_MAX_ATCF_GAP = pd.Timedelta(days=45)
# Minutes, by a prefix of the wind's column in IBTrACS or of its WMO agency.
_AVERAGING_PERIODS = {
    **dict.fromkeys(("usa", "hurdat", "atcf", "cphc"), 1),
    "cma": 2,
    "newdelhi": 3,
    **dict.fromkeys(("tokyo", "hko", "kma", "reunion", "bom", "nadi", "wellington"), 10),
}


def read_track_file(path: Path, options: ReaderOptions) -> tuple[pd.DataFrame, int | None]:
    """Return the standard table, and the averaging period of its winds in minutes if it is known."""
    entry = FileEntry(path.name, str(path))
    with path.open("rb") as file:
        first_line = file.readline(100_000).decode("utf-8-sig", "replace")
    if first_line.startswith("SID,SEASON,"):
        cells = _read_ibtracs_cells(path, options)
    elif _HURDAT_HEADER_PATTERN.match(first_line):
        return _parse_rows(_split_hurdat_rows(read_text(entry, options)), _HURDAT_COLUMNS, path, options), 1
    elif _ATCF_PATTERN.match(first_line):
        return _read_atcf(read_text(entry, options), path, options), 1
    else:
        cells = read_cells(entry, options)
    table = parse_cells(*cells, options)
    return table, _find_averaging_period(table, options)


def _read_ibtracs_cells(path: Path, options: ReaderOptions) -> tuple[pd.DataFrame, pd.Series, bool]:
    """Read only the needed ones of its 174 columns, so that the whole file takes seconds and has no size limit."""
    names = _IBTRACS_COLUMNS | set(map(normalise_name, options.columns.values()))
    try:
        cells = pd.read_csv(path, usecols=lambda name: normalise_name(name) in names, dtype="str", na_filter=False)
    except ValueError as error:
        raise SerwedError(f"{path} is not valid IBTrACS ({summarise_error(error)}). Download it again.") from None
    if cells.empty:
        raise SerwedError(f"{path} has no rows below its header.")
    locations = f"{path.name}, line " + pd.Series(cells.index + 2).astype("str")
    return cells.rename(columns={"NAME": "storm_name"}).apply(lambda column: column.str.strip()), locations, True


def _split_lines(text: str) -> dict[int, list[str]]:
    lines = enumerate(text.splitlines(), 1)
    return {number: [cell.strip() for cell in line.split(",")] for number, line in lines if line.strip()}


def _split_hurdat_rows(text: str) -> dict[int, list[str]]:
    rows, storm = {}, []
    for number, cells in _split_lines(text).items():
        if cells[0][:1].isalpha():
            storm = cells[:2]
        else:
            rows[number] = [*storm, "".join(cells[:2]), *cells[3:8]]
    return rows


def _read_atcf(text: str, path: Path, options: ReaderOptions) -> pd.DataFrame:
    rows = {}
    for number, cells in _split_lines(text).items():
        basin, storm_number, hour, minutes, technique, _, *fields = [*cells, *[""] * 11][:11]
        if technique == "BEST":
            degrees = [re.sub(r"(\d)([NSEW])$", r".\1\2", position.zfill(3)) for position in fields[:2]]
            rows[number] = [basin + storm_number.zfill(2), hour + minutes.zfill(2), *degrees, *fields[2:]]
    if not rows:
        raise SerwedError(f"{path} has no BEST lines. Use a b-deck: the other ATCF decks hold forecasts.")
    table = _parse_rows(rows, _ATCF_COLUMNS, path, options).sort_values(["storm", "time"], kind="stable")
    storm_numbers = (table["time"].diff().abs().gt(_MAX_ATCF_GAP) | table["storm"].ne(table["storm"].shift())).cumsum()
    starts = table["time"].groupby(storm_numbers).transform("first")
    seasons = starts.dt.year + (table["storm"].str.startswith("SH") & (starts.dt.month > 6))  # named by its second year
    return table.assign(storm=table["storm"] + seasons.astype("str"))


def _parse_rows(rows: dict[int, list[str]], names: list[str], path: Path, options: ReaderOptions) -> pd.DataFrame:
    for number, cells in rows.items():
        if len(cells) != len(names):
            raise SerwedError(f"{path}, line {number} is incomplete. Correct it, or download the file again.")
    if not rows:
        raise SerwedError(f"{path} has no positions.")
    locations = pd.Series([f"{path.name}, line {number}" for number in rows])
    return parse_cells(pd.DataFrame(rows.values(), columns=names, dtype="str"), locations, True, options)


def _find_averaging_period(table: pd.DataFrame, options: ReaderOptions) -> int | None:
    if "wind" not in table:
        return None
    default_name = next(
        (name for name in ("usawind", "wmowind") if name in map(normalise_name, options.seen_columns)), ""
    )
    agencies = [normalise_name(options.columns.get("wind", default_name))]
    if agencies == ["wmowind"] and "wmo_agency" in table:
        agencies = list(table["wmo_agency"][table["wind"].notna()].dropna().unique())
    periods = {
        minutes for prefix, minutes in _AVERAGING_PERIODS.items() for name in agencies if name.startswith(prefix)
    }
    if len(periods) > 1:
        raise SerwedError(
            f"WMO_WIND mixes means over {' and '.join(map(str, sorted(periods)))} minutes. "
            "Select one agency's wind, as in `columns={'wind': 'USA_WIND'}`."
        )
    return min(periods, default=None)
