"""A study's prediction target and the definition of its rare end, both fixed before any fitting."""

from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from serwed_jax.data.columns import is_categorical, normalise_column_name
from serwed_jax.data.labels import resolve_strong_wind
from serwed_jax.errors import SerwedError, suggest_name


class Endpoint(BaseModel):
    """The target column: wind, which is rare at `threshold` knots and above, or classes, of which one is rare."""

    column: str
    threshold: float
    rare_class: str | None = None

    @classmethod
    def choose_target(cls, table: pd.DataFrame, target: str | None, strong: float | None) -> Self:
        """Return the endpoint for `target` (default: 'wind', else 'label'). The least frequent class is rare."""
        non_empty_columns = [name for name in table if table[name].notna().any()]
        column = (
            normalise_column_name(target)
            if target
            else next((name for name in ("wind", "label") if name in non_empty_columns), None)
        )
        if column is None:
            raise SerwedError("The data has neither a 'wind' nor a 'label' column. Set `target` to a class column.")
        if column not in non_empty_columns:
            raise SerwedError(
                f"The data has no column '{column}' to use as `target`. {suggest_name(column, non_empty_columns)}"
            )
        if column == "wind":
            return cls(column=column, threshold=resolve_strong_wind(strong))
        if strong is not None:
            raise SerwedError(
                f"`strong` is a wind threshold (got {strong}), but the target is the column '{column}'. Omit `strong`."
            )
        if not is_categorical(table[column]) or table[column].nunique() < 2:
            raise SerwedError(f"`target` must be 'wind' or a column with at least 2 classes, got '{column}'.")
        return cls(column=column, threshold=0.5, rare_class=str(table[column].value_counts().sort_index().idxmin()))

    @property
    def rare_name(self) -> str:
        return f"{self.threshold:g} kt and above" if self.rare_class is None else f"{self.column} {self.rare_class}"

    def extract_targets(self, table: pd.DataFrame) -> np.ndarray:
        """Return each row's wind in knots or, for a class column, 1 for `rare_class` and 0 otherwise."""
        values = table[self.column]
        return (values if self.rare_class is None else values.astype("str") == self.rare_class).to_numpy(float)

    def is_rare(self, table: pd.DataFrame) -> np.ndarray:
        return self.extract_targets(table) >= self.threshold
