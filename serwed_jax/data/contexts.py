"""The paper's ten contexts: a Gaussian mixture on standardised (basin, storm age)."""

from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from serwed_jax.errors import SerwedError

CONTEXT_COUNT = 10


def find_basin_column(table: pd.DataFrame) -> str | None:
    """Return the name of the basin column, or None if it or a numeric `relative_time` is absent."""
    if "relative_time" not in table or not pd.api.types.is_numeric_dtype(table["relative_time"]):
        return None
    return next((name for name in ("ocean", "basin") if name in table), None)


class Contexts(BaseModel):
    """A fitted Gaussian mixture with diagonal covariances. Components are ordered by basin, then by storm age."""

    basins: list[str]
    centre: list[float]
    spread: list[float]
    weights: list[float]
    means: list[list[float]]
    variances: list[list[float]]

    @classmethod
    def fit_clusters(cls, table: pd.DataFrame) -> Self:
        from sklearn.mixture import GaussianMixture

        column = find_basin_column(table)
        if column is None:
            raise SerwedError(
                "Contexts require the columns 'relative_time' and 'ocean' (or 'basin'). Condition on 'label' instead."
            )
        basins = sorted(table[column].dropna().astype("str").unique())
        features = _compute_features(table, basins)
        features = features[np.isfinite(features).all(axis=1)]
        if not len(features):
            raise SerwedError(f"No frame has both 'relative_time' and '{column}', so contexts cannot be fitted.")
        order = np.lexsort(features.T[::-1])
        features = features[order]  # the fit must not depend on row order
        centre, spread = features.mean(axis=0), features.std(axis=0)
        spread[spread == 0] = 1
        component_count = min(CONTEXT_COUNT, len(np.unique(features, axis=0)))
        mixture = GaussianMixture(component_count, covariance_type="diag", random_state=0).fit(
            (features - centre) / spread
        )
        order = np.lexsort((mixture.means_[:, 1], mixture.means_[:, 0].round(3)))
        return cls(
            basins=basins,
            centre=centre.tolist(),
            spread=spread.tolist(),
            weights=mixture.weights_[order].tolist(),
            means=mixture.means_[order].tolist(),
            variances=mixture.covariances_[order].tolist(),
        )

    def assign_contexts(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return `table` with a `context` column, which is missing where the basin or the storm age is unknown."""
        if find_basin_column(table) is None:
            return table
        features = (_compute_features(table, self.basins) - self.centre) / self.spread
        variances = np.array(self.variances)
        deviance = ((features[:, None] - self.means) ** 2 / variances + np.log(variances)).sum(axis=-1)
        best_components = (np.log(self.weights) - deviance / 2).argmax(axis=1)
        context = pd.Series(best_components, index=table.index, dtype="Int64")
        return table.assign(context=context.where(np.isfinite(features).all(axis=1)))


def _compute_features(table: pd.DataFrame, basins: list[str]) -> np.ndarray:
    """Return (rows, 2): the index in `basins`, and the storm age in seconds."""
    basin = table[find_basin_column(table)].astype("str").map({name: code for code, name in enumerate(basins)})
    return np.stack([basin.to_numpy(dtype=float), table["relative_time"].to_numpy(dtype=float)], axis=1)


def summarise_contexts(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Return the statistics of the paper's Table 5 per context. `table` must have a `context` column."""
    basin_column = find_basin_column(table)

    def compute_mean(rows: pd.DataFrame, column: str, divisor: float = 1) -> float | None:
        return round(float(rows[column].mean()) / divisor, 1) if column in rows and rows[column].count() else None

    return [
        {
            "context": context,
            "basin": next(iter(rows[basin_column].mode().astype("str")), None) if basin_column else None,
            "mean_age_hours": compute_mean(rows, "relative_time", 3600),
            "mean_wind": compute_mean(rows, "wind"),
            "frames": len(rows),
            "storms": int(rows["storm"].nunique()) if "storm" in rows else None,
        }
        for context, rows in table.groupby(table["context"].astype(object))
    ]
