"""Attention: as SDPA, or with its four projections as MultiHeadAttention."""

from __future__ import annotations

import math

import numpy as np

from mir import Value, ops
from mir.core.types import Array, is_float
from mir.symbolic.dim import product

from ..file.param import Parameter
from .arithmetic import HUGE, ArithmeticRules
from .emitter import Written, plain, tagged
from .frames import NoLayerError
from .heads import HeadFinder
from .net import Blob


class AttentionRules(ArithmeticRules):
    def visit_Attention(self, op: ops.Attention) -> Written:
        if (simpler := self._with_added_mask(op)) is not None:
            return simpler
        bottoms = [self.blob(x, (x.dims[0] * x.dims[1], *x.dims[2:])) for x in op.inputs[:3]]
        if len({x.dims[0] for x in op.inputs[:3]}) > 1 or op.key.dims[1] != op.value.dims[1] or op.scale == 0:
            raise NoLayerError("its operands differ in their batch or heads")
        mask = self._mask(op)
        dims = (*bottoms[0].dims[:2], op.value.dims[3])
        return self.emit("SDPA", bottoms + mask, dims, {5: len(mask), 6: float(op.scale or 0)})

    def _with_added_mask(self, op: ops.Attention) -> Value | None:
        """The same with a float mask that has a row for each query, and no options. None if it is so."""
        b, mask = self.b, op.mask
        lengths = op.query.dims[2], op.key.dims[2]
        zeroes_rows = op.zero_masked_rows or op.zero_nan_rows
        if mask is not None and (known := self.arrays.get(mask)) is not None:
            is_boolean = known.dtype == np.bool_
            if known.all() if is_boolean else not known.any():  # Exporters leave masks that hide nothing.
                return b.add(op.copy_with_inputs(op.inputs[:3]))
            is_seen = np.atleast_1d(known if is_boolean else known > -np.inf)
            zeroes_rows &= op.causal or not is_seen.any(-1).all()
        if not op.causal and (
            mask is None or (is_float(mask.known_dtype) and not zeroes_rows and self._is_full(op, mask))
        ):
            return None
        if mask is not None and not is_float(mask.known_dtype):
            mask = b.select(mask, b.like(0, op.query), -math.inf)
        if op.causal:
            rows, columns = (b.arange(0, length) for length in self.fixed(lengths))
            is_past = b.binary(ops.LessEqual, columns, b.unsqueeze(rows, [1]))
            mask = b.select(is_past, b.like(0, op.query) if mask is None else mask, -math.inf)
        assert mask is not None
        mask, sees_any = b.unsqueeze(b.cast(mask, np.float32), range(4 - mask.rank)), None
        if zeroes_rows and op.mask is not None:
            scaled = b.add(ops.Clip(b.times(mask, 0.25), min=-HUGE))  # Only -inf reaches this bound.
            peak = b.add(ops.ReduceMax(scaled, axes=(-1,), keep_dims=True))
            sees_any = b.cast(b.binary(ops.Greater, peak, -HUGE), np.float32)
            # A row that sees no key gets a mask of zeros, and so a finite result to multiply by 0.
            mask = b.binary(ops.Max, mask, b.add(ops.Neg(b.add(ops.Relu(self.infinite_where(sees_any))))))
        if not self._is_full(op, mask):
            outer = (1, 1) if product(mask.dims[:2]) == 1 else op.query.dims[:2]
            mask = b.broadcast(mask, self.fixed([*outer, *lengths]))
        y = b.add(ops.Attention(*(b.cast(x, np.float32) for x in op.inputs[:3]), mask, scale=op.scale))
        return y if sees_any is None else b.times(y, sees_any)

    @staticmethod
    def _is_full(op: ops.Attention, mask: Value) -> bool:
        *outer, rows, columns = (1, 1, 1, 1, *mask.dims)[-4:]
        return (rows, columns) == (op.query.dims[2], op.key.dims[2]) and tuple(outer) in (
            (1, 1),
            op.query.dims[:2],
        )

    def _mask(self, op: ops.Attention) -> list[Blob]:
        if op.mask is None:
            return []
        heads, lengths = product(op.mask.dims[:-2]), (op.query.dims[2], op.key.dims[2])
        return [self.blob(op.mask, lengths if heads == 1 else (heads, *lengths))]

    def multi_head_attention(self, last: ops.FullyConnected, weight: Array, bias: list[Array]) -> Blob | None:
        """The layers that were written for the ops before `last` are dropped once nothing reads them."""
        finder = HeadFinder(self.arrays, self.graph.input_symbols())
        op = finder.attention_before(last.x)
        if op is None or len({(x.dims[:2], x.dims[3]) for x in op.inputs[:3]}) > 1:
            return None
        maker = next(
            (draft for draft in reversed(self.drafts) if self.blobs.get(op.output) in draft.tops), None
        )
        projections = [each for x in op.inputs[:3] if (each := finder.projection_of(x)) is not None]
        if (
            maker is None
            or maker.type != "SDPA"
            or len(projections) < 3
            or projections[0].weight.shape != weight.shape[::-1]
        ):
            return None
        bottoms = [
            self.blob(each.x, (x.dims[2], each.weight.shape[1]))
            for each, x in zip(projections, op.inputs, strict=False)
        ]
        while len(bottoms) > 1 and bottoms[-1] is bottoms[-2]:
            bottoms.pop()
        heads, depth = self.fixed([op.query.dims[1], op.query.dims[3]])
        parameters: dict[int, Parameter] = {
            0: heads * depth,
            1: heads,
            2: weight.size,
            5: len(maker.bottoms) - 3,
        }
        parameters |= {
            3: projections[1].weight.shape[1],
            4: projections[2].weight.shape[1],
            6: float(op.scale or 1 / math.sqrt(depth)),
        }
        pairs = [
            *((each.weight, each.bias) for each in projections),
            (weight, bias[0] if bias else np.zeros(len(weight))),
        ]
        weights = [stored for matrix, vector in pairs for stored in (tagged(matrix), plain(vector))]
        return self.emit(
            "MultiHeadAttention", bottoms + maker.bottoms[3:], bottoms[0].dims, parameters, weights
        )
