"""ONNX's arithmetic on quantized tensors: dequantize, run the float kernel, quantize."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.quantization import Quantization
from mir.core.types import Array, DType
from mir.core.visitor import Visitor
from mir.integer.products import IntegerProduct, integer_product
from mir.shapes.quantization import real_dtype_of

from ..numerics import convert, matmul, round_into, widen
from .products import centered, convolved, from_channels_last

_PIECE_ELEMENTS = 1 << 18
"""How much of a weight is dequantized at once: 1 MiB of float32, which stays in the cache."""


def run_in_floats(op: Operation, operands: Sequence[Any], kernels: Visitor[Any]) -> Any:
    """The op's result, or a tuple of several. `kernels` runs it on floats."""
    dtype = real_dtype_of(op)
    if (product := integer_product(op)) is not None:
        results = _integer_product(op, product, dtype, *operands)
        if product.multipliers is not None:
            return results
    elif isinstance(op, ops.Gather) and _gathers_whole_blocks(op):
        results = _gathered(op, dtype, kernels, *operands)
    elif isinstance(op, ops.FullyConnected) and op.weight.quantization and op.weight.quantization.block_size:
        results = _blocked_layer(op, op.weight.quantization, dtype, operands)
    else:
        results = kernels.visit(op, *_reals(op, operands, dtype))
    return tuple(
        result
        if value.quantization is None
        else value.quantization.quantize(np.asarray(result), reciprocal=op.arithmetic == "pytorch")
        for value, result in zip(
            op.outputs, results if isinstance(results, tuple) else [results], strict=True
        )
    )


def _reals(op: Operation, operands: Sequence[Any], dtype: DType) -> list[Any]:
    return [
        array if value.quantization is None else value.quantization.dequantize(array, dtype)
        for value, array in zip(op.inputs, operands, strict=True)
    ]


def _integer_product(
    op: Operation, product: IntegerProduct, dtype: DType, x: Array, weight: Array, bias: Array | None = None
) -> Array:
    """The stored result if the product has multipliers, else the real one."""
    depth = math.prod(weight.shape[1:]) if isinstance(op, ops.Conv) else x.shape[-1]
    x, weight = centered(x, product.x.zero_point[0], weight, product.weight, depth)
    if isinstance(op, ops.Conv):
        sums = convolved(op, x, weight)
    else:
        sums = matmul(x, weight.T if isinstance(op, ops.FullyConnected) else weight)
    if bias is not None and product.bias_is_in_sums:
        sums, bias = sums + bias, None  # in float64, and so exact
    result = sums.astype(np.float32, copy=False)
    if product.multipliers is not None and op.quantization is not None:
        steps = np.rint(result * product.multipliers) + op.quantization.zero_point[0]
        result = round_into(np.asarray(steps), op.quantization.dtype)
    else:
        result = result * product.sum_scales
        if bias is not None:
            scheme = op.inputs[2].quantization
            result += widen(bias) if scheme is None else scheme.dequantize(bias, np.float32)
        result = convert(result, dtype)
    return from_channels_last(op, result) if isinstance(op, ops.Conv) else result


def _blocked_layer(
    op: ops.FullyConnected, scheme: Quantization, dtype: DType, operands: Sequence[Array]
) -> Array:
    """A few rows of the weight at a time, since as floats it takes up to sixteen times its own size."""
    x, weight, *bias = (
        array if slot == 1 or value.quantization is None else value.quantization.dequantize(array, dtype)
        for slot, (value, array) in enumerate(zip(op.inputs, operands, strict=True))
    )
    x = widen(x)
    result = np.empty((*x.shape[:-1], len(weight)), x.dtype)
    step = max(_PIECE_ELEMENTS // max(weight.shape[1], 1), 1) if scheme.axis else max(len(weight), 1)
    for start in range(0, len(weight), step):
        rows = slice(start, start + step)
        part = Quantization(
            scheme.dtype, scheme.scales[rows], scheme.zero_points[rows], scheme.axis, scheme.block_size
        )
        result[..., rows] = matmul(x, widen(part.dequantize(weight[rows], dtype)).T)
    return convert(result + widen(bias[0]) if bias else result, dtype)


def _gathers_whole_blocks(op: ops.Gather) -> bool:
    scheme = op.x.quantization
    return scheme is not None and not op.batch_dims and not (scheme.block_size and scheme.axis == op.axis)


def _gathered(op: ops.Gather, dtype: DType, kernels: Visitor[Any], x: Array, indices: Array) -> Array:
    """Only what is picked is dequantized."""
    scheme = op.x.quantization
    assert scheme is not None
    picks = indices.reshape(-1)
    picked = kernels.visit(op, x, picks)
    if picks.size and (scheme.block_size or scheme.axis == op.axis):
        index: tuple[Any, ...] = (*[slice(None)] * (op.axis if scheme.block_size else 0), picks)
        scales, zero_points = scheme.scales[index], scheme.zero_points[index]
        scheme = Quantization(scheme.dtype, scales, zero_points, scheme.axis, scheme.block_size)
    reals = scheme.dequantize(picked, dtype) if picks.size else np.empty(picked.shape, dtype)
    return reals.reshape((*x.shape[: op.axis], *indices.shape, *x.shape[op.axis + 1 :]))
