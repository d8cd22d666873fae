"""The paper's five wind classes."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from serwed_jax.errors import SerwedError

MAX_WIND_KNOTS = 300  # far above any recorded cyclone
DEFAULT_STRONG_KNOTS = 96  # where the rare end starts: a major hurricane
WIND_CLASS_UPPER_BOUNDS = (45, 80, 110, 150)  # knots, inclusive
WIND_CLASS_NAMES = ("<=45 kt", "46-80 kt", "81-110 kt", "111-150 kt", ">150 kt")


def resolve_strong_wind(strong: float | None) -> float:
    """Validate the argument `strong`, and return it or its default."""
    if strong is not None and not (isinstance(strong, Real) and 0 < strong <= MAX_WIND_KNOTS):
        raise SerwedError(f"`strong` must be above 0 and at most {MAX_WIND_KNOTS} kt, got {strong!r}.")
    return float(DEFAULT_STRONG_KNOTS if strong is None else strong)


def classify_winds(wind: pd.Series) -> pd.Series:
    """Return the class, 0 to 4, of each `wind` in knots. A missing wind has a missing class."""
    classes = np.searchsorted(WIND_CLASS_UPPER_BOUNDS, wind.to_numpy(dtype=float), side="left")
    return pd.Series(classes, index=wind.index, dtype="Int64").mask(wind.isna())


def has_winds(table: pd.DataFrame) -> bool:
    return "wind" in table and bool(table["wind"].notna().any())


def has_wind_class_labels(table: pd.DataFrame) -> bool:
    return "wind" in table and table["label"].equals(classify_winds(table["wind"]))


def format_class_name(label: object, has_wind_classes: bool) -> str:
    return WIND_CLASS_NAMES[int(str(label))] if has_wind_classes else f"class {label}"


def count_classes(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Return the frame count and the storm count per class, including empty wind classes."""
    if "label" not in table:
        return []
    has_wind_classes = has_wind_class_labels(table)
    labels = range(len(WIND_CLASS_NAMES)) if has_wind_classes else sorted(table["label"].dropna().unique().tolist())
    frame_counts = table["label"].value_counts()
    storm_counts = table.groupby("label")["storm"].nunique() if "storm" in table else None
    return [
        {
            "label": label,
            "name": format_class_name(label, has_wind_classes),
            "frames": int(frame_counts.get(label, 0)),
            "storms": None if storm_counts is None else int(storm_counts.get(label, 0)),
        }
        for label in labels
    ]
