"""Questions about the values of a graph in QDQ form."""

from __future__ import annotations

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.quantization import Quantization
from mir.core.types import Array
from mir.core.value import Value
from mir.graph.quantized import quantization_from
from mir.passes.constants import computed
from mir.passes.matching import made_by
from mir.symbolic.dim import bounds


def constant_scales(op: ops.LinearQuantization) -> Quantization | None:
    """What the op's operands spell out, if they are known now and a type can hold them."""
    if op.scale is None or op.zero_point is None or op.x.shape is None:
        return None
    stored = op.output if isinstance(op, ops.Quantize) else op.x
    if stored.dtype is None or op.zero_point.dtype != stored.dtype or op.scale.dtype == np.float64:
        return None
    scheme = quantization_from(
        stored.type, computed(op.scale), computed(op.zero_point), op.axis, op.block_size
    )
    return scheme if scheme is not None and scheme.real_dtype == op.scale.dtype else None


def float_weight(value: Value) -> Array | None:
    """A weight that is quantized as the model runs, perhaps clipped or transposed first."""
    source = value
    while isinstance(op := source.producer, ops.Clip | ops.View | ops.Transpose):
        source = op.x
    return computed(value) if made_by(source, ops.Constant) else None


def relabeled_operand(op: Operation | None) -> Value | None:
    """The operand of an op that changes only the quantization."""
    return op.x if isinstance(op, ops.Bitcast) and op.x.dtype is not None and op.x.dtype == op.dtype else None


def labeled_source(value: Value) -> Value | None:
    """The tensor whose plain stored integers these are."""
    return relabeled_operand(value.producer) if value.quantization is None else None


def quantized_source(value: Value) -> Value | None:
    """The quantized tensor whose real numbers these are."""
    op = made_by(value, ops.Dequantize)
    scheme = None if op is None else op.static_quantization
    return op.x if op is not None and scheme is not None and value.dtype == scheme.real_dtype else None


def can_take_stored(op: Operation, scheme: Quantization) -> bool:
    """Whether an op that moves or picks elements can do so on integers of this quantization instead."""
    values = (*op.inputs, *op.outputs)
    if (
        op.fresh_symbols
        or op.quantization_keywords
        or any(x.type.containers or x.shape is None for x in values)
    ):
        return False
    if op.moves_elements:
        return scheme.is_per_tensor or not isinstance(op, ops.Elementwise)
    is_value = len(op.outputs) == 1 and not isinstance(op, ops.ArgReduce)
    return op.only_compares and is_value and scheme.is_per_tensor and scheme.dtype in (np.int8, np.uint8)


def may_reduce_nothing(op: Operation) -> bool:
    """The maximum of no elements is -inf, for which no stored integer stands."""
    if not isinstance(op, ops.Reduce) or op.x.shape is None:
        return False
    return any(bounds(op.x.dims[axis])[0] < 1 for axis in op.reduced_axes(op.x.rank))


def commutes_with_rounding(op: Operation, scheme: Quantization) -> bool:
    if not op.is_builtin or op.data_operands != op.inputs[:1] or len(op.outputs) > 1 or not op.inputs:
        return False
    if op.inputs[0].quantization is not None:
        return False
    return isinstance(op, ops.Relu | ops.Clip) or can_take_stored(op, scheme)


def survives_a_round_trip(scheme: Quantization) -> bool:
    """Whether each stored integer comes back from its real number, which a narrow float may not hold."""
    if scheme.dtype.itemsize > 2:
        return False
    stored = np.arange(256**scheme.dtype.itemsize).astype(scheme.dtype)
    with np.errstate(all="ignore"):
        return np.array_equal(scheme.quantize(scheme.dequantize(stored)), stored)
