"""The `serwed` command. User errors print one or two lines and exit with status 2."""

import atexit
import gc
import logging
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from serwed_jax.cli import commands, estimator_commands  # noqa: F401 (importing them registers the commands)
from serwed_jax.cli.application import app
from serwed_jax.cli.translation import translate_parameters
from serwed_jax.errors import SerwedError, SerwedWarning, escape_control_characters


def main(arguments: Sequence[str] | None = None) -> None:
    # Collecting garbage while the libraries load, and again at exit, takes a third of a short command's time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    sys.unraisablehook = _show_unraisable
    logger, handler = logging.getLogger("serwed_jax"), _StandardErrorHandler()
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logger.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            app(args=arguments, prog_name="serwed")
    except SerwedError as error:
        _exit_with_error(str(error))
    except MemoryError:
        _exit_with_error("Out of memory. Use fewer or smaller frames, or a smaller batch_size.")
    except OSError as error:
        _exit_with_error(f"{error.filename or 'A file'}: {error.strerror or error}.")
    except (RuntimeError, ValueError) as error:  # JAX raises either type, depending on where the allocation fails
        if not str(error).startswith("RESOURCE_EXHAUSTED"):
            raise
        _exit_with_error(
            "The device is out of memory. Lower batch_size or device_data_mb, or raise batch_parts, with --set."
        )
    finally:
        logger.removeHandler(handler)


class _StandardErrorHandler(logging.Handler):
    """Looks standard error up at each line, so that lines appear above a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        print(_format_message(record.getMessage()), file=sys.stderr)


def _show_warning(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
    print(
        f"{'Note' if category is SerwedWarning else category.__name__}: {_format_message(str(message))}",
        file=sys.stderr,
    )


def _show_unraisable(event: Any) -> None:
    """After one write of a checkpoint fails, the pending ones report to a closed event loop. Ignore those."""
    if str(event.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(event)


def _exit_with_error(message: str) -> None:
    print(f"Error: {_format_message(message)}", file=sys.stderr)
    sys.exit(2)


def _format_message(message: str) -> str:
    return escape_control_characters(translate_parameters(message))
