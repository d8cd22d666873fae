"""The files of an estimator's directory, and its record."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict

from serwed_jax.data.metadata import Metadata
from serwed_jax.data.provenance import Gap
from serwed_jax.errors import SerwedError, summarise_error
from serwed_jax.estimator.augmentation import MAX_BRIGHTNESS_CHANGE, MAX_LOG_ZOOM, SAMPLE_DISTORTION
from serwed_jax.estimator.calibration import Calibration
from serwed_jax.estimator.novelty import NoveltyDetector
from serwed_jax.estimator.scales import Scales
from serwed_jax.report.estimator_page import ESTIMATOR_FIGURE_NAMES, ESTIMATOR_TABLE_NAMES
from serwed_jax.report.pages import make_report_patterns
from serwed_jax.runs.checkpoints import CHECKPOINT_PATTERN
from serwed_jax.runs.record import RUN_FORMAT
from serwed_jax.runtime.records import RecordFormat

GENERATOR_NAME = "generator"
SAMPLES_NAME = "samples.npz"
METRICS_NAME = "metrics.json"
ESTIMATOR_FORMAT = RecordFormat(
    kind="estimator",
    file_name="estimator.json",
    file_patterns=(
        r"(estimator\.json|metrics\.json|log\.jsonl|samples\.npz)",
        CHECKPOINT_PATTERN,
        *make_report_patterns(ESTIMATOR_FIGURE_NAMES, ESTIMATOR_TABLE_NAMES),
        *RUN_FORMAT.nest_patterns(GENERATOR_NAME),
    ),
)


class Recipe(BaseModel):
    """The hyperparameters. A record stores them, so that other defaults change no saved estimator."""

    model_config = ConfigDict(frozen=True)

    fold_members: int = 4  # each trains on the real frames, except one fold of the storms
    full_members: int = 2  # each trains on all storms, and on the samples
    width: int = 32
    blocks: int = 3
    lr: float = 6e-3
    weight_decay: float = 0.1
    balance: float = 0.5  # real frames are drawn by their wind's frequency to the power of minus this
    zoom: float = MAX_LOG_ZOOM  # the largest logarithm of the zoom factor
    shift: float = 0.02  # in frame widths
    brightness: float = MAX_BRIGHTNESS_CHANGE  # the largest change of gain, and of offset in standard deviations
    sample_share: float = 0.5  # of a full member's batch
    sample_distortion: float = SAMPLE_DISTORTION  # the factor of `zoom` and `brightness` for samples

    @property
    def members(self) -> int:
        return self.fold_members + self.full_members


class FitRequest(BaseModel):
    """What a resumed fit must repeat. The field names appear in the message that lists differences."""

    data: str  # the dataset's fingerprint
    run: str | None  # the hash of the given generator's weights
    real_only: bool
    holdout: list[str]
    strong: float
    steps: int | None
    minutes: float | None
    seed: int


class EstimatorRecord(BaseModel):
    request: FitRequest
    recipe: Recipe
    metadata: Metadata
    frame_shape: tuple[int, ...]
    scales: Scales
    novelty: NoveltyDetector
    wind_range: tuple[float, float]  # of the training frames, in knots
    total_steps: int  # 0 until a warm-up has converted `minutes` into steps
    training_storms: list[str]
    doubts: list[Gap]  # why the held-out storms are not proven to be unseen
    sample_count: int = 0
    calibration: Calibration | None = None  # None until the fit is finished

    @property
    def seed(self) -> int:
        return self.request.seed

    @property
    def predicting_members(self) -> slice:
        """With samples, the fold members are worse than the full ones, and serve only for calibration."""
        return slice(self.recipe.fold_members if self.sample_count else 0, None)

    @classmethod
    def read_directory(cls, path: Path) -> Self:
        if not (path / ESTIMATOR_FORMAT.file_name).is_file():
            problem = f"has no {ESTIMATOR_FORMAT.file_name}" if path.exists() else "does not exist"
            raise SerwedError(f"{path} {problem}. Give a directory that `fit_estimator()` wrote.")
        try:
            return cls.model_validate(ESTIMATOR_FORMAT.read_record(path))
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise SerwedError(
                f"The estimator {path} is damaged ({summarise_error(error)}). Restore it from a copy."
            ) from error

    def save_changes(self, path: Path, **changes: object) -> Self:
        """Write this record with `changes` into the directory `path`, and return it."""
        record = self.model_copy(update=changes)
        ESTIMATOR_FORMAT.write_record(path, record.model_dump(mode="json"))
        return record
