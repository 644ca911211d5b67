"""How a written file that mir cannot read, such as C, is run. Runners are the entry points `mir.runners`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

from mir.base.errors import MirError
from mir.core.types import Array
from mir.graph.graph import Graph

BuiltModel = Callable[[Sequence[dict[str, Array]]], list[dict[str, Array]]]
"""Takes the feeds of some steps, and gives the outputs of each. It starts from the initial state."""

Runner = Callable[[Path, Graph], BuiltModel]
"""Builds the file that a graph was saved to. A MirError means that the file is at fault."""


class UnavailableError(MirError):
    """The file may be right, but cannot be run on this machine."""
