"""Saves a graph, and lets the file replace the old one only if it computes what the source does."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from mir.base import registry
from mir.base.errors import LimitError, MirError
from mir.core.types import Array
from mir.debug.compare.inputs import SharedInputs
from mir.debug.verify.built import verify_built
from mir.debug.verify.by_op import Measurement, UnverifiableError, WrongFileError, verify_graph
from mir.graph.graph import Graph
from mir.graph.save import as_written, saving
from mir.importing.load import load_beside


def save_verified(
    source: Graph,
    graph: Graph,
    path: Path,
    options: Mapping[str, Any],
    *,
    feeds: Mapping[str, Array],
    seed: int = 0,
) -> str:
    """Saves `graph`, which is `source` after any passes. Gives "verified ..." or "not verified ...".

    Inputs that `feeds` lack are made up. Raises WrongFileError if an op is wrong on its own.
    """
    if feeds:  # Feeds that do not fit are the caller's mistake, and no reason to go without the check.
        SharedInputs(source, source).steps(feeds, seed, 1)
    with saving(graph, path, **options) as scratch:
        try:
            measurement = _verify(source, graph, scratch, options, feeds, seed)
        except UnverifiableError as error:
            return f"not verified: {' '.join(str(error).split())}"
        return measurement.summary(is_made_up=len(feeds) < len(source.inputs))


def _verify(
    source: Graph, graph: Graph, path: Path, options: Mapping[str, Any], feeds: Mapping[str, Array], seed: int
) -> Measurement:
    suffix = path.suffix.lower()
    if (runner := registry.find("runners", suffix)) is not None:
        if graph is not source:
            verify_graph(source, graph, feeds, seed, "the optimised model")
        return verify_built(source, graph, path, options, runner, feeds, seed)
    if registry.find("readers", suffix) is None:
        raise UnverifiableError(f"mir cannot read {suffix} files back")
    try:
        read_back = load_beside(path, graph)
    except LimitError as error:
        raise UnverifiableError(str(error).removeprefix(f"{path}: ")) from error
    except MirError as error:
        raise WrongFileError(f"It cannot be read back: {str(error).removeprefix(f'{path}: ')}") from error
    expected, caveat = as_written(source, path)
    return replace(verify_graph(expected, read_back, feeds, seed, "the file"), caveat=caveat)
