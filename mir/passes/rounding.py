"""Puts the ops on quantized tensors into one fixed-point arithmetic: LiteRT's, or TFLite Micro's.

This changes results. An op that computed in floats, as those of ONNX and PyTorch do, may then be a step off.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from mir import ops
from mir.base.errors import MirError
from mir.core.operation import Operation
from mir.core.quantization import Arithmetic, Quantization
from mir.core.types import is_float
from mir.core.value import Value
from mir.core.visitor import Visitor
from mir.graph.builder import Builder
from mir.graph.graph import Graph
from mir.integer.fixed_point import scaling_of
from mir.integer.products import bias_quantization, layer_of
from mir.integer.stored import shifted_operand, works_on_stored_integers
from mir.passes import optimize

ROUNDINGS: dict[str, Arithmetic] = {"litert": "litert", "tflite-micro": "tflite_micro"}
ROUNDING_CHANGED = "mir.rounding_changed"
"""A key in the metadata of a graph whose ops were taken from floats to fixed point."""
_ACTIVATIONS = (np.int8, np.uint8, np.int16)


def rounded_as(graph: Graph, rounding: str | None) -> Graph:
    """The graph in that rounding, which may be edited in place. QDQ form is raised first."""
    if any(isinstance(op, ops.LinearQuantization) and op.scale is not None for op in graph.walk()):
        graph = optimize(graph, ["constants", "identities", "quantization"])
    set_rounding(graph, rounding)
    return graph


def set_rounding(graph: Graph, rounding: str | None) -> None:
    """Edits in place.

    With None, ops that are in fixed point keep their arithmetic, and the others take LiteRT's.
    """
    if rounding is not None and rounding not in ROUNDINGS:
        raise MirError(f"rounding must be one of {', '.join(ROUNDINGS)}, not {rounding!r}.")
    for op in graph.operations:
        for subgraph in op.subgraphs.values():
            set_rounding(subgraph, rounding)
            if ROUNDING_CHANGED in subgraph.metadata:
                graph.metadata[ROUNDING_CHANGED] = "true"
        if op.computes_in_floats and _has_integer_tensors(op):
            result = _FixedPoint(Builder(graph, before=op, origin=op.origin)).visit(op)
            if result is not None:
                graph.replace_all_uses(op.output, result)
                graph.erase_if_unused(op.output)
                graph.metadata[ROUNDING_CHANGED] = "true"
    for op in graph.operations if rounding else ():
        if not op.computes_in_floats and not works_on_stored_integers(op):
            op.arithmetic = ROUNDINGS[rounding or ""]
            if op.arithmetic == "tflite_micro" and isinstance(op, ops.Add | ops.Sub):
                _add_without_shifting(graph, op)


def _add_without_shifting(graph: Graph, op: Operation) -> None:
    """TFLite Micro has no special kernel for scales that are powers of two."""
    operands = [
        shifted[0] if (shifted := shifted_operand(x)) and x.producer and x.producer.origin == op.origin else x
        for x in op.inputs
    ]
    if op.origin and operands != list(op.inputs):
        graph.replace_all_uses(op.output, graph.add(op.copy_with_inputs(operands), before=op))
        graph.erase_if_unused(op.output)


def _has_integer_tensors(op: Operation) -> bool:
    """Whether its one result and its operands, but for a layer's weight and bias, each have one scale."""
    layer = layer_of(op)
    operands = (
        [layer.x] if layer else [x for x in op.data_operands if x.quantization or is_float(x.known_dtype)]
    )
    return len(op.outputs) == 1 and all(
        x.quantization is not None and x.quantization.is_per_tensor and x.dtype in _ACTIVATIONS
        for x in (*operands, op.output)
    )


class _FixedPoint(Visitor[Value | None]):
    """Gives the op's result in fixed point, or None to leave it as it is."""

    def __init__(self, builder: Builder) -> None:
        self.b = builder

    def visit_Operation(self, op: Operation, *arguments: Any) -> Value | None:
        """An op of one operand needs no change: a table holds its results, whatever made them."""
        if not op.keeps_scale or isinstance(op, ops.Unary):
            return None
        data = op.data_operands
        scheme = data[0].quantization if len(data) == 1 else op.quantization
        operands = [self._under(x, scheme) if x in data and x.quantization else x for x in op.inputs]
        return self._under(self._twin(op, *operands, quantization=scheme), op.quantization)

    def _twin(self, op: Operation, *operands: Value, **changes: Any) -> Value:
        return self.b.add(op.copy_with_inputs(operands or op.inputs, arithmetic="litert", **changes))

    def _under(self, x: Value, scheme: Quantization | None) -> Value:
        return x if x.quantization == scheme else self.b.add(ops.Requantize(x, quantization=scheme))

    def visit_Add(self, op: Operation) -> Value | None:
        return self._twin(op) if len({x.known_dtype.itemsize for x in op.inputs}) == 1 else None

    visit_Sub = visit_Mul = visit_PRelu = visit_Requantize = visit_ReduceMean = visit_ReduceSum = visit_Add

    def visit_Convolution(self, op: ops.Convolution | ops.FullyConnected | ops.MatMul) -> Value | None:
        layer = layer_of(op)
        assert layer is not None and layer.x.quantization is not None
        scheme = layer.weight.quantization
        if scheme is None or scheme.dtype not in _ACTIVATIONS or scheme.block_size:
            return None
        if scheme.axis not in (None, layer.output_axis):
            return None
        if layer.bias is None:
            return self._twin(op)
        if (given := layer.bias.constant) is None:
            return None
        real = (
            given
            if layer.bias.quantization is None
            else layer.bias.quantization.dequantize(given, np.float64)
        )
        wanted = bias_quantization(
            layer.x.quantization, scheme, np.int64 if layer.x.dtype == np.int16 else np.int32
        )
        steps = np.rint(real / wanted.scales.astype(np.float64))
        if not np.all(np.abs(steps) <= 2.0 ** (np.iinfo(wanted.dtype).bits - 1) * (1 + 1e-6)):
            return None
        bias = steps.clip(-(2**62), min(np.iinfo(wanted.dtype).max, 2**62)).clip(np.iinfo(wanted.dtype).min)
        stored = self.b.add(ops.Constant(data=bias.astype(wanted.dtype), quantization=wanted))
        return self._twin(op, layer.x, layer.weight, stored)

    visit_FullyConnected = visit_MatMul = visit_Convolution

    def visit_GlobalAvgPool(self, op: ops.GlobalAvgPool | ops.AvgPool) -> Value:
        axes = op.split_dims(range(op.x.rank))[2]
        return self.b.add(ops.ReduceMean(op.x, axes=axes, keep_dims=True, quantization=op.quantization))

    def visit_AvgPool(self, op: ops.AvgPool) -> Value | None:
        """LiteRT's pool keeps the operand's scale. A depthwise convolution with equal weights need not."""
        _, channels, sizes = op.split_dims(op.x.dims)
        fixed = [size for size in sizes if isinstance(size, int)]
        if not isinstance(channels, int) or len(fixed) < len(sizes):
            return None
        axes = op.static_geometry(fixed, op.window_size)
        if not op.divisor and all(a.window == a.input and a.before == a.after == 0 for a in axes):
            return self.visit_GlobalAvgPool(op)
        is_inside = all(a.before == 0 and a.reach <= a.input for a in axes)
        if op.divisor or (op.include_pad and not is_inside):
            return self._as_convolution(op, channels) if op.rounding == "floor" else None
        if op.x.quantization == op.quantization:
            return self._twin(op, include_pad=False)
        if is_inside:
            return self._as_convolution(op, channels)
        fine = self._under(op.x, Quantization(np.int16, scaling_of(op.x).scale / 128, 0))
        return self._under(self._twin(op, fine, quantization=fine.quantization), op.quantization)

    def _as_convolution(self, op: ops.AvgPool, channels: int) -> Value:
        count = op.divisor or math.prod(op.window_size)
        # With weights of 1 the factor would be large, and rounding twice by a large factor is biased.
        equal = np.full((channels, 1, *op.window_size), 64 * np.sign(count), np.int8)
        weight = self.b.add(
            ops.Constant(data=equal, quantization=Quantization(np.int8, 1 / abs(64 * count), 0))
        )
        names = ("data_format", "strides", "dilations", "padding_before", "padding_after", "padding")
        convolution = (ops.Conv1D, ops.Conv2D, ops.Conv3D)[op.spatial_rank - 1]
        geometry = {name: getattr(op, name) for name in names}
        return self.b.add(
            convolution(op.x, weight, groups=channels, quantization=op.quantization, **geometry)
        )

    def visit_Softmax(self, op: ops.Softmax) -> Value:
        """LiteRT's has fixed ranges for its result."""
        result = scaling_of(op.output)
        if op.x.dtype == np.int16:
            scheme = Quantization(np.int16, 2**-15, 0)
        elif (float(result.scale), result.zero_point) == (2**-8, result.lowest):
            return self._twin(op)
        else:
            scheme = Quantization(np.int16, 2**-16, -(2**15))
        return self._under(self._twin(op, quantization=scheme), op.quantization)
