"""Products of matrices, and attention."""

from __future__ import annotations

import math

import numpy as np

from mir import ops
from mir.core.types import TensorType, is_float
from mir.core.value import Value
from mir.graph.builder import present
from mir.graph.decompositions import expand
from mir.importing.attributes import UnsupportedError
from mir.symbolic.dim import all_static

from ...tensors import widening_of
from ..kernels import INT32
from .base import Legalizer, Replacement

_LARGEST_TRANSFORM = 4096
"""Its matrix then takes up to 256 MB."""


def _is_weight(x: Value) -> bool:
    return isinstance(x.producer, ops.Constant) or widening_of(x) is not None


class LinearRules(Legalizer):
    def visit_FullyConnected(self, op: ops.FullyConnected) -> Replacement:
        if not op.weight.quantization and (not is_float(op.x.known_dtype) or op.x.dims[-1] == 0):
            return self.decomposed(op)
        if op.weight.quantization is None and not _is_weight(op.weight):
            return self.decomposed(op)  # XNNPACK packs only constant weights.
        return None

    def visit_MatMul(self, op: ops.MatMul) -> Replacement:
        b, left, right = self.b, op.a, op.b
        if right.rank == 1:
            return b.squeeze(self.variant(op, left, b.unsqueeze(right, [1])), [-1])
        if left.rank == 1:
            return b.squeeze(self.variant(op, b.unsqueeze(left, [0])), [-2])
        if right.quantization:
            return None
        if not is_float(left.known_dtype) or left.dims[-1] == 0:
            products = b.times(b.unsqueeze(left, [-1]), b.unsqueeze(right, [-3]))
            return b.add(ops.ReduceSum(products, axes=(-2,)))
        if right.rank == 2 and _is_weight(right):
            return b.add(ops.FullyConnected(left, b.transpose(right, (1, 0))))
        return None

    def visit_IntegerMatMul(self, op: ops.IntegerMatMul) -> Replacement:
        """(a - p) @ (b - q) = a @ b - p * sum(b) - q * sum(a - p). BATCH_MATMUL gives a @ b in int32."""
        b = self.b
        if min(op.a.rank, op.b.rank) < 2 or {op.a.known_dtype.itemsize, op.b.known_dtype.itemsize} != {1}:
            raise UnsupportedError("TFLite takes only matrices of bytes")

        def signed(x: Value, zero_point: Value) -> tuple[Value, Value, Value]:
            """As int8 and as int32, then the zero point."""
            wide, point = (
                b.minus(b.cast(each, INT32), 128 * (x.dtype == np.uint8)) for each in (x, zero_point)
            )
            return (x if x.dtype == np.int8 else b.cast(wide, np.int8)), wide, point

        def summed(x: Value, axis: int) -> Value:
            if x.constant is not None:
                return b.constant(x.constant.sum(axis, INT32, keepdims=True))
            return b.add(ops.ReduceSum(b.cast(x, INT32), axes=(axis,), keep_dims=True))

        left, wide_left, p = signed(op.a, op.a_zero_point)
        right, _, q = signed(op.b, op.b_zero_point)
        if op.b.constant is not None:
            right = b.constant(
                (op.b.constant.astype(np.int16) - 128 * (op.b.dtype == np.uint8)).astype(np.int8)
            )
        (total,) = self.operator("BATCH_MATMUL", [left, right], TensorType(INT32, op.output.dims))
        total = b.minus(total, b.times(p, summed(right, -2)))
        point = op.b_zero_point.constant
        if point is not None and (point == 128 * (op.b.dtype == np.uint8)).all():
            return total
        return b.minus(total, b.times(q, summed(b.minus(wide_left, p), -1)))

    def visit_DFT(self, op: ops.DFT) -> Replacement:
        """A product with the transform's matrix: RFFT2D takes only real signals of 2 ** n samples."""
        b, (*_, parts), size, count = self.b, op.x.dims, op.x.dims[op.axis], op.output.dims[op.axis]
        is_real_result = op.inverse and op.one_sided
        lengths = [count if is_real_result else size] if op.length is None else b.known_ints(op.length)
        sizes = all_static([size, count, parts, *(lengths or [None])])
        if sizes is None or sizes[0] * sizes[1] > _LARGEST_TRANSFORM**2:
            raise UnsupportedError(f"its length must be fixed, and at most {_LARGEST_TRANSFORM}")
        size, count, parts, length = sizes
        basis = np.eye(size)[:, None] * np.array([1, 1j][:parts])[:, None]
        transform = np.fft.irfft if is_real_result else np.fft.ifft if op.inverse else np.fft.fft
        spectra = transform(basis, length)[..., :count]
        matrix = np.stack([spectra.real] if is_real_result else [spectra.real, spectra.imag], -1)
        x = b.move_axis(op.x, op.axis, -2)
        weight = b.constant(matrix.reshape(size * parts, -1).T, np.float32)
        y = b.add(ops.FullyConnected(b.cast(b.add(ops.Flatten(x, first=-2)), np.float32), weight))
        y = b.reshape(b.cast(y, op.x.known_dtype), [*b.sizes(x)[:-2], *matrix.shape[-2:]])
        return b.move_axis(y, -2, op.axis)

    def visit_Attention(self, op: ops.Attention) -> Replacement:
        """All masking becomes one sum, which XNNPACK runs.

        LiteRT's arithmetic clamps -inf to the lowest float, so a row that sees no key is told by its mask.
        """
        b, mask, dtype = self.b, op.mask, op.query.known_dtype
        if mask is not None and mask.dtype == np.bool_:
            mask = b.select(mask, b.constant(0, dtype), -math.inf)
        if op.causal:
            rows = b.unsqueeze(b.arange(0, b.size(op.query, 2)), [1])
            is_seen = b.binary(ops.LessEqual, b.arange(0, b.size(op.key, 2)), rows)
            mask = b.select(is_seen, b.constant(0, dtype) if mask is None else mask, -math.inf)
        sees_any = None
        if mask is not None and op.mask is not None and (op.zero_masked_rows or op.zero_nan_rows):
            is_finite = b.add(
                ops.Not(b.binary(ops.Equal, mask if mask.rank else b.unsqueeze(mask, [0]), -math.inf))
            )
            sees_any = b.add(ops.ReduceMax(is_finite, axes=(-1,), keep_dims=True))
            mask = b.select(sees_any, mask, 0)
        plain = ops.Attention(*op.inputs[:3], *present(mask), scale=op.scale)
        b.add(plain)
        (result,) = expand(b, plain, plain.inputs)
        b.graph.erase(plain)
        return result if sees_any is None else b.times(result, b.cast(sees_any, dtype))
