"""The package logger, and a progress bar on standard error that is shown only in a terminal or notebook."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

logger = logging.getLogger("serwed_jax")


@contextmanager
def show_progress(title: str, total: int, completed: int = 0) -> Iterator[Callable[..., None]]:
    """Show a bar that starts at `completed` of `total`, and yield the callback `advance(count, note="")`."""
    console = Console(stderr=True)
    bar = Progress(
        TextColumn(title),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("left  {task.fields[note]}"),
        console=console,
        disable=not (console.is_terminal or console.is_jupyter),
        transient=True,
        refresh_per_second=2,
    )
    task = bar.add_task(title, total=total, completed=completed, note="")
    with bar:
        yield lambda count, **fields: bar.update(task, advance=count, **fields)


def track_blocks[Block: Sized](title: str, blocks: Iterable[Block], row_count: int) -> Iterator[Block]:
    """Yield `blocks`, with a bar that counts their rows."""
    with show_progress(title, row_count) as advance:
        for block in blocks:
            advance(len(block))
            yield block
