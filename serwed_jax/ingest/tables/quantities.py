"""Give a table the standard column names and units, and mask its fill values."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from serwed_jax.data.columns import normalise_column_name, normalise_name
from serwed_jax.data.corruption import FILL_VALUES, MAX_MAGNITUDE
from serwed_jax.errors import SerwedError, format_list
from serwed_jax.ingest.source import ReaderOptions
from serwed_jax.ingest.tables.positions import parse_positions
from serwed_jax.ingest.tables.roles import PRESSURE, ROLES, Role, find_alias_tier, map_column_names, split_header
from serwed_jax.ingest.tables.timestamps import parse_times
from serwed_jax.physics.units import METRES_PER_SECOND_PER_KNOT

# -999 and -9999 after a conversion from hPa to Pa, km to m, nautical miles to km, or knots to m/s.
_CONVERTED_FILL_VALUES = np.outer((-999, -9999), (100, 1000, 1.852, METRES_PER_SECOND_PER_KNOT)).ravel()
_WHOLE_KNOT_TOLERANCE = 0.1  # the error of a wind that was rounded to 0.1 m/s


def standardise_columns(
    table: pd.DataFrame, units: Mapping[str, str], source_name: object, options: ReaderOptions
) -> pd.DataFrame:
    """Return `table` with standard names, missing values as NaN, and each role in its standard unit.

    Args:
        units: the unit of each column that has one outside its name, by its original name.
    """
    options.seen_columns.update(dict.fromkeys(table.columns))
    name_map = map_column_names(table.columns, options.columns, source_name)
    table = parse_positions(table.rename(columns=name_map), source_name, options)
    numeric_names = set(table.select_dtypes("number"))
    for original_name, name in name_map.items():
        role = ROLES.get(name) or (PRESSURE if find_alias_tier(original_name, PRESSURE) is not None else Role(()))
        if name in numeric_names:
            table[name] = _mask_fill_values(table[name], role, options)
        description = f"{original_name!r} in {source_name}"
        if role.unit and name in numeric_names:
            unit_columns = _find_unit_columns(table, original_name, name)
            stated_units = [split_header(original_name, role)[1], units.get(original_name, "")]
            row_units = _resolve_units(table[name], role, stated_units, table[unit_columns], description)
            table[name] = _convert_units(table[name], role, row_units, description, options)
            table = table.drop(columns=unit_columns)
            unit_names = format_list(row_units.dropna().unique()) if row_units.any() else f"{role.unit} (assumed)"
            description += f", in {unit_names}"
        elif name == "wind":
            raise SerwedError(f"The wind in {source_name} is text. Save it as numbers.")
        if name == "wind" and normalise_name(original_name) == "wmowind":
            options.add_note("WMO_WIND is a mean over 1, 3 or 10 minutes, by agency. Use it within one basin only.")
        if name in ROLES:
            options.interpretation.setdefault(name, description)
    return parse_times(table, source_name, options)


def _mask_fill_values(values: pd.Series, role: Role, options: ReaderOptions) -> pd.Series:
    numbers = values.to_numpy(dtype=float, na_value=np.nan)
    is_fill = np.isclose(numbers[:, None], FILL_VALUES + role.fill_values, rtol=1e-7).any(axis=1)
    is_fill |= (np.abs(numbers) > MAX_MAGNITUDE) | (role.is_positive & (numbers <= 0))
    is_converted = np.isclose(numbers[:, None], _CONVERTED_FILL_VALUES, rtol=1e-4).any(axis=1)
    if not (numbers[~is_fill & ~is_converted] < 0).any():
        is_fill |= is_converted
    if not is_fill.any():
        return values
    options.add_note(
        f"Column {values.name!r} has fill values such as {numbers[is_fill][0]:g}, which are read as missing."
    )
    return values.mask(is_fill)


def _find_unit_columns(table: pd.DataFrame, original_name: str, name: str) -> list[str]:
    """A column named only "units" belongs to the wind if it holds a unit of speed."""
    stems = {name, normalise_column_name(original_name), *(["speed", "wind_speed"] if name == "wind" else [])}
    names = [f"{stem}_{suffix}" for stem in sorted(stems) for suffix in ("unit", "units")]
    if name == "wind":
        for generic_name, values in table.filter(["unit", "units"]).items():
            names += [str(generic_name)] * any(ROLES[name].find_factor(str(unit)) for unit in values.unique())
    return [name for name in names if name in table]


def _resolve_units(
    values: pd.Series, role: Role, stated_units: list[str], unit_columns: pd.DataFrame, description: str
) -> pd.Series:
    """Return each row's unit, or NaN where none is stated. Raise if a unit is unknown or contradicts another."""
    units = pd.Series(np.nan, values.index, "str")
    for stated in (*filter(str.strip, stated_units), *(column for _, column in unit_columns.items())):
        stated_rows = pd.Series(stated, values.index, "str").where(values.notna())
        for unit in stated_rows.dropna().unique():
            if role.requires_known_unit and role.find_factor(unit) is None:
                raise SerwedError(f"{description} has the unknown unit {unit!r}. Convert it to {role.unit}.")
            for other_unit in units[stated_rows == unit].dropna().unique():
                if (role.find_factor(other_unit) or 1) != (role.find_factor(unit) or 1):
                    raise SerwedError(f"{description} is stated to be in both {other_unit} and {unit}. Remove one.")
        units = units.fillna(stated_rows)
    if len(set(map(role.find_factor, units.dropna().unique()))) > 1 and (units.isna() & values.notna()).any():
        raise SerwedError(f"{description} has several units, and some values have none. Give every value its unit.")
    return units.ffill().bfill()


def _convert_units(
    values: pd.Series, role: Role, units: pd.Series, description: str, options: ReaderOptions
) -> pd.Series:
    factors = {unit: factor for unit in units.dropna().unique() if (factor := role.find_factor(unit) or 1) != 1}
    if factors:
        options.add_note(f"The {values.name} was converted from {format_list(factors)} to {role.unit}.")
        values = values * units.map(factors).fillna(1).to_numpy(float)
        # Best tracks are in whole knots. Restoring them keeps a wind on the same side of a class boundary.
        if values.name == "wind" and not ((values - values.round()).abs() > _WHOLE_KNOT_TOLERANCE).any():
            values = values.round()
    low, high = role.valid_range
    if len(invalid := values[(values < low) | (values > high)]):
        raise SerwedError(
            f"{description} has the value {invalid.iloc[0]:g}, over the limit of {high:g} {role.unit}. "
            "Correct it, or put its unit in brackets after the column's name."
        )
    return values
