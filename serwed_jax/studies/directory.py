"""A study's output directory: the saved plan and the cached intermediate results that it resumes from."""

import hashlib
import json
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from serwed_jax.errors import SerwedError, summarise_error
from serwed_jax.report.pages import list_report_paths, make_report_patterns
from serwed_jax.report.study_page import STUDY_FIGURE_NAMES, STUDY_TABLE_NAMES
from serwed_jax.runs.record import RUN_FORMAT, Run, is_run_recorded
from serwed_jax.runtime.files import write_atomically, write_text
from serwed_jax.runtime.outputs import Output
from serwed_jax.runtime.records import Fields, RecordFormat
from serwed_jax.settings.config import Config, get_legacy_settings, restore_saved_settings

BUILT_IN_SOURCE = "synthetic"
PREDICTIONS_NAME = "predictions.csv"
_SETTING_PREFIX = "generator "
_ATTRIBUTES_KEY = "estimator attributes"


def make_file_name(text: str) -> str:
    """Return a slug of `text` that is safe in a path, with a hash suffix that keeps distinct texts distinct."""
    return f"{re.sub('[^a-z0-9]+', '-', text.lower())[:40]}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def prefix_settings(settings: Fields) -> Fields:
    """Return the generator's `settings` under the keys that `plan.json` uses."""
    return {_SETTING_PREFIX + name: value for name, value in settings.items()}


def describe_estimator(estimator: object) -> Fields:
    """Return the plan's entries for `estimator`: its `repr`, or else its type and its scalar attributes."""
    if " at 0x" not in repr(estimator):
        return {"detector": repr(estimator)}
    attributes = getattr(estimator, "__dict__", {}).items()
    return {
        "detector": type(estimator).__qualname__,
        _ATTRIBUTES_KEY: {name: repr(value) for name, value in attributes if value is None or np.isscalar(value)},
    }


def _migrate_version_1(plan: Fields) -> Fields:
    """Version 1 split by literal storm id, so its folds hold only if no ids merge. Its arms had one length."""
    return plan | {"merged_storms": [], "holdout": None, "arms_version": 1, "chooses_lengths": False}


_FOLD_PATTERN = r"fold-\d+(-strong-\d+)?"
_NAME_PATTERN = r"[a-z0-9-]*-[0-9a-f]{6}"
STUDY_FORMAT = RecordFormat(
    kind="study",
    file_name="plan.json",
    file_patterns=(
        r"(plan\.json|study\.json|predictions\.csv)",
        *make_report_patterns(STUDY_FIGURE_NAMES, STUDY_TABLE_NAMES),
        rf"{_FOLD_PATTERN}/(calibration\.npy|(readings|lengths)/{_NAME_PATTERN}-\d+\.npy|samples/{_NAME_PATTERN}-(added|everyday)\.npz)",
        rf"{_FOLD_PATTERN}/sources/(?!{make_file_name(BUILT_IN_SOURCE)}){_NAME_PATTERN}(/.+)?",
        *RUN_FORMAT.nest_patterns(rf"{_FOLD_PATTERN}/sources/{make_file_name(BUILT_IN_SOURCE)}"),
    ),
    unmarked_keys=("format_version", "data", "folds", "rare_storms", "detector", "generator network"),
    migrations=(_migrate_version_1,),
)


def peek_saved_plan(output: Output) -> Fields:
    """Return the plan that `output` resumes, or none. `open_study` reports a damaged or different plan."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        return {} if output.force else _read_plan(output.path)
    return {}


def restore_generator_settings(saved_plan: Fields, config: Config) -> Config:
    """Return `config` as the study with `saved_plan` resumes it."""
    with suppress(ValueError, KeyError, TypeError):
        settings = {name: saved_plan[_SETTING_PREFIX + name] for name in Config.model_fields}
        return restore_saved_settings(config, settings)
    return config


def copy_trained_settings(output: Output, config: Config) -> Config:
    """Return `config` as the study's first generator resolved it, so that a new release trains the same network."""
    run_paths = [] if output.force else sorted(output.path.glob(f"fold-*/sources/{make_file_name(BUILT_IN_SOURCE)}"))
    if run_path := next(filter(is_run_recorded, run_paths), None):
        return restore_saved_settings(config, Run.read_directory(run_path).record.config.model_dump())
    return config


def open_study(output: Output, plan: dict[str, Any]) -> None:
    """Start a study in the locked `output`, or check that its saved plan equals `plan`."""
    output_directory, plan = output.path, json.loads(json.dumps(plan))
    plan_path = output_directory / STUDY_FORMAT.file_name
    record = json.loads(plan_path.read_bytes()) if plan_path.exists() else None
    if record:
        _require_report_ownership(output_directory, record)
    if output.force or record is None:
        output.delete_earlier_files(STUDY_FORMAT.file_name)
        STUDY_FORMAT.write_record(output_directory, plan)
        return
    try:
        saved_plan = _read_plan(output_directory)
    except (ValueError, KeyError, TypeError) as error:
        raise SerwedError(
            f"The plan in {output_directory} is damaged ({summarise_error(error)}). Restart with `force=True`."
        ) from None
    saved_plan.setdefault(_ATTRIBUTES_KEY, plan.get(_ATTRIBUTES_KEY))  # plans of format version 1 lack it
    if differences := [
        f"{name}={value} differs from the saved {name}={saved_plan.get(name)}"
        for name, value in plan.items()
        if saved_plan.get(name) != value
    ]:
        raise SerwedError(
            f"Cannot resume {output_directory}: {'; '.join(differences)}.\n"
            "Restore the saved values, change `out`, or restart with `force=True`."
        )
    if record.get("files") != list(STUDY_FORMAT.file_patterns):  # it must list the files that this version writes
        write_text(plan_path, json.dumps(record | {"files": STUDY_FORMAT.file_patterns}, indent=2))


def _read_plan(output_directory: Path) -> Fields:
    return prefix_settings(get_legacy_settings()) | STUDY_FORMAT.read_record(output_directory)


def _require_report_ownership(output_directory: Path, record: Fields) -> None:
    """Raise `SerwedError` if a figure or a table would replace a file that an older study's `record` does not list."""
    for name in (*list_report_paths(STUDY_FIGURE_NAMES, STUDY_TABLE_NAMES), PREDICTIONS_NAME):
        is_listed = any(re.fullmatch(pattern, name) for pattern in record.get("files", ()))
        if (output_directory / name).exists() and not is_listed:
            raise SerwedError(
                f"{output_directory / name} is not part of the earlier study, and the report would replace it. Move it."
            )


def load_or_compute_array(path: Path, compute_array: Callable[[], np.ndarray]) -> np.ndarray:
    """Return the array cached at `path`, after saving `compute_array()` there if the file is missing."""
    if not path.exists():
        values = compute_array()
        with write_atomically(path) as temporary_path:
            np.save(temporary_path, values, allow_pickle=False)
    try:
        return np.load(path, allow_pickle=False)
    except OSError, ValueError, EOFError:
        raise SerwedError(f"{path} is damaged. Delete it and resume the study to recompute it.") from None
