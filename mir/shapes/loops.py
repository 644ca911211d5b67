"""A loop's trip count, and the limit on passes of inference over nested loops."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from mir import ops
from mir.base.errors import LimitError
from mir.base.limits import MAX_WIDENED_LOOPS
from mir.core.value import Value
from mir.symbolic.dim import Size, maximum

if TYPE_CHECKING:
    from mir.graph.graph import Graph

_MAX_PASSES = 2**MAX_WIDENED_LOOPS
_passes = ContextVar("passes", default=1)


def body_results(op: ops.Loop | ops.Scan, body: Graph) -> tuple[Value, ...]:
    """The outputs that are carried, and then those that are collected."""
    return body.outputs[1:] if isinstance(op, ops.Loop) else body.outputs


def iteration_count(op: ops.Loop | ops.Scan) -> Size | None:
    """None where it depends on data."""
    if isinstance(op, ops.Scan):
        scanned = op.arguments[op.carried_count : op.carried_count + op.scanned_count]
        return next((value.shape[0] for value in scanned if value.shape), None)
    (trips,) = op.trip_count.type.contents or (None,)
    never_stops = op.condition.type.contents == op.body.outputs[0].type.contents == (1,)
    return maximum(trips, 0) if never_stops and trips is not None else None


@contextmanager
def subgraph_pass(number: int) -> Iterator[None]:
    """Each pass over a subgraph repeats all the passes over those inside it, so the numbers multiply."""
    passes = _passes.get() * number
    if passes > _MAX_PASSES:
        raise LimitError(
            f"its shapes take more than {_MAX_PASSES} passes to settle, which is the limit. "
            f"That happens where loops whose variables change shape nest more than {MAX_WIDENED_LOOPS} deep."
        )
    token = _passes.set(passes)
    try:
        yield
    finally:
        _passes.reset(token)
