"""4-bit weights with a scale for each block of a row, and embeddings that stay narrow."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mir import ops
from mir.core.quantization import Quantization
from mir.core.types import Array, TensorType, finite_range
from mir.core.value import Value
from mir.graph.quantized import dequantized
from mir.symbolic.dim import product

from ..kernels import FLOAT32, INT32
from .base import Replacement
from .conversions import ACTIVATION_DTYPES
from .weights import WeightRules

_BLOCK_MULTIPLE, _FEWEST_ROWS = 32, 4
"""What LiteRT asks of the blocks, and of a FULLY_CONNECTED's outputs."""
_CLIPPED_SHARE = 1 / 16
"""Of a row's largest element. Near the square root of a step of int8, it balances the two errors."""


class Blocks(NamedTuple):
    """Weights as `scale * stored + offset`, in int4 with float16 scales above 0, as XNNPACK takes them."""

    stored: Array
    scheme: Quantization
    offsets: Array
    """One for each block. A zero point or a negative scale leaves one."""

    @classmethod
    def of(cls, weight: Value) -> Blocks | None:
        if (scheme := _fitting_blocks(weight)) is None or (stored := weight.constant) is None:
            return None
        middle = 8 * (finite_range(scheme.dtype)[0] == 0)
        scales = scheme.scales.astype(np.float16).astype(FLOAT32)
        steps = (stored.astype(np.int8) - middle).reshape(*scales.shape, -1)
        # -steps may be 8, which int4 lacks, but ~steps is -steps - 1.
        steps = np.where(scales[..., None] < 0, ~steps, steps * (scales[..., None] > 0))
        offsets = scales * (middle - scheme.zero_points.astype(FLOAT32) - (scales < 0))
        positive = Quantization("int4", np.where(scales == 0, 1, np.abs(scales)), 0, 1, scheme.block_size)
        return cls(steps.reshape(stored.shape).astype(positive.dtype), positive, offsets)


def _fitting_blocks(weight: Value) -> Quantization | None:
    """The quantization of a 4-bit matrix with whole blocks along each row, and scales that float16 holds."""
    scheme = weight.quantization
    if scheme is None or not scheme.block_size or scheme.dtype.name not in ("int4", "uint4"):
        return None
    is_whole = (scheme.axis, weight.rank) == (1, 2) and weight.dims[1] % scheme.block_size == 0
    is_held = np.abs(scheme.scales.astype(FLOAT32)).max(initial=0) <= np.finfo(np.float16).max
    return scheme if is_whole and is_held and scheme.block_size % _BLOCK_MULTIPLE == 0 else None


class BlockRules(WeightRules):
    def visit_FullyConnected(self, op: ops.FullyConnected) -> Replacement:
        """LiteRT's kernel for blocks rounds x to int8, so it serves only where the model allows that."""
        if op.weight.quantization is None or not op.weight.quantization.block_size:
            return self.visit_Convolution(op)
        may_round = not op.computes_in_floats or op.accuracy_level == 4
        is_plain = not any(x.quantization for x in (op.x, *op.inputs[2:], op.output))
        blocks = Blocks.of(op.weight) if may_round and is_plain else None
        if blocks is None or len(blocks.stored) < _FEWEST_ROWS:
            return self.in_floats(op)
        if isinstance(op, ops.HybridFullyConnected) and blocks.scheme == op.weight.quantization:
            return None
        b = self.b
        x, *bias = (b.cast(each, FLOAT32) for each in (op.x, *op.inputs[2:]))
        weight = b.constant(blocks.stored, quantization=blocks.scheme)
        if op.computes_in_floats:
            both = b.add(ops.HybridFullyConnected(self._with_outliers_split_off(x), weight, asymmetric=True))
            y = b.add(ops.ReduceSum(b.reshape(both, [*b.sizes(x)[:-1], 2, len(blocks.stored)]), axes=(-2,)))
            y = b.plus(y, bias[0]) if bias else y
        else:
            y = b.add(ops.HybridFullyConnected(x, weight, *bias, asymmetric=True))
        if blocks.offsets.any():
            cut = b.reshape(x, [*b.sizes(x)[:-1], blocks.offsets.shape[1], blocks.scheme.block_size or 1])
            narrow = blocks.offsets.astype(np.float16)
            offsets = b.constant(narrow if np.array_equal(narrow, blocks.offsets) else blocks.offsets)
            y = b.plus(
                y, b.add(ops.FullyConnected(b.add(ops.ReduceSum(cut, axes=(-1,))), b.cast(offsets, FLOAT32)))
            )
        return b.cast(y, op.output.known_dtype)

    def _with_outliers_split_off(self, x: Value) -> Value:
        """Two rows for each of x, which add up to it: one clipped, and what that cut off.

        ONNX Runtime rounds each block of x on its own, but LiteRT a whole row, in which one outlier of a
        language model would leave few steps for the rest.
        """
        b, depth = self.b, self.b.size(x, -1)
        rows = b.reshape(x, [-1, depth])
        limit = b.times(b.add(ops.ReduceMax(b.add(ops.Abs(rows)), axes=(1,), keep_dims=True)), _CLIPPED_SHARE)
        clipped = b.binary(ops.Max, b.binary(ops.Min, rows, limit), b.add(ops.Neg(limit)))
        return b.reshape(b.concat([clipped, b.minus(rows, clipped)], 1), [-1, depth])

    def embedding(self, op: ops.Gather) -> Replacement:
        """Only the rows that are read become floats."""
        b, scheme = self.b, op.x.quantization
        assert scheme is not None
        if scheme.is_per_tensor and scheme.dtype in ACTIVATION_DTYPES:
            return b.cast(dequantized(b, self.variant(op, arithmetic="litert")), op.output.known_dtype)
        is_table = op.axis == 0 and not op.batch_dims and op.x.rank == 2 and op.x.dims[1] % 2 == 0
        if scheme.block_size:
            is_table &= _fitting_blocks(op.x) is not None and np.array_equal(
                scheme.scales.astype(np.float16), scheme.scales
            )
        table = (
            self.symmetric(op.x, packed=True) if is_table and (scheme.block_size or not scheme.axis) else None
        )
        if table is None or (scheme.block_size and table.known_dtype.name != "int4"):
            return self.in_floats(op)
        places = b.cast(b.reshape(self.from_start(op.indices, b.size(op.x, 0)), [-1]), INT32)
        shape = product(op.indices.dims), op.x.dims[1]
        (rows,) = self.operator("EMBEDDING_LOOKUP", [places, table], TensorType(FLOAT32, shape))
        return b.cast(b.reshape(rows, [*b.sizes(op.indices), b.size(op.x, 1)]), op.output.known_dtype)
