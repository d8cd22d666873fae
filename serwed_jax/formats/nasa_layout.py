"""The tables and the frame geometry of the NASA wind estimation dataset, as torchgeo reads them."""

from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from serwed_jax.data.columns import SYNTHETIC_STORM, get_synthetic_mask
from serwed_jax.data.metadata import NASA_PIXEL_KM
from serwed_jax.formats.csv_tables import encode_csv

TABLE_NAMES = ("training_set_features.csv", "training_set_labels.csv")
SPLIT_COLUMN = "Storm ID"  # torchgeo's data module splits by it
_FRAME_KM = 366 * NASA_PIXEL_KM


class Canvas(NamedTuple):
    """An image that spans a NASA frame's distance, and holds a smaller frame at its centre, enlarged by `factor`."""

    side: int
    factor: int

    @classmethod
    def fit_frame(cls, frame_shape: tuple[int, ...], pixel_km: float | None) -> Self | None:
        """Return None if the scale is unknown, or if the frame spans at least that distance."""
        if not pixel_km or max(frame_shape[:2]) * pixel_km >= _FRAME_KM:
            return None
        factor = max(1, round(pixel_km / NASA_PIXEL_KM))
        return cls(round(_FRAME_KM * factor / pixel_km), factor)

    def embed_frame(self, pixels: np.ndarray) -> np.ndarray:
        canvas = np.zeros((self.side, self.side, 1), pixels.dtype)
        canvas[self._get_window(pixels.shape)] = pixels.repeat(self.factor, axis=0).repeat(self.factor, axis=1)
        return canvas

    def extract_frame(self, canvas: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        return canvas[self._get_window(shape)].reshape(shape[0], self.factor, shape[1], self.factor, 1).mean((1, 3))

    def _get_window(self, shape: tuple[int, ...]) -> tuple[slice, ...]:
        return tuple(
            slice((self.side - self.factor * size) // 2, (self.side + self.factor * size) // 2) for size in shape[:2]
        )


def make_file_stems(table: pd.DataFrame) -> list[str]:
    """Return the ids if all are safe, unique file names, otherwise row numbers: a user's id could contain a path."""
    ids = table.get("id", pd.Series([None], dtype="str"))
    are_ids_safe = ids.str.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}").all() and ids.str.lower().is_unique
    return list(ids) if are_ids_safe else [f"frame_{row:07d}" for row in range(len(table))]


def write_nasa_tables(table: pd.DataFrame, stems: list[str], path: Path) -> None:
    """Write the feature and label tables. Their consumers reject empty cells, so a missing time or ocean is 0."""
    nasa_table = table.reindex(columns=["storm", "relative_time", "ocean", "wind"]).astype(object)
    if "synthetic" in table:
        nasa_table["storm"] = nasa_table["storm"].mask(table["synthetic"] & nasa_table["storm"].isna(), SYNTHETIC_STORM)
    nasa_table = (
        nasa_table.fillna({"storm": "unknown", "relative_time": 0, "ocean": 0}).infer_objects().convert_dtypes()
    )
    nasa_table = nasa_table.rename(columns={"storm": "storm_id", "wind": "wind_speed"})
    nasa_table.insert(0, "image_id", stems)
    # As one storm, all samples could be assigned to the validation set.
    nasa_table[SPLIT_COLUMN] = nasa_table["storm_id"].mask(get_synthetic_mask(table), nasa_table["image_id"])
    (path / TABLE_NAMES[0]).write_bytes(encode_csv(nasa_table.drop(columns="wind_speed")))
    (path / TABLE_NAMES[1]).write_bytes(encode_csv(nasa_table[["image_id", "wind_speed"]]))
