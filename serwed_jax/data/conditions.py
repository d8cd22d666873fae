"""Encoding of table columns as the network's condition vector, in which zeros mean unconditioned."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from serwed_jax.data.columns import is_categorical
from serwed_jax.data.corruption import require_plausible_values
from serwed_jax.data.labels import MAX_WIND_KNOTS
from serwed_jax.errors import SerwedError, format_list, suggest_name, warn_user

MAX_CATEGORIES = 1000
_MAX_EXTRAPOLATION = 10  # in multiples of the training range; the network saturates beyond it


class Condition(BaseModel):
    """The encoder of one column: one-hot if categorical, and the pair (1, standardised value) if numeric."""

    column: str
    categories: list[int] | list[str] | None = None
    centre: float = 0.0
    spread: float = 1.0
    lowest: float = 0.0
    highest: float = 0.0

    @classmethod
    def fit_column(cls, column: str, values: pd.Series) -> Self:
        values = values.dropna()
        if values.empty:
            raise SerwedError(f"Column '{column}' has no values in the training frames, so it cannot be a condition.")
        if not is_categorical(values):
            require_plausible_values(column, values)
            spread = float(values.std(ddof=0)) or 1.0
            return cls(column=column, centre=values.mean(), spread=spread, lowest=values.min(), highest=values.max())
        if values.nunique() > MAX_CATEGORIES:
            raise SerwedError(f"Column '{column}' exceeds the limit of {MAX_CATEGORIES} categories for a condition.")
        values = values if pd.api.types.is_integer_dtype(values) else values.astype("str")
        return cls(column=column, categories=sorted(values.unique().tolist()))

    @property
    def width(self) -> int:
        return 2 if self.categories is None else len(self.categories)

    def encode_values(self, values: pd.Series) -> np.ndarray:
        if self.categories is not None:
            values = values.astype("Int64") if pd.api.types.is_float_dtype(values) else values
            codes = pd.Index([str(name) for name in self.categories]).get_indexer(values.astype("str"))
            return codes[:, None] == np.arange(self.width)
        standardised = (values.to_numpy(dtype=float, na_value=np.nan) - self.centre) / self.spread
        return np.stack([np.isfinite(standardised), np.nan_to_num(standardised)], axis=1)

    def parse_value(self, value: object) -> object:
        """Return the requested `value` as a category or a float, validated against the training data."""
        if self.categories is not None:
            categories_by_name = {str(name): name for name in self.categories}
            value = int(value) if isinstance(value, float) and value.is_integer() else value
            if str(value) not in categories_by_name:
                raise SerwedError(
                    f"The run has no training frames with {self.column} {value}. "
                    f"Valid values: {format_list(categories_by_name)}."
                )
            return categories_by_name[str(value)]
        try:
            number = float(value)  # type: ignore[arg-type]
        except TypeError, ValueError:
            number = np.nan
        if self.column == "wind":
            lowest, highest, requirement = (
                0.0,
                float(MAX_WIND_KNOTS),
                f"a number of knots, 0 or more and at most {MAX_WIND_KNOTS}",
            )
        else:
            margin = _MAX_EXTRAPOLATION * max(self.highest - self.lowest, self.spread)
            lowest, highest = self.lowest - margin, self.highest + margin
            requirement = f"a number near the training range, {self.lowest:g} to {self.highest:g}"
        if not lowest <= number <= highest:
            raise SerwedError(f"Condition '{self.column}' must be {requirement}, got {value}.")
        return number

    def warn_if_extrapolating(self, values: Sequence[object]) -> None:
        if self.categories is None:
            unique_values = np.unique(np.asarray(values, float))
            if (out_of_range := unique_values[(unique_values < self.lowest) | (unique_values > self.highest)]).size:
                warn_user(
                    f"{self.column} {format_list(f'{number:g}' for number in out_of_range)} is outside the "
                    f"training range, {self.lowest:g} to {self.highest:g}: the result is an extrapolation."
                )


def fit_conditions(table: pd.DataFrame, columns: Sequence[str]) -> list[Condition]:
    for column in columns:
        if column not in table:
            raise SerwedError(
                f"The data has no column '{column}' to condition on. {suggest_name(column, table.columns)}"
            )
    return [Condition.fit_column(column, table[column]) for column in columns]


def split_encoded_conditions(conditions: Sequence[Condition], encoded: Any) -> list[tuple[Condition, Any]]:
    """Return a pair of every condition and its slice (rows, condition.width) of `encoded`."""
    end_offsets = np.cumsum([condition.width for condition in conditions])
    return [
        (condition, encoded[:, end - condition.width : end])
        for condition, end in zip(conditions, end_offsets, strict=True)
    ]


def decode_conditions(conditions: Sequence[Condition], encoded: Any) -> dict[str, Any]:
    """Return the numeric conditions by column name, from a NumPy or JAX array. Unconditioned values are NaN."""
    where = encoded.__array_namespace__().where
    return {
        condition.column: where(encoding[:, 0] > 0, condition.centre + condition.spread * encoding[:, 1], np.nan)
        for condition, encoding in split_encoded_conditions(conditions, encoded)
        if condition.categories is None
    }


def encode_conditions(conditions: Sequence[Condition], table: pd.DataFrame) -> np.ndarray:
    """Return float32 (rows, total width). An absent column or a missing value is encoded as zeros (unconditioned)."""
    encodings = [
        condition.encode_values(table[condition.column])
        if condition.column in table
        else np.zeros((len(table), condition.width))
        for condition in conditions
    ]
    return np.concatenate([np.zeros((len(table), 0)), *encodings], axis=1, dtype=np.float32)
