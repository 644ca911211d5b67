"""Pooling."""

from __future__ import annotations

from collections.abc import Sequence

from mir import ops
from mir.core.types import INT64, TensorType
from mir.shapes.rules import ShapeRules, Types
from mir.symbolic.condition import at_least
from mir.symbolic.dim import Size


class PoolingRules(ShapeRules):
    def visit_WindowPool(self, op: ops.WindowPool) -> Types:
        _, _, plane = op.split_dims(self.dims(op.x, op.spatial_rank + 2))
        axes = op.geometry(plane, op.window_size)
        for axis in axes:
            problem = f"a window of {axis.window} does not fit"
            # ONNX's formula defines an empty result, which a model of fixed sizes may hold.
            if axis.output != 0:
                self.require(at_least(axis.output, 1), problem)
                # No rounding lets a window overhang by a whole stride.
                padded = axis.input + axis.before + axis.after
                self.require(at_least(padded + axis.stride - 1, axis.span), problem)
        return self._pooled(op, [axis.output for axis in axes])

    def visit_AdaptivePool(self, op: ops.AdaptivePool) -> Types:
        _, _, plane = op.split_dims(self.dims(op.x, len(op.output_size) + 2))
        for size in plane:
            self.require(at_least(size, 1), "there is nothing to pool")
        return self._pooled(op, [new or old for new, old in zip(op.output_size, plane, strict=True)])

    def visit_GlobalPool(self, op: ops.GlobalPool) -> Types:
        return self._pooled(op, [1] * (len(self.dims(op.x, least_rank=2)) - 2))

    def _pooled(self, op: ops.Pool, plane: Sequence[Size]) -> Types:
        batch, channels, _ = op.split_dims(self.dims(op.x))
        shape = op.join_dims(batch, channels, plane)
        dtypes = [op.x.dtype, INT64] if getattr(op, "indices", None) else [op.x.dtype]
        return [TensorType(dtype, shape) for dtype in dtypes]
