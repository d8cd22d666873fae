"""Parse latitudes and longitudes that have hemisphere letters, minutes of arc, or tenths of a degree."""

import pandas as pd

from serwed_jax.errors import SerwedError
from serwed_jax.ingest.source import ReaderOptions
from serwed_jax.ingest.tables.cells import MISSING_MARKERS

_POSITION_PATTERN = (
    r"^(?P<prefix>[NSEW])?\s*(?P<sign>[-+\u2212])?(?P<degrees>\d+(?:[.,]\d*)?)\s*[°º]?"
    r"(?:(?<=[°º\s])\s*(?P<minutes>\d\d?(?:[.,]\d*)?)\s*['\u2032]?)?\s*(?P<suffix>[NSEW])?$"
)
_HEMISPHERE_COLUMNS = {"lat": ("hemisphere", "ns", "n_s", "lat_hemisphere"), "lon": ("ew", "e_w", "lon_hemisphere")}
_MAX_STORM_LATITUDE = 70


def parse_positions(table: pd.DataFrame, source_name: object, options: ReaderOptions) -> pd.DataFrame:
    """Return `table` with `lat` and `lon` as signed numbers."""
    is_in_tenths = False
    for name in table.columns.intersection(["lat", "lon"]).sort_values():
        values = table[name]
        if not pd.api.types.is_numeric_dtype(values):
            text = values.astype("str").str.strip().str.upper()
            parts = text.str.extract(_POSITION_PATTERN)
            if len(invalid := values[parts["degrees"].isna() & ~text.fillna("").str.lower().isin(MISSING_MARKERS)]):
                raise SerwedError(
                    f"{source_name}: {name} {invalid.iloc[0]!r} is not a position, such as 14.2 or 14.2N."
                )
            degrees, minutes = (parts[part].str.replace(",", ".").astype(float) for part in ("degrees", "minutes"))
            has_atcf_form = text[degrees.notna()].str.fullmatch(r"\d+[NSEW]").all()
            is_in_tenths = has_atcf_form and (degrees.max() > _MAX_STORM_LATITUDE if name == "lat" else is_in_tenths)
            if is_in_tenths:
                options.add_note(f"Column {name!r} is read in tenths of a degree, as in {text.dropna().iloc[0]}.")
            values = degrees / (10 if is_in_tenths else 1) + minutes.fillna(0) / 60
            values = values.mask(parts.isin(["S", "W", "-", "\u2212"]).any(axis=1), -values)
        for _, hemispheres in table.filter(_HEMISPHERE_COLUMNS[name]).items():
            is_negative = hemispheres.astype("str").str.match("(?i)s" if name == "lat" else "(?i)w")
            values = values.mask(is_negative, -values.abs())
        table = table.assign(**{name: values})
    return table
