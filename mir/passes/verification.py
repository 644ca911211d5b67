"""Checks by running that passes changed no result, and finds the rewrite that did."""

from __future__ import annotations

import bisect
import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mir import ops
from mir.base.errors import MirError
from mir.core.types import Array, is_float
from mir.graph.graph import Graph
from mir.passes.lower_quantization import lower_quantization
from mir.passes.pipeline import STANDARD, run_passes
from mir.rewrite import Rule
from mir.runtime.run import run
from mir.runtime.samples import random_inputs

TOLERANCE = 1e-4


class _Stop(Exception):  # noqa: N818  (no error: it ends a replay early)
    pass


def verify_passes(
    graph: Graph, passes: Sequence[str | Rule] | None, feeds: Mapping[str, Array] | None
) -> None:
    graph = graph.copy()
    _seed_random_draws(graph)
    # One is meant to change results, and one decides ties as engines do. The others are held to theirs.
    chosen = STANDARD if passes is None else passes
    if "dequantize" in chosen:
        run_passes(graph, ["dequantize"], lambda change: None)
    inputs = random_inputs(graph) if feeds is None else feeds
    if "quantization" in chosen:
        _raise_and_verify(graph, inputs)
    expected = run(graph, inputs)
    changes: list[str] = []

    def after(count: int | None) -> Graph:
        """The graph after that many changes. Passes are deterministic, so they can be replayed."""
        edited = graph.copy()
        changes.clear()

        def observe(change: str) -> None:
            changes.append(change)
            if len(changes) == count:
                raise _Stop

        with contextlib.suppress(_Stop):
            run_passes(edited, passes, observe)
        return edited

    def fault_after(count: int | None) -> str | None:
        return _fault(after(count), inputs, expected)

    if fault_after(None) is not None:
        counts = range(1, len(changes) + 1)
        first = counts[bisect.bisect_left(counts, True, key=lambda count: fault_after(count) is not None)]
        fault = fault_after(first)
        raise MirError(f"{changes[-1]} {fault}. Leave that pass out, and report it if it is one of mir's.")


def _raise_and_verify(graph: Graph, inputs: Mapping[str, Array]) -> None:
    """Runs the quantization pass. Lowered to QDQ form again, its result must decide even ties as before."""
    before, changes = graph.copy(), list[str]()
    run_passes(graph, ["quantization"], changes.append)
    if changes:
        after = graph.copy()
        lower_quantization(before)
        lower_quantization(after)
        if (fault := _fault(after, inputs, run(before, inputs))) is not None:
            raise MirError(f"pass 'quantization' {fault}. Leave that pass out, and report it.")


def _fault(graph: Graph, inputs: Mapping[str, Array], expected: Mapping[str, Array]) -> str | None:
    """How the graph's results differ from those expected, as the rest of a sentence. None if they agree."""
    try:
        actual = run(graph, inputs)
    except MirError as error:
        return f"made the model fail: {error}"
    faults = (
        f"changed '{name}': {how}" for name in expected if (how := _difference(actual[name], expected[name]))
    )
    return next(faults, None)


def _seed_random_draws(graph: Graph) -> None:
    for seed, op in enumerate(list(graph.walk())):
        if isinstance(op, ops.Random) and op.seed is None and (owner := op.graph) is not None:
            owner.replace_all_uses(op.output, owner.add(op.copy_with_inputs(op.inputs, seed=seed), before=op))
            owner.erase(op)


def _difference(actual: Any, expected: Any) -> str | None:
    if isinstance(expected, list):
        if len(actual) != len(expected):
            return f"it holds {len(actual)} tensors, not {len(expected)}"
        return next(filter(None, map(_difference, actual, expected)), None)
    if expected is None or actual is None:
        return None if actual is expected else "one optional is empty, and the other is not"
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"it is {actual.dtype}{list(actual.shape)}, not {expected.dtype}{list(expected.shape)}"
    if is_float(expected.dtype):
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        agree = np.isclose(actual, expected, rtol=0, atol=TOLERANCE * largest, equal_nan=True)
    else:
        agree = actual == expected
    if np.all(agree):
        return None
    place = np.unravel_index(np.argmin(agree), expected.shape)
    return f"element {list(map(int, place))} is {actual[place]:.7g}, not {expected[place]:.7g}"
