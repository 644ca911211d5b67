"""`mir.save`: finds the writer for a suffix, and gives it a scratch file.

A writer's module may also define `check_companion`, `count_operators`, `describe` and `as_written`.
"""

from __future__ import annotations

import inspect
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mir.base import registry
from mir.base.errors import MirError, located
from mir.base.files import PathLike, as_path, atomic_output, check_companion
from mir.base.progress import progress
from mir.graph.graph import Graph, expect_graph


def save(graph: Graph, path: PathLike, **options: Any) -> None:
    """Write a graph in the format that the suffix names. A failure leaves an existing file whole."""
    with saving(graph, path, **options):
        pass


@contextmanager
def saving(graph: Graph, path: PathLike, **options: Any) -> Iterator[Path]:
    """Gives the written file in a scratch folder. It moves into place if the block raises nothing.

    A writer's module may have a `check_companion` of its own, for the files that it writes beside that one.
    """
    expect_graph(graph)
    path = as_path(path)
    writer = writer_for(path)
    with located(path):
        try:
            inspect.signature(writer).bind(graph, path, **options)
        except TypeError as error:
            raise MirError(f"the {path.suffix} writer {error}.") from None
        with atomic_output(path, _hook(path, "check_companion") or check_companion) as scratch:
            with progress(f"Writing {path.name}"):
                writer(graph, scratch, **options)
            yield scratch


def operators_in(path: Path) -> int | None:
    """How many operators a written file holds, where its writer's module has a `count_operators`."""
    count = _hook(path, "count_operators")
    return None if count is None else int(count(path))


def description_of(path: Path) -> list[str]:
    """The lines that the writer's module has to say of a written file, if it has a `describe`."""
    describe = _hook(path, "describe")
    return describe(path).splitlines() if describe else []


def as_written(graph: Graph, path: Path) -> tuple[Graph, str]:
    """The graph with the arithmetic that such a file gives it, and a phrase for what a user loses by that."""
    hook = _hook(path, "as_written")
    return hook(graph) if hook else (graph, "")


def _hook(path: Path, name: str) -> Any:
    return getattr(sys.modules[writer_for(path).__module__], name, None)


def svg_of(graph: Graph) -> str:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "graph.svg")
        save(graph, path)
        return path.read_text(encoding="utf-8")


def writer_for(path: Path) -> Any:
    writer = registry.find("writers", path.suffix.lower())
    if writer is None:
        raise MirError(
            f"{path}: mir cannot write this kind of file. Use one of: {registry.suffixes('writers')}."
        )
    return writer
