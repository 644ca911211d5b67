"""Attention, as ONNX's op where ONNX Runtime then computes the same, else decomposed."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from mir import Value, ops
from mir.passes.matching import made_by

from .dtypes import needs_float32
from .emitter import Emitter, Written, came_from
from .nodes import Tensor


class AttentionRules(Emitter):
    def visit_Attention(
        self, op: ops.Attention, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None
    ) -> Written:
        if not self._is_native(op):
            return self.decomposed(op, query, key, value, mask)
        return self._native_attention(op, [query, key, value], mask, length_axis=2)

    def visit_Squeeze(self, op: ops.Squeeze, x: Tensor) -> Tensor:
        """Attention whose one head is only added and removed again takes ONNX's form of rank 3."""
        attention = made_by(op.x, ops.Attention)
        if attention is not None and op.axes == (1,) and op.x.use_count == 1:
            views = [made_by(operand, ops.Unsqueeze) for operand in attention.inputs[:3]]
            operands = [self.tensors[view.x] for view in views if view is not None and view.axes == (1,)]
            if len(operands) == 3 and not needs_float32(attention) and self._is_native(attention):
                mask = None if attention.mask is None else self.tensors[attention.mask]
                return self._native_attention(attention, operands, mask, length_axis=1)
        return self.node("Squeeze", x, self.ints(op.axes)) if op.axes else x

    def _is_native(self, op: ops.Attention) -> bool:
        if op.mask_fills or op.zero_nan_rows:  # ONNX's op adds every mask, and passes a NaN on
            return False
        same_batch = op.query.dims[0] == op.key.dims[0] == op.value.dims[0]
        same_heads = op.key.dims[1] == op.value.dims[1]
        self.prefer_before(25)
        if self.opset >= 25 and not (self.is_trial or came_from(op, "Attention")):
            return False  # ONNX Runtime has no kernel for that version
        return same_batch and same_heads and (op.scale is None or op.scale > 0) and self.since(23)

    def _native_attention(
        self, op: ops.Attention, operands: list[Tensor], mask: Tensor | None, *, length_axis: int
    ) -> Tensor:
        if mask is not None:
            lengths = op.query.dims[2], op.key.dims[2]
            if (mask, lengths) not in self.body.shared:  # by the layers of a model
                whole = self._above_the_lowest_float(op.inputs[3], mask)
                if op.inputs[3].dims[-2:] != lengths:  # ONNX Runtime does not broadcast these two axes
                    sizes = [
                        self.ints([length])
                        if isinstance(length, int)
                        else self.node("Shape", x, start=length_axis, end=length_axis + 1)
                        for x, length in zip(operands, lengths, strict=False)
                    ]
                    whole = self.node("Expand", whole, self.concat(sizes))
                self.body.shared[mask, lengths] = whole
            mask = self.body.shared[mask, lengths]
        heads = 1 if length_axis == 1 else None
        return self.node(
            "Attention",
            *operands,
            mask,
            scale=op.scale,
            is_causal=op.causal or None,
            q_num_heads=heads,
            kv_num_heads=heads,
        )

    def _above_the_lowest_float(self, value: Value, mask: Tensor) -> Tensor:
        """ONNX Runtime reads that number as -inf, and gives zeros for a row of it, not the values' mean."""
        if value.dtype == np.bool_:
            return mask
        dtype = value.known_dtype
        lowest = ml_dtypes.finfo(dtype).min
        above = np.nextafter(lowest, dtype.type(0))

        def lifted(x: Tensor) -> Tensor:
            if x.array is not None:
                return self.constant(np.where(x.array == lowest, above, x.array), dtype)
            is_lowest = self.node("Equal", x, self.constant(lowest, dtype))
            return self.node("Where", is_lowest, self.constant(above, dtype), x)

        if (select := made_by(value, ops.Select)) is not None:
            condition, *sides = (self.tensors[operand] for operand in select.inputs)
            if all(side.array is not None for side in sides):
                return self.node("Where", condition, *map(lifted, sides))
        return lifted(mask)
