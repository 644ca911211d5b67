"""The dynamic scheme: int8 weights, with each row of activations rounded over its own range in each run."""

from __future__ import annotations

from mir import ops
from mir.core.operation import Operation
from mir.core.value import Value
from mir.graph.builder import Builder
from mir.graph.graph import Graph
from mir.passes.dead_code import remove_dead_code
from mir.quantizer.integer.weights import rounded_weight
from mir.quantizer.job import Job
from mir.quantizer.layers import is_embedding, weighted_layer
from mir.quantizer.tensors import array_of
from mir.quantizer.weight_only.matrices import reason_against_rounding, twins_in


def quantize_dynamic(job: Job) -> Graph:
    graph = job.graph.copy()
    weights: dict[tuple[Value, bool], Value] = {}
    for original, op in twins_in(graph, job.graph).items():
        if not _is_table(op) and not op.sums_products:
            continue
        if reason := _reason_against(original, job):
            job.left_float[original] = reason
            continue
        assert op.graph is not None
        b, is_transposed = Builder(op.graph, before=op, origin=op.origin), isinstance(op, ops.MatMul)
        if ((weight := _weight_of(op)), is_transposed) not in weights:
            array = array_of(weight, {})
            stored = rounded_weight(array.T.copy() if is_transposed else array, 0)
            weights[weight, is_transposed] = b.constant(stored.integers, quantization=stored.quantization)
        rounded = weights[weight, is_transposed]
        if _is_table(op):
            twin = op.copy_with_inputs([rounded, op.inputs[1]], arithmetic="onnx")
        elif isinstance(op, ops.Conv):
            twin = op.copy_with_inputs([op.x, rounded, *op.inputs[2:]])
        else:
            twin = ops.HybridFullyConnected(
                op.inputs[0], rounded, *op.inputs[2:], asymmetric=True, name=op.name
            )
        op.graph.replace_all_uses(op.output, b.add(twin))
    remove_dead_code(graph)
    return graph


def _is_table(op: Operation) -> bool:
    if not is_embedding(op):
        return False
    return op.inputs[0].dtype == "float32" and op.inputs[0].rank > 1 and op.attributes["axis"] == 0


def _weight_of(op: Operation) -> Value:
    return op.inputs[0 if is_embedding(op) else 1]


def _reason_against(op: Operation, job: Job) -> str | None:
    if not _is_table(op) and (weighted_layer(op) is None or isinstance(op, ops.DeConv)):
        return "it has no dynamic form"
    if isinstance(op, ops.Conv) and op.groups > 1:
        return "one range would not serve the channels of a grouped convolution"
    return reason_against_rounding(op, array_of(_weight_of(op), {}), job)
