"""The dynamic scheme: int8 weights, with each row of activations rounded over its own range in each run."""

from __future__ import annotations

import math

from mir import ops
from mir.core.value import Value
from mir.graph.builder import Builder
from mir.graph.graph import Graph
from mir.passes.dead_code import remove_dead_code
from mir.quantizer.tensors import array_of
from mir.quantizer.layers import is_embedding
from mir.quantizer.integer.weights import rounded_weight
from mir.quantizer.job import Job
from mir.quantizer.layers import weighted_layer

_FEWEST_WEIGHTS = 1024
"""A smaller layer saves less than its scales and its rounding of activations cost."""


def quantize_dynamic(job: Job) -> Graph:
    graph = job.graph.copy()
    weights: dict[tuple[Value, bool], Value] = {}
    for original, op in zip(job.graph.operations, graph.operations, strict=True):
        is_table = is_embedding(op) and op.inputs[0].dtype == "float32" and op.attributes["axis"] == 0
        if not is_table and not op.sums_products:
            continue
        weight = op.inputs[0 if is_table else 1]
        if original in job.kept:
            job.left_float[original] = "it is kept on request"
        elif not is_table and (weighted_layer(op) is None or isinstance(op, ops.DeConv)):
            job.left_float[original] = "it has no dynamic form"
        elif math.prod(array_of(weight, {}).shape) < _FEWEST_WEIGHTS or weight.rank < 2:
            job.left_float[original] = "it is too small to gain"
        elif isinstance(op, ops.Conv) and op.groups > 1:
            job.left_float[original] = "one range would not serve the channels of a grouped convolution"
        else:
            b, is_transposed = Builder(graph, before=op, origin=op.origin), isinstance(op, ops.MatMul)
            if (weight, is_transposed) not in weights:
                array = array_of(weight, {})
                stored = rounded_weight(array.T.copy() if is_transposed else array, 0)
                weights[weight, is_transposed] = b.constant(stored.integers, quantization=stored.quantization)
            rounded = weights[weight, is_transposed]
            if is_table:
                twin = op.copy_with_inputs([rounded, op.inputs[1]], arithmetic="onnx")
            elif isinstance(op, ops.Conv):
                twin = op.copy_with_inputs([op.x, rounded, *op.inputs[2:]])
            else:
                twin = ops.HybridFullyConnected(
                    op.inputs[0], rounded, *op.inputs[2:], asymmetric=True, name=op.name
                )
            graph.replace_all_uses(op.output, b.add(twin))
    remove_dead_code(graph)
    return graph
