"""Physical constants, and conversion factors for speed and pressure, keyed by normalised unit name."""

from typing import Any

import numpy as np

METRES_PER_SECOND_PER_KNOT = 1852 / 3600
AIR_DENSITY = 1.15  # kg/m^3, at the tropical sea surface
KNOTS_PER_UNIT = {
    **dict.fromkeys(["kt", "kts", "kn", "knot", "knots"], 1.0),
    **dict.fromkeys(["ms", "ms1", "mps", "msec", "meterspersecond", "metrespersecond", "metersecond1"], 3600 / 1852),
    **dict.fromkeys(["kmh", "kmh1", "kph", "kmhr"], 1000 / 1852),
    "mph": 1609.344 / 1852,
}
# The potential whose gradient drives the wind, in m^2/s^2: pressure over density, or geopotential.
POTENTIAL_PER_UNIT = {
    **dict.fromkeys(["pa", "pascal", "pascals"], 1 / AIR_DENSITY),
    **dict.fromkeys(["hpa", "mb", "mbar", "millibar", "millibars"], 100 / AIR_DENSITY),
    "gpm": 9.80665,
    "m2s2": 1.0,
}


def compute_coriolis_parameter(latitude: Any) -> Any:
    """Return |f| in 1/s, as for a storm with northern-hemisphere rotation. `latitude` is in degrees."""
    xp = latitude.__array_namespace__() if hasattr(latitude, "__array_namespace__") else np
    return 1.4584e-4 * abs(xp.sin(latitude * (np.pi / 180)))
