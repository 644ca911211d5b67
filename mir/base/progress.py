"""Shows long work on a terminal. Quick work shows nothing, and neither does any work in a pipe."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from mir.base.errors import printable

if TYPE_CHECKING:
    from rich.console import RenderableType

_QUIET_SECONDS = 1.0
_REFRESH_SECONDS = 0.2


@dataclass
class Task:
    """The worker only counts up `done`. Drawing is left to another thread."""

    title: str
    total: int | None = None
    done: int = 0
    started: float = field(default_factory=time.monotonic)


_tasks: list[Task] = []  # those of the main thread, outermost first


@contextmanager
def progress(title: str, total: int | None = None) -> Iterator[Task]:
    """A line on stderr while the block runs. A block inside another gets a line below it."""
    task = Task(title, total)
    is_watched = _tasks or (sys.stderr is not None and sys.stderr.isatty())
    if not is_watched or threading.current_thread() is not threading.main_thread():
        yield task
        return
    with nullcontext() if _tasks else _display():
        _tasks.append(task)
        try:
            yield task
        finally:
            _tasks.pop()


@contextmanager
def _display() -> Iterator[None]:
    finished = threading.Event()
    painter = threading.Thread(target=_paint, args=(finished,), daemon=True)
    painter.start()
    try:
        yield
    finally:
        finished.set()
        painter.join()


def _paint(finished: threading.Event) -> None:
    if finished.wait(_QUIET_SECONDS):
        return
    from rich.console import Console
    from rich.live import Live

    # Results on stdout stay there. Messages on stderr go above the lines.
    with Live(
        console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False
    ) as live:
        while not finished.is_set():
            live.update(_lines(), refresh=True)
            finished.wait(_REFRESH_SECONDS)


def _lines() -> RenderableType:
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    lines = Table.grid(padding=(0, 2))
    for task in tuple(_tasks):
        if (seconds := time.monotonic() - task.started) >= _QUIET_SECONDS:
            count = (
                f"{task.done:,} of {task.total:,}" if task.total else f"{task.done:,}" if task.done else ""
            )
            bar = ProgressBar(task.total, task.done, width=24)
            lines.add_row(Text(printable(task.title)), bar, count, f"{seconds:.0f} s")
    return lines
