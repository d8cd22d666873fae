"""The training log: one JSON object per line, with optional TensorBoard output of the same values."""

import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from serwed_jax.errors import SerwedError
from serwed_jax.runtime.files import translate_write_errors, write_text
from serwed_jax.runtime.records import Migration, migrate_fields

LOG_NAME = "log.jsonl"
_MIGRATIONS: tuple[Migration, ...] = ()


def read_log(run_directory: Path) -> list[dict[str, Any]]:
    """Return the migrated entries, ignoring an unterminated last line, which a killed process may have left.

    An entry without `format_version` has version 1.
    """
    path = run_directory / LOG_NAME
    text = path.read_text(encoding="utf-8") if path.exists() else ""
    try:
        entries = [{"format_version": 1} | json.loads(line) for line in text.split("\n")[:-1]]
    except (json.JSONDecodeError, TypeError) as error:
        raise SerwedError(f"{path} has a line that is not a JSON object. Delete that line, or the file.") from error
    return [migrate_fields(entry, _MIGRATIONS, path) for entry in entries]


def require_tensorboard() -> None:
    if find_spec("tensorboardX") is None:
        raise SerwedError("tensorboard=true requires the package tensorboardX. Install it: pip install tensorboardX")


class RunLog:
    def __init__(self, run_directory: Path, start_step: int, use_tensorboard: bool) -> None:
        """Open the log and drop the entries after `start_step`, because training repeats those steps."""
        self._path = run_directory / LOG_NAME
        entries = [entry for entry in read_log(run_directory) if entry["step"] <= start_step]
        write_text(self._path, "".join(json.dumps(entry) + "\n" for entry in entries))
        self.previous_elapsed_seconds = max((entry.get("seconds", 0) for entry in entries), default=0)
        self._summary_writer = None
        if use_tensorboard:
            from tensorboardX import SummaryWriter

            self._summary_writer = SummaryWriter(
                str(run_directory.resolve() / "tensorboard"), purge_step=start_step + 1
            )

    def add_entry(self, step: int, **values: Any) -> None:
        with translate_write_errors(self._path), self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"step": step, **values, "format_version": len(_MIGRATIONS) + 1}) + "\n")
        if self._summary_writer:
            for name, value in values.items():
                if isinstance(value, float):
                    self._summary_writer.add_scalar(name, value, step)

    def close(self) -> None:
        if self._summary_writer:
            self._summary_writer.close()
