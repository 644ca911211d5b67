"""Imported graphs in the cache, so that a model that was compiled once is not imported again."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from mir.base import cache
from mir.base.errors import MirError
from mir.base.mapping import MappedFile
from mir.graph.copying import restore, snapshot
from mir.graph.graph import Graph
from mir.graph.read_options import ReadOptions

_UNSAVED: weakref.WeakKeyDictionary[Graph, Callable[[], None]] = weakref.WeakKeyDictionary()


class SourceFiles(Protocol):
    """The files that an import reads, by names of the reader's choice."""

    def file(self, name: str) -> MappedFile | None: ...

    def names(self) -> list[str]:
        """Those that were asked for so far."""


class OneFile(NamedTuple):
    mapped: MappedFile

    def file(self, name: str) -> MappedFile:
        return self.mapped

    def names(self) -> list[str]:
        return [""]


def cached_import(
    identity: bytes,
    files: SourceFiles,
    options: ReadOptions,
    read: Callable[[], Graph],
    fits: Callable[[Graph], bool] = lambda graph: True,
) -> Graph:
    """The graph that `read` gives. With the files, `identity` must cover all that it depends on.

    The files are hashed only if a model of this identity was remembered. `fits` says whether a pickle holds
    all of a graph.
    """
    key = cache.key_of("import", identity, options.identity)
    source = None if (names := cache.fetch(key)) is None else _source(key, files, names)
    with cache.collection_paused():
        if source and (found := cache.fetch(*source)) is not None:
            graph = restore(found[0])
            graph.source_ops += found[1]
            return graph
    graph = read()
    if fits(graph):
        _UNSAVED[graph] = functools.partial(_save, key, files, (snapshot(graph), list(graph.source_ops)))
    return graph


def remember_import(graph: Graph) -> None:
    """Caches the graph as its reader gave it, whatever was done to it since."""
    if (save := _UNSAVED.pop(graph, None)) is not None:
        save()


def _save(key: str, files: SourceFiles, content: Any) -> None:
    if (source := _source(key, files, files.names())) and cache.store(source[0], content, source[1]):
        cache.store(key, files.names())


def _source(key: str, files: SourceFiles, names: Sequence[str]) -> tuple[str, list[MappedFile]] | None:
    """The key of the graph and its files, or None if one of them is absent or empty."""
    try:
        mapped = [file for name in names if (file := files.file(name)) is not None]
        digests = [file.digest for file in mapped]
    except (MirError, OSError):
        return None
    return (cache.key_of(key, *names, *digests), mapped) if len(mapped) == len(names) else None
