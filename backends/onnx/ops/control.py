"""If, Loop and Scan. ONNX's subgraphs see the values around them; ours are given those as operands."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import ValueInfoProto

from mir import ops
from mir.base.errors import MirError
from mir.core.types import BOOL, INT64, TensorType
from mir.core.value import Value
from mir.graph.builder import END, Builder
from mir.graph.graph import Graph
from mir.graph.loops import row_type, widened
from mir.importing.attributes import UnsupportedError
from mir.shapes.contents import without_elements
from mir.shapes.emptiness import may_change_when_empty
from mir.shapes.loops import subgraph_pass

from ..file.graphs import Body
from .node import Lowered, Node, as_scalar, lowers, wrap_axis

_INDEX = TensorType(INT64, ())
_TRUTH = TensorType(BOOL, ())


def _captured(node: Node) -> dict[str, Value]:
    """The outer values that become operands. Constants do not: each subgraph gets its own."""
    values = {name: node.importer.values[name] for name in node.source.captured}
    return {
        name: value
        for name, value in values.items()
        if value is not None and not isinstance(value.producer, ops.Constant)
    }


def _build(node: Node, body: Body, types: Sequence[TensorType]) -> tuple[Builder, list[Value]]:
    """A subgraph that takes `types` and then the captured values; and its results, not yet outputs."""
    if len(body.inputs) != len(types):
        raise MirError(
            f"it passes {len(types)} values to a body of {len(body.inputs)} inputs. Export it again."
        )
    graph = node.importer.builder.graph.subgraph(body.name)
    b = Builder(graph)
    inputs = {name: graph.typed_input(name, type) for name, type in zip(body.inputs, types)}
    if node.op_type == "Loop":
        # ONNX Runtime passes the counter and the condition as vectors to a body that declares them so.
        b.origin = node.importer.builder.origin
        for declared in body.proto.input[:2]:
            assert isinstance(declared, ValueInfoProto)
            if len(declared.type.tensor_type.shape.dim) == 1:
                inputs[declared.name] = b.unsqueeze(inputs[declared.name], [0])
    for name, outer in _captured(node).items():
        if name in body.captured:
            inputs[name] = graph.typed_input(name, outer.type)
        else:
            graph.typed_input(None, outer.type)
    for name in body.captured:
        constant = node.importer.values[name]
        if constant is not None and isinstance(constant.producer, ops.Constant):
            inputs[name] = b.named(b.constant(constant.producer.data), name)
    results = node.importer.inner(b).run(body, inputs)
    b.origin = node.importer.builder.origin
    return b, results


def _finish(node: Node, b: Builder, results: Sequence[Value]) -> Graph:
    for result in results:
        b.graph.output(result)
    node.model.remove_unused(b.graph)
    return b.graph


def _build_loop_body(
    node: Node, before: Sequence[TensorType], carried: Sequence[TensorType], after: Sequence[TensorType]
) -> tuple[Builder, list[Value]]:
    """Builds it again with wider types, until it gives back what it takes."""
    body, number = node.attributes["body"], 1
    symbols = node.importer.builder.graph.symbol_sources
    types = [without_elements(type) for type in carried]
    first_result = 1 if before else 0  # A Loop's body gives its condition first.
    while True:
        symbol_count = len(symbols)
        with subgraph_pass(number):
            b, results = _build(node, body, [*before, *types, *after])
        if len(results) < first_result + len(types):
            raise MirError("its body gives fewer values than it carries. Export the model again.")
        wider = [
            widened(type, result.type, f"carried {node.importer.depth}.{index}")
            for index, (type, result) in enumerate(zip(types, results[first_result:]))
        ]
        if wider == types:
            return b, results
        types, number = wider, number + 1
        while len(symbols) > symbol_count:
            symbols.popitem()


@lowers("If")
def if_(b: Builder, node: Node) -> Lowered:
    branches = node.attributes["then_branch"], node.attributes["else_branch"]
    if (known := node.known(node[0])) is not None and not may_change_when_empty(node[0]):
        # Exporters branch on ranks and static dims. The other branch may not even fit these shapes.
        taken = branches[0 if known.item() else 1]
        return node.importer.inner().run(taken, {name: node.importer.values[name] for name in taken.captured})
    yes, no = (_finish(node, *_build(node, body, [])) for body in branches)
    return ops.If(as_scalar(b, node[0]), *_captured(node).values(), then_branch=yes, else_branch=no)


@lowers("Loop")
def loop(b: Builder, node: Node) -> Lowered:
    count, condition, carried = node.optional(0), node.optional(1), node.operands(2)
    inner, (goes_on, *results) = _build_loop_body(node, [_INDEX, _TRUTH], [each.type for each in carried], [])
    # Without a condition it is a plain counted loop, whatever its body says.
    goes_on = inner.constant(True) if condition is None and count is not None else as_scalar(inner, goes_on)
    return ops.Loop(
        b.scalar(END) if count is None else as_scalar(b, count),
        b.constant(True) if condition is None else as_scalar(b, condition),
        *carried,
        *_captured(node).values(),
        body=_finish(node, inner, [goes_on, *results]),
        carried_count=len(carried),
    )


def _rows_first(b: Builder, x: Value, axis: int, is_reversed: int) -> Value:
    x = b.move_axis(x, wrap_axis(axis, x.rank), 0) if axis else x
    return b.reverse(x, 0) if is_reversed else x


def _rows_back(b: Builder, x: Value, axis: int, is_reversed: int) -> Value:
    x = b.reverse(x, 0) if is_reversed else x
    return b.move_axis(x, 0, wrap_axis(axis, x.rank)) if axis else x


def _scan(
    b: Builder, node: Node, operands: Sequence[Value], captured: Sequence[Value], prefix: str
) -> list[Value]:
    count = node.attributes["num_scan_inputs"]
    if not 0 < count <= len(operands):
        raise MirError(f"it cannot scan {count} of its {len(operands)} inputs. Export the model again.")
    carried = operands[:-count]
    axes, directions = node.get("scan_input_axes", [0] * count), node.get(f"{prefix}directions", [0] * count)
    scanned = [_rows_first(b, *each) for each in zip(operands[-count:], axes, directions, strict=True)]
    inner, outputs = _build_loop_body(node, [], [x.type for x in carried], [row_type(x) for x in scanned])
    body = _finish(node, inner, outputs)
    results = b.add_all(
        ops.Scan(*carried, *scanned, *captured, body=body, carried_count=len(carried), scanned_count=count)
    )
    collected = results[len(carried) :]
    axes = node.get("scan_output_axes", [0] * len(collected))
    directions = node.get("scan_output_directions", [0] * len(collected))
    stacked = [_rows_back(b, *each) for each in zip(collected, axes, directions, strict=True)]
    return [*results[: len(carried)], *stacked]


@lowers("Scan")
def scan(b: Builder, node: Node) -> Lowered:
    captured = list(_captured(node).values())
    if node.opset >= 9:
        return _scan(b, node, node.operands(), captured, "scan_input_")
    # In opset 8 everything has a batch axis in front, so this is a scan inside a scan over the batch.
    if node.optional(0) is not None:
        raise UnsupportedError("the sequence_lens of opset 8 are not supported")
    operands = node.operands(1)
    inner = Builder(b.graph.subgraph(), origin=b.origin)
    rows = [inner.graph.typed_input(None, row_type(x)) for x in operands]
    passed = [inner.graph.typed_input(None, x.type) for x in captured]
    body = _finish(node, inner, _scan(inner, node, rows, passed, ""))
    return ops.Scan(*operands, *captured, body=body, carried_count=0, scanned_count=len(operands))
