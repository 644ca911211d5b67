"""A graph as an executable: from the cache if it is there, else compiled and put there."""

from __future__ import annotations

import gc

import numpy as np

from mir.base import cache
from mir.base.mapping import release_pages
from mir.graph.fingerprint import Fingerprint, fingerprint
from mir.graph.graph import Graph
from mir.symbolic.dim import Dim

from .ir.plan import interpreter
from .ir.views import typical_values
from .runtime.executable import Executable
from .runtime.library import Build, build
from .runtime.toolchain import Toolchain

_WORTH_COLLECTING = 8 << 20
"""Bytes of packed weights above which a full garbage collection, which frees them, is worth its time."""


def executable_for(graph: Graph, toolchain: Toolchain) -> Executable:
    with cache.collection_paused():
        source = fingerprint(graph)
    if source is None:
        executable, _, addresses = _compile(graph, toolchain)
        return _linked(executable, addresses)
    key = cache.key_of("executable", source.digest, toolchain.fingerprint)
    if (cached := _cached(key, source)) is not None:
        return cached
    executable, built, addresses = _compile(graph, toolchain)
    is_stored = cache.store(key, (executable, built), source.files)
    for file in source.files:
        release_pages(np.asarray(memoryview(file)))
    if not is_stored or (cached := _cached(key, source)) is None:
        return _linked(executable, addresses)
    # The cached copy maps its weights, so processes share them. Only reference cycles hold the first copy.
    is_large = sum(stage.constant_bytes for stage in executable.stages()) > _WORTH_COLLECTING
    del executable
    if is_large:
        gc.collect()
    return cached


def _cached(key: str, source: Fingerprint) -> Executable | None:
    if (found := cache.fetch(key, source.files)) is None:
        return None
    executable, built = found
    for file in source.files:  # reading the scales of a cached import brings in the weights around them
        release_pages(np.asarray(memoryview(file)))
    addresses = built.addresses()
    return None if addresses is None else _linked(executable, addresses)


def _linked(executable: Executable, addresses: list[int]) -> Executable:
    for stage in executable.stages():
        stage.link(addresses)
    return executable


def _compile(graph: Graph, toolchain: Toolchain) -> tuple[Executable, Build, list[int]]:
    """The executable, not yet linked; its library; and the addresses of that library's functions."""
    # Importing these takes longer than the rest of a cached start.
    from .lowering.planner import has_unknown_ops, make_plan
    from .lowering.prepare import prepare

    if has_unknown_ops(graph):
        interpreter()(graph).run({})  # raises the error that lists them all
    prepared = prepare(graph)
    sizes = {size for op in prepared.walk() for value in op.outputs for size in value.shape or ()}
    with typical_values([size for size in sizes if isinstance(size, Dim)]):
        executable = Executable(make_plan(prepared, toolchain.target))
    stages = list(executable.stages())
    built, numbers, addresses = build(toolchain, (code for stage in stages for code in stage.codes))
    for stage in stages:
        stage.tabulate(numbers)
    return executable, built, addresses
