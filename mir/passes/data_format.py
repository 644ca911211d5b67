"""Converts a whole graph between NCHW and NHWC. Its inputs and outputs keep their layout."""

from __future__ import annotations

from mir import ops
from mir.core.operation import Operation
from mir.core.value import Value
from mir.graph.builder import Builder
from mir.graph.graph import Graph
from mir.ops.window import DataFormat
from mir.passes import constants, reshapes, transposes
from mir.passes.common_subexpressions import merge_common_subexpressions
from mir.passes.dead_code import remove_dead_code
from mir.passes.transposes import (
    Permutation,
    can_pass,
    data_operands,
    inverse,
    permuted,
    with_transpose_behind,
)
from mir.rewrite import apply_rules


def convert_data_format(graph: Graph, data_format: DataFormat) -> bool:
    if not _convert(graph, data_format):
        return False
    remove_dead_code(graph)
    merge_common_subexpressions(graph)
    apply_rules(graph, (constants.fold_constant, *transposes.RULES, *reshapes.RULES))
    return True


def _convert(graph: Graph, data_format: DataFormat) -> bool:
    """One walk forward: each converted op is followed by a Transpose back, which its users look through."""
    changed = False
    ways_back: dict[Value, Permutation] = {}
    from_inputs = set(graph.inputs)
    for op in graph.operations:
        if op.takes_any_axis_order and not from_inputs.isdisjoint(op.inputs):
            from_inputs.update(op.outputs)
        # An input that already has the format is followed by such a Transpose too.
        is_first = isinstance(op, ops.Transpose) and op.x in from_inputs and op.x.rank > 2
        if is_first and op.attributes["permutation"] == inverse(_to_format(data_format, op.output.rank)):
            ways_back[op.output] = op.attributes["permutation"]
        for subgraph in op.subgraphs.values():
            changed |= _convert(subgraph, data_format)
        builder = Builder(graph, before=op, origin=op.origin)
        back = next((ways_back[x] for x in data_operands(op) if x in ways_back), None)
        if isinstance(op, ops.Spatial) and op.data_format != data_format and _is_convertible(op):
            back = _to_format(op.data_format, op.x.rank)
            twin = op.copy_with_inputs(
                [permuted(builder, op.x, inverse(back)), *op.inputs[1:]], data_format=data_format
            )
            results = [builder.transpose(result, back) for result in builder.add_all(twin)]
        elif back is not None and isinstance(op, ops.Shape):
            converted = builder.shape(permuted(builder, op.x, inverse(back)))
            results = [builder.gather(converted, builder.ints(back), 0)]
        elif back is not None and can_pass(op, back):
            results = with_transpose_behind(builder, op, back)
        else:
            continue
        for old, new in zip(op.outputs, results, strict=True):
            graph.replace_all_uses(old, new)
            if isinstance(new.producer, ops.Transpose):
                ways_back[new] = new.producer.permutation
        graph.erase(op)
        changed = True
    return changed


def _to_format(data_format: DataFormat, rank: int) -> Permutation:
    channels_last = (0, *range(2, rank), 1)
    return channels_last if data_format == "NHWC" else inverse(channels_last)


def _is_convertible(op: Operation) -> bool:
    values = (op.inputs[0], *op.outputs)
    counts_in_its_layout = op.attributes.get("indices") in ("tensor", "tensor_column_major")
    return not counts_in_its_layout and all(
        value.shape is not None and (value.quantization is None or value.quantization.axis is None)
        for value in values
    )
