"""The record (`noise.json`) of a noise store's shape, seed, data fingerprint and progress."""

import math
from pathlib import Path
from typing import Self

from pydantic import BaseModel, Field

from serwed_jax.errors import SerwedError
from serwed_jax.runtime.records import RecordFormat
from serwed_jax.settings.config import Config

NOISE_FORMAT = RecordFormat(
    kind="noise store",
    file_name="noise.json",
    file_patterns=(r"noise\.json", r"zarr\.json", r"c(\.\d+)+(\.__lock)?"),
    unmarked_keys=("format_version", "shape", "seed", "data_fingerprint", "images_written"),
)


class StoreRecord(BaseModel):
    format_version: int = NOISE_FORMAT.version
    versions: dict[str, str] = Field(default_factory=dict)
    shape: tuple[int, ...]  # (image, t, H, W, C); with twins, image N + i is the twin of frame i
    seed: int
    data_fingerprint: str
    images_written: int = 0

    @classmethod
    def plan_store(cls, images_shape: tuple[int, ...], fingerprint: str, config: Config) -> Self:
        row_count = images_shape[0] * (2 if config.rotation == "twins" else 1)
        return cls(
            shape=(row_count, config.timesteps, *images_shape[1:]), seed=config.noise_seed, data_fingerprint=fingerprint
        )

    @classmethod
    def read_record(cls, store: Path) -> Self:
        if not (store / NOISE_FORMAT.file_name).is_file():
            raise SerwedError(f"There is no noise store at {store}. Write one with `write_noise()`.")
        try:
            return cls.model_validate(NOISE_FORMAT.read_record(store))
        except ValueError, KeyError, TypeError:
            raise SerwedError(
                f"{store / NOISE_FORMAT.file_name} is damaged. Delete the store, and write it again."
            ) from None

    def write_record(self, store: Path) -> None:
        NOISE_FORMAT.write_record(store, self.model_dump(mode="json"))

    @property
    def complete(self) -> bool:
        return self.images_written == self.shape[0]

    @property
    def size_bytes(self) -> int:
        return 4 * math.prod(self.shape)

    def require_match(self, expected: StoreRecord, store: Path) -> None:
        """Raise `SerwedError` unless this store provides the noise that `expected` describes.

        A store with twins also matches a run without them, which reads only its first half.
        """
        has_enough_rows = self.shape[0] >= expected.shape[0]
        if self.data_fingerprint != expected.data_fingerprint:
            difference = "it was written for other data"
        elif self.shape[1:] != expected.shape[1:] or not has_enough_rows:
            difference = f"its shape is {self.shape}, and these settings need {expected.shape}"
        elif self.seed != expected.seed:
            difference = f"it has noise_seed={self.seed}, and these settings have noise_seed={expected.seed}"
        else:
            return
        raise SerwedError(
            f"The noise store {store} does not match: {difference}. "
            "Write one with `write_noise()`, from the same data and settings."
        )
