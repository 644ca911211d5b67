"""Printing. Names come from model files, so none of their characters may act on the terminal."""

from __future__ import annotations

import json
import logging
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager

import click

from mir import Graph, ops
from mir.base.errors import printable
from mir.core.weights import MissingArray


def echo(text: str = "") -> None:
    click.echo("\n".join(map(printable, text.split("\n"))))


def echo_json(data: object) -> None:
    click.echo(json.dumps(data, indent=2))


def heading(text: str) -> None:
    click.secho(f"\n{printable(text)}", bold=True)


def table(
    rows: Iterable[Sequence[object]], *, header: Sequence[str] = (), right: Collection[int] = ()
) -> None:
    """Print indented, aligned columns. `right` holds the numbers of those that are aligned to the right."""
    from rich.cells import cell_len

    lines = [[printable(str(cell)) for cell in row] for row in ([header, *rows] if header else rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for number, line in enumerate(lines):
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths)]
        cells = [
            gap + cell if index in right else cell + gap for index, (cell, gap) in enumerate(zip(line, gaps))
        ]
        click.secho(f"  {'  '.join(cells)}".rstrip(), dim=True if header and number == 0 else None)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def op_count(graph: Graph) -> int:
    return sum(not isinstance(op, ops.Constant) for op in graph.walk())


def missing_weights(graph: Graph) -> list[str]:
    """Why weights are absent, each reason once."""
    arrays = (op.data for op in graph.walk() if isinstance(op, ops.Constant))
    return list(dict.fromkeys(array.reason for array in arrays if isinstance(array, MissingArray)))


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        kind = "warning" if record.levelno >= logging.WARNING else "note"
        click.echo(f"{kind}: {printable(record.getMessage())}", err=True)


@contextmanager
def notices() -> Iterator[None]:
    """Show mir's log, from INFO up, and Python's warnings as single lines on stderr."""
    logger, handler = logging.getLogger("mir"), _Notes()
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: logger.warning("%s", message)
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
