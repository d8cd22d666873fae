"""The model of a standard column: its aliases, units, fill values and plausible range."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from serwed_jax.data.columns import normalise_column_name, normalise_name
from serwed_jax.data.labels import MAX_WIND_KNOTS
from serwed_jax.errors import SerwedError, format_list, suggest_name
from serwed_jax.physics.units import KNOTS_PER_UNIT


@dataclass(frozen=True)
class Role:
    """Aliases and units are in `normalise_name` form.

    Attributes:
        aliases: space-separated tiers. If several columns match, the lowest tier wins.
        unit: the standard unit's name.
        factors: converts each known unit to `unit`.
        requires_known_unit: whether any other unit is an error. Otherwise it is taken to be `unit`.
        valid_range: in `unit`. A value outside it is an error, unless it is a fill value.
        fill_values: the values that mean "not reported" in this column, in addition to the general ones.
        is_positive: whether every value of 0 or less is a fill value.
    """

    aliases: tuple[str, ...]
    unit: str = ""
    factors: Mapping[str, float] = field(default_factory=dict)
    requires_known_unit: bool = False
    valid_range: tuple[float, float] = (-math.inf, math.inf)
    fill_values: tuple[float, ...] = ()
    is_positive: bool = False

    def find_factor(self, unit: str) -> float | None:
        """Return the factor of `unit`, which may have a qualifier, as in "kt, 1-minute"."""
        keys = map(normalise_name, [unit, *re.split(r"[,;]", unit), *unit.split()])
        return next((self.factors[key] for key in keys if key in self.factors), None)


def _make_position_role(aliases: tuple[str, ...], positive: str, negative: str, limit: float) -> Role:
    factors = dict.fromkeys(("deg", "degree", "degrees", "dd"), 1.0) | {"rad": 180 / math.pi, "radians": 180 / math.pi}
    for prefix in ("", "deg", "degree", "degrees"):
        for direction, sign in ((positive, 1), (negative, -1)):
            factors |= {prefix + suffix: sign for suffix in (direction, direction[0]) if prefix + suffix not in factors}
    fill_values = (999, 9999, *((-99, 99, -99.9, 99.9, -99.99, 99.99) if limit == 90 else ()))
    return Role(aliases, f"degrees {positive}", factors, valid_range=(-limit, limit), fill_values=fill_values)


_SECONDS_PER_UNIT = {
    name: seconds
    for names, seconds in (("s sec second", 1), ("min minute", 60), ("h hr hour", 3600), ("d day", 86400))
    for singular in names.split()
    for name in ((singular, f"{singular}s") if len(singular) > 1 else (singular,))
}
ROLES = {
    "id": Role(("imageid filename file imagefile imagename imagepath filepath image img path", "id frameid", "name")),
    "storm": Role(("storm stormid sid cycloneid tcid typhoonid", "stormname cyclone typhoon", "atcfid usaatcfid")),
    "wind": Role(
        ("wind windspeed windspd vmax maxwind maxwindspeed maxsustainedwind usawind", "wmowind"),
        "knots",
        KNOTS_PER_UNIT,
        requires_known_unit=True,
        valid_range=(0, MAX_WIND_KNOTS),
        fill_values=(999, 9999),
        is_positive=True,
    ),
    "label": Role(("label labels class classlabel",)),
    "relative_time": Role(("relativetime",), "seconds", _SECONDS_PER_UNIT, requires_known_unit=True),
    "lat": _make_position_role(("lat latitude centlat centerlat centrelat", "stormlatitude"), "north", "south", 90),
    "lon": _make_position_role(
        ("lon lng longitude centlon centerlon centrelon", "long stormlongitude"), "east", "west", 540
    ),
}
# Pressures keep their column's name and unit, so they have no entry in `ROLES`.
PRESSURE = Role(
    ("pressure pres mslp slp centprs minpressure centralpressure centralminpressure wmopres usapres",),
    factors=dict.fromkeys(("hpa", "mb", "mbar", "pa"), 1),
    fill_values=(9999,),
    is_positive=True,
)


def split_header(name: str, role: Role) -> tuple[str, str]:
    """Split 'Wind (m/s)' or 'wind_ms' into the normalised name and the unit, which is '' if there is none."""
    if role.factors and (match := re.fullmatch(r"(.*?)[(\[](.*)[)\]]\W*", name)):
        return normalise_name(match[1]), match[2]
    key = normalise_name(name)
    for unit in sorted(role.factors, key=len, reverse=True):
        if key.endswith(unit):
            is_separate = re.search(r"[\W_]" + r"[\W_]*".join(unit) + r"\W*$", name.lower())
            # A single letter needs a separator: "lats" is no latitude in degrees south.
            if is_separate or (len(unit) > 1 and key.removesuffix(unit) in " ".join(role.aliases).split()):
                return re.sub(r"(?<=speed)in$|(?<=wind)in$", "", key.removesuffix(unit)), unit  # as in "wind in m/s"
    return key, ""


def find_alias_tier(name: str, role: Role) -> int | None:
    stem, unit = split_header(name, role)
    if unit and role.requires_known_unit and role.find_factor(unit) is None:
        return len(role.aliases) if stem in " ".join(role.aliases).split() else None
    return next((tier for tier, aliases in enumerate(role.aliases) if stem in aliases.split()), None)


@lru_cache(maxsize=4096)
def find_column_role(name: str) -> tuple[str, int] | None:
    """Return the standard name of column `name` and the tier of its alias, or None if no alias matches."""
    tiers = ((standard_name, find_alias_tier(name, role)) for standard_name, role in ROLES.items())
    return next(((standard_name, tier) for standard_name, tier in tiers if tier is not None), None)


def map_column_names(names: Iterable[str], overrides: Mapping[str, str], source_name: object) -> dict[str, str]:
    """Map a file's column `names` to standard names. `overrides` (standard -> original) takes precedence."""
    names = list(names)
    name_map = {
        name: normalise_column_name(standard_name)
        for standard_name, original_name in overrides.items()
        for name in names
        if normalise_name(name) == normalise_name(original_name)
    }
    for standard_name in [name for name in ROLES if name not in name_map.values()]:
        tiers = {
            name: role[1]
            for name in names
            if name not in name_map and (role := find_column_role(name)) and role[0] == standard_name
        }
        best_matches = [name for name in tiers if tiers[name] == min(tiers.values())]
        if len(best_matches) > 1:
            raise SerwedError(
                f"{source_name} has several {standard_name!r} columns: {format_list(best_matches)}. "
                f"Select one with `columns={{{standard_name!r}: NAME}}`."
            )
        name_map |= dict.fromkeys(best_matches, standard_name)
    assigned_names = set(name_map.values())
    for name in names:
        if name not in name_map:
            name_map[name] = f"other_{key}" if (key := normalise_column_name(name)) in assigned_names else key
    if len(set(name_map.values())) < len(names):
        mapped_names = [name_map[name] for name in names]
        raise SerwedError(
            f"{source_name} has two columns named {max(mapped_names, key=mapped_names.count)!r}. Rename one."
        )
    return name_map


def require_requested_columns(overrides: Mapping[str, str], seen_columns: Iterable[str]) -> None:
    """Raise if `overrides` (standard -> original name) refers to a column that no file has."""
    seen_columns = list(dict.fromkeys(seen_columns))
    for standard_name, original_name in overrides.items():
        if normalise_name(original_name) not in map(normalise_name, seen_columns):
            raise SerwedError(
                f"`columns={{{standard_name!r}: {original_name!r}}}`: the data has no such column. "
                f"{suggest_name(original_name, seen_columns)}"
            )
