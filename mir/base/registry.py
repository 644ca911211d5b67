"""Readers, writers and executors are entry points: loaded when used, and open to other packages."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

Group = Literal["readers", "writers", "executors", "lowerings", "oracles", "runners", "printers"]


@functools.cache
def _installed() -> Any:
    """The entry points of every package, which are slow to list."""
    from importlib.metadata import entry_points  # slow to import

    return entry_points()


@functools.cache
def _entry_points(group: Group) -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in _installed().select(group=f"mir.{group}")}


def names(group: Group) -> list[str]:
    return sorted(_entry_points(group))


def find(group: Group, name: str) -> Any | None:
    entry = _entry_points(group).get(name)
    return None if entry is None else entry.load()


def suffixes(group: Group) -> str:
    return " ".join(name for name in names(group) if name.rfind(".") == 0)


def get(group: Group, name: str) -> Any:
    """One of mir's own entry points, which only a broken installation lacks."""
    return _entry_points(group)[name].load()
