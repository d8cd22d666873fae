"""Exception and warning classes, and helpers that format their messages."""

import difflib
import warnings
from collections.abc import Iterable


class SerwedError(Exception):
    """An error that the user can correct, such as invalid input. The message names the cause and the remedy.

    Example:
        >>> try:
        ...     serwed_jax.load_dataset("missing.npz")
        ... except serwed_jax.SerwedError as error:
        ...     print(error)
        missing.npz does not exist. Check the path, or create the dataset with `prepare()`.
    """


class SerwedWarning(UserWarning):
    """A warning about a result that is valid but has a caveat, such as frames that were skipped.

    Example:
        >>> import warnings
        >>> with warnings.catch_warnings(action="ignore", category=serwed_jax.SerwedWarning):
        ...     warnings.warn("This warning is suppressed.", serwed_jax.SerwedWarning)
        >>> issubclass(serwed_jax.SerwedWarning, UserWarning)
        True
    """


class Interrupted(KeyboardInterrupt):
    """Raised when the signal `signal_number` stops an operation, after its state has been saved."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


def warn_user(message: str) -> None:
    warnings.warn(message, SerwedWarning, stacklevel=3)


def format_list(items: Iterable[object], max_items: int = 12) -> str:
    """Join at most `max_items` items for a one-line message: 'a, b, c and 40 more'."""
    names = [str(item) for item in items]
    overflow_text = f" and {len(names) - max_items} more" if len(names) > max_items else ""
    return ", ".join(names[:max_items]) + overflow_text if names else "none"


def group_by_reason(skipped: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """Return the items of the (item, reason) pairs for each reason."""
    items_by_reason: dict[str, list[str]] = {}
    for item, reason in skipped:
        items_by_reason.setdefault(reason, []).append(item)
    return items_by_reason


def suggest_name(name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence that suggests the closest match to `name`, or lists `valid_names` if none is close."""
    valid_names = list(valid_names)
    matches = difflib.get_close_matches(name, valid_names, n=1)
    return f"Did you mean {matches[0]}?" if matches else f"Choose from: {format_list(valid_names)}."


def summarise_error(error: BaseException) -> str:
    """Return the first line of `error`, truncated to 200 characters, for use inside another message."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:200]


def escape_control_characters(text: str) -> str:
    """Escape non-printable characters except newlines, so that user input cannot inject terminal control sequences."""
    return "".join(
        character if character.isprintable() or character == "\n" else repr(character)[1:-1] for character in text
    )
