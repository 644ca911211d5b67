"""Loops, for the importers that spell out recurrent cells or read a format's own."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from mir import ops
from mir.core.types import TensorType
from mir.core.value import Value
from mir.graph.builder import Builder
from mir.graph.graph import Graph
from mir.symbolic.dim import symbol


def row_type(x: Value) -> TensorType:
    """That of one slice along the first axis, as a Scan's body takes it."""
    return TensorType(x.dtype, None if x.shape is None else x.shape[1:])


def scan(
    b: Builder,
    step: Callable[..., Sequence[Value]],
    *,
    carried: Sequence[Value] = (),
    scanned: Sequence[Value],
    captured: Sequence[Value] = (),
) -> tuple[Value, ...]:
    """A Scan of `step(builder, *carried, *rows, *captured)`, which gives (*carried, *collected)."""
    body = b.graph.subgraph("step")
    types = [
        *(TensorType(x.dtype, x.shape, x.quantization) for x in carried),
        *map(row_type, scanned),
        *(x.type for x in captured),
    ]
    for result in step(Builder(body, origin=b.origin), *(body.typed_input(None, type) for type in types)):
        body.output(result)
    operands = (*carried, *scanned, *captured)
    return b.add_all(ops.Scan(*operands, body=body, carried_count=len(carried), scanned_count=len(scanned)))


def inline(b: Builder, graph: Graph, arguments: Sequence[Value]) -> list[Value]:
    """Add a copy of a subgraph's ops on these values, and give its outputs."""
    values = dict(zip(graph.inputs, arguments, strict=True))
    for op in graph.operations:
        twin = op.copy_with_inputs(values[x] for x in op.inputs)
        values.update(zip(op.outputs, b.add_all(twin), strict=True))
    return [values[y] for y in graph.outputs]


def widened(taken: TensorType, returned: TensorType, stem: str) -> TensorType:
    """A carried value's type with a symbol for each dim that the body changes.

    Lowerings rely on the dims that they see, so these must hold in every iteration, not just the first.
    The symbols last only until the op is added, which types its body afresh.
    """
    if taken.shape is None or returned.shape is None or len(taken.shape) != len(returned.shape):
        return replace(taken, shape=None)
    if "sequence" in taken.containers and taken.shape != returned.shape:
        return replace(taken, shape=None)
    shape = (
        old if old == new else symbol(f"{stem}_{axis}", minimum=0)
        for axis, (old, new) in enumerate(zip(taken.shape, returned.shape, strict=True))
    )
    return replace(taken, shape=tuple(shape))
