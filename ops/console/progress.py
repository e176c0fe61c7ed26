"""What a long command shows on standard error: notes, and on a terminal a progress bar."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from freshrecall.ops.console.logs import printable

REDRAW_SECONDS = 0.1
EXPLAIN_SECONDS = 5  # a start that takes longer than this gets a note


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with the share that is done."""
    if not sys.stderr.isatty():
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    # No refresh thread: it would compete with the engine for the GIL.
    with Progress(
        *columns, console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False
    ) as bar:
        task, drawn = bar.add_task(label, total=1), 0.0

        def update(done: float) -> None:
            nonlocal drawn
            if time.monotonic() - drawn > REDRAW_SECONDS:
                drawn = time.monotonic()
                bar.update(task, completed=done, refresh=True)

        yield update


@contextmanager
def starting_engine() -> Iterator[None]:
    """Explains the wait, if there is one."""
    note = "Starting the engine. The first run compiles its kernels, which takes under a minute."
    timer = threading.Timer(EXPLAIN_SECONDS, say, [note])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def say(line: str) -> None:
    """Prints a note for people. Text from a file cannot send control codes to their terminal."""
    print(printable(line), file=sys.stderr)
