"""A run's record: all that is needed to rebuild its denoiser and to audit it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self
from zipfile import BadZipFile

import numpy as np
from pydantic import BaseModel

from serwed_jax.data.conditions import Condition
from serwed_jax.data.contexts import Contexts
from serwed_jax.data.metadata import Metadata
from serwed_jax.data.provenance import FrameSet, Provenance
from serwed_jax.data.scaling import Scaler
from serwed_jax.diffusion.components import Components
from serwed_jax.errors import SerwedError, summarise_error
from serwed_jax.noise.record import NOISE_FORMAT
from serwed_jax.physics.constraints import ConstraintRequest, Violation, resolve_constraints
from serwed_jax.physics.laws import BuiltInLaw
from serwed_jax.runs.checkpoints import CHECKPOINT_PATTERN
from serwed_jax.runtime.files import write_atomically, write_text
from serwed_jax.runtime.records import Fields, RecordFormat
from serwed_jax.settings.config import MAX_GUIDANCE, Config, get_legacy_settings

_ARRAYS_NAME = "arrays.npz"
_PROVENANCE_NAME = "provenance.json"


def _migrate_version_1(fields: Fields) -> Fields:
    """`default_step` stays "best", so that a seed gives the samples that it gave before. `guidance` had no limit."""
    added_fields = {"default_step": "best", "requested_holdout": None, "records_provenance": False}
    config = fields["config"] | {"guidance": min(fields["config"]["guidance"], MAX_GUIDANCE)}
    return fields | added_fields | {"config": config}


RUN_FORMAT = RecordFormat(
    kind="run",
    file_name="run.json",
    file_patterns=(
        r"(run\.json|arrays\.npz|provenance\.json|log\.jsonl)",
        CHECKPOINT_PATTERN,
        r"samples/step-\d{7,}\.png",
        r"tensorboard/events\.out\.tfevents\.[^/]+",
        *NOISE_FORMAT.nest_patterns(r"noise\.zarr"),
    ),
    unmarked_keys=("format_version", "config", "steps_per_epoch", "data_fingerprint", "training_storms"),
    migrations=(_migrate_version_1,),
)


class RunProvenance(BaseModel):
    seen: Provenance  # by the last checkpoint
    held_out: FrameSet  # counted as seen too, if another checkpoint is selected


class RunRecord(BaseModel):
    format_version: int = RUN_FORMAT.version
    config: Config
    minutes: float | None  # the time budget, if it set `total_steps`
    total_steps: int
    steps_per_epoch: int
    data_path: str | None
    data_fingerprint: str
    metadata: Metadata
    conditions: list[Condition]
    laws: list[BuiltInLaw]  # the built-in constraints that the data allows, as fitted on the training frames
    own_penalties: list[str]  # the names of the user's constraints that training was given
    contexts: Contexts | None
    context_table: list[dict[str, Any]]  # the paper's Table 5, of the training frames
    labels_are_wind_classes: bool
    training_storms: list[str]  # with those of the run that it started from
    held_out_storms: list[str]
    requested_holdout: list[str] | None  # None: chosen by `holdout_fraction`
    default_step: Literal["last", "best"] = "last"
    records_provenance: bool = True
    started_from: str | None
    versions: dict[str, str]


@dataclass(frozen=True)
class Run:
    """A run's record, and the arrays that were fitted on its training frames."""

    path: Path
    record: RunRecord
    scaler: Scaler
    spectrum: np.ndarray
    training_winds: np.ndarray
    held_out: np.ndarray  # one boolean per row of the dataset
    provenance: RunProvenance | None  # None for format version 1: see `real_frames.resolve_provenance`
    components: Components | None = None

    @classmethod
    def read_directory(cls, path: Path) -> Self:
        if not (path / RUN_FORMAT.file_name).is_file():
            problem = f"is not a run: it has no {RUN_FORMAT.file_name}" if path.exists() else "does not exist"
            raise SerwedError(f"{path} {problem}. Give a directory that `train()` wrote.")
        try:
            fields = RUN_FORMAT.read_record(path)
            record = RunRecord.model_validate(fields | {"config": get_legacy_settings() | fields["config"]})
            provenance = None
            if record.records_provenance:
                provenance = RunProvenance.model_validate_json((path / _PROVENANCE_NAME).read_bytes())
            with np.load(path / _ARRAYS_NAME, allow_pickle=False) as arrays:
                scaler = Scaler(*(arrays[name] for name in Scaler._fields))
                other_arrays = arrays["spectrum"], arrays["training_winds"], arrays["held_out"]
                components = None
                if record.config.network == "components":
                    components = Components(*(arrays[name] for name in Components._fields))
            return cls(path, record, scaler, *other_arrays, provenance, components)
        except (OSError, ValueError, KeyError, TypeError, EOFError, BadZipFile) as error:
            raise SerwedError(
                f"The run {path} is damaged ({summarise_error(error)}). Restore it from a copy."
            ) from error

    def write_record(self) -> None:
        """Write run.json first, since it marks the directory as a run. `is_run_recorded` also requires the arrays."""
        RUN_FORMAT.write_record(self.path, json.loads(self.record.model_dump_json()))
        if self.record.records_provenance and self.provenance:
            write_text(self.path / _PROVENANCE_NAME, self.provenance.model_dump_json())
        with write_atomically(self.path / _ARRAYS_NAME) as temporary_path:
            arrays = {"spectrum": self.spectrum, "training_winds": self.training_winds, "held_out": self.held_out}
            arrays |= self.components._asdict() if self.components else {}
            np.savez(temporary_path, allow_pickle=False, **arrays, **self.scaler._asdict())

    def make_violations(self, requested: ConstraintRequest) -> tuple[Violation, ...]:
        constraints = resolve_constraints(requested, self.record.laws)
        return tuple(Violation(constraint, self.scaler, self.record.conditions) for constraint in constraints)

    @property
    def condition_width(self) -> int:
        return sum(condition.width for condition in self.record.conditions)


def is_run_recorded(path: Path) -> bool:
    """Return False for a directory whose trainer was killed before it had recorded the run."""
    return (path / RUN_FORMAT.file_name).exists() and (
        (path / _ARRAYS_NAME).exists() or (path / "checkpoints").exists()
    )
