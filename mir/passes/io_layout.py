"""Gives a model's inputs and outputs their channels last, as cameras and NPUs have them."""

from __future__ import annotations

from collections.abc import Iterator

from mir import ops
from mir.base.errors import MirError
from mir.core.operation import Operation
from mir.core.types import TensorType
from mir.core.value import Value
from mir.graph.builder import Builder
from mir.graph.graph import Graph
from mir.ops.window import DataFormat
from mir.passes.transposes import Permutation, inverse


def with_io_layout(graph: Graph, layout: str) -> Graph:
    """A new graph whose images, among the inputs and outputs, are NHWC. They keep their names and order.

    An image is a tensor whose channels a convolution or the like reads or writes along axis 1, or any
    other of rank 4 that is not known to have them last already.
    """
    if str(layout).upper() != "NHWC":
        raise MirError(f"io_layout can only be 'NHWC', not {layout!r}. Leave it out to keep the model's own.")
    source = graph.copy()
    changed = {value for value in source.inputs + source.outputs if _has_channels_first(value)}
    result = Graph(source.name)
    result.metadata, builder = source.metadata, Builder(result)
    values: dict[Value, Value] = {}
    for x in source.inputs:
        order = _channels_last(x) if x in changed else None
        type = x.type if order is None else _permuted(x, order)
        values[x] = result.typed_input(x.name, type)
    given = dict(values)
    values |= {
        x: builder.transpose(given[x], inverse(_channels_last(x))) for x in source.inputs if x in changed
    }
    result.constraint_set, result.symbol_sources = source.constraint_set, source.symbol_sources
    for op in source.operations:
        twin = op.copy_with_inputs(values[x] for x in op.inputs)
        twin.fresh_symbols = op.fresh_symbols
        result.add_typed(twin, [y.type for y in op.outputs])
        for old, new in zip(op.outputs, twin.outputs, strict=True):
            values[old] = new
            if old.is_named and old not in changed:
                result.rename(new, old.name)
    for y in source.outputs:
        if y not in given:
            given[y] = builder.transpose(values[y], _channels_last(y)) if y in changed else values[y]
        result.output(given[y], y.name)
    return result


def _channels_last(x: Value) -> Permutation:
    return (0, *range(2, x.rank), 1)


def _permuted(x: Value, order: Permutation) -> TensorType:
    quantization = x.quantization and x.quantization.transposed(order)
    return TensorType(x.dtype, tuple(x.dims[axis] for axis in order), quantization)


def _has_channels_first(start: Value) -> bool:
    """Asks the nearest op that tells, looking both ways through those that keep the order of the axes."""
    if start.shape is None or start.rank < 3 or start.type.containers:
        return False
    seen, pending = {start}, [start]
    for value in pending:
        for op in _neighbours(value):
            if (found := _format_at(op, value)) is not None:
                return found == "NCHW"
            if op.takes_any_axis_order or isinstance(op, ops.StateAccess):
                alike = [x for x in (*op.data_operands, *op.outputs) if len(x.shape or ()) == start.rank]
                pending += [x for x in alike if x not in seen]
                seen.update(alike)
    return start.rank == 4


def _neighbours(value: Value) -> Iterator[Operation]:
    if value.producer is not None:
        yield value.producer
    yield from (use.operation for use in value.uses)


def _format_at(op: Operation, value: Value) -> DataFormat | None:
    """The format that an op takes one of its tensors to have, if it tells."""
    if isinstance(op, ops.Spatial) and value in (op.x, *op.outputs):
        return op.data_format
    if isinstance(op, ops.Resize) and value.rank == 4 and set(op.axes) in ({1, 2}, {2, 3}):
        return "NHWC" if 1 in op.axes else "NCHW"
    if isinstance(op, ops.Transpose) and op.permutation in ((0, 2, 3, 1), (0, 3, 1, 2)):
        return "NCHW" if (value is op.x) == (op.permutation == (0, 2, 3, 1)) else "NHWC"
    return None
