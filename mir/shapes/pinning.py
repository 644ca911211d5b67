"""Explains why a dim that the user changed or freed cannot change."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from mir import ops
from mir.core.operation import Operation
from mir.core.types import Shape
from mir.symbolic.dim import Dim

if TYPE_CHECKING:
    from mir.graph.graph import Graph

_MAX_OPS_SEARCHED = 48


def pinned_symbols(graph: Graph) -> Iterator[str]:
    """A sentence for each input symbol that the graph's constraints leave a single value."""
    for name, symbol in graph.input_symbols().items():
        size = graph.constraint_set.simplify(symbol)
        causes = [each for each in graph.constraints if name in each.condition.symbols]
        if isinstance(size, int) and causes:
            yield f"{symbol} can only be {size}: {causes[-1]}."


def check_given_shapes(graph: Graph, shapes: Mapping[str, Shape]) -> None:
    """Refuse the numbers given for input symbols as a run would, with the nearest that are valid."""
    sizes: dict[str, int] = {}
    sources: dict[str, str] = {}
    for value in graph.inputs:
        for dim, size in zip(value.shape or (), shapes[value.name]):
            if isinstance(dim, Dim) and dim.name and isinstance(size, int):
                if sizes.setdefault(dim.name, size) != size:
                    return
                sources.setdefault(dim.name, f"input '{value.name}' was given {shapes[value.name]}")
            elif isinstance(dim, int) and dim != size:
                return  # The constraints hold only for the graph's own fixed dims.
    if 0 not in sizes.values():
        graph.constraint_set.check(sizes, sources)


def find_fixed_batch_reshape(op: Operation, symbols: frozenset[str] | None = None) -> str | None:
    """A Reshape shortly before `op` that has the batch size baked in.

    With a -1 in its target, such a Reshape takes any batch, and a later op is the first to fail.
    `symbols` are those of the failing condition; None where all sizes are numbers.
    """
    seen, queue = {op}, deque([op])
    while queue and len(seen) < _MAX_OPS_SEARCHED:
        for operand in queue.popleft().inputs:
            producer = operand.producer
            if producer is None or producer in seen or operand.type.contents or not producer.inputs:
                continue
            if bakes_batch(producer, symbols):
                target = producer.inputs[1].type.contents
                return f"{producer.label} to the fixed shape {target}, which --batch can repair"
            seen.add(producer)
            queue.append(producer)
    return None


def bakes_batch(op: Operation, symbols: frozenset[str] | None) -> bool:
    """Whether it is a Reshape to a constant shape that starts with a number in the batch's place."""
    if not isinstance(op, ops.Reshape):
        return False
    target = op.shape.type.contents
    if not target or not op.x.shape or -1 not in target or target[0] in (-1, 0, op.x.shape[0]):
        return False
    batch = op.x.shape[0]
    is_involved = symbols is None or (isinstance(batch, Dim) and batch.name in symbols)
    return is_involved and all(isinstance(entry, int) for entry in target)
