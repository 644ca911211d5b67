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
from .heads import HeadFinder, Projection
from .net import Blob


class AttentionRules(ArithmeticRules):
    def visit_Attention(self, op: ops.Attention) -> Written:
        known = self.arrays.get(op.mask) if op.mask else None
        if known is not None and (known.all() if known.dtype == np.bool_ else not known.any()):
            return self.b.add(op.copy_with_inputs(op.inputs[:3]))  # Exporters leave masks that hide nothing.
        is_additive = op.mask is None or (is_float(op.mask.known_dtype) and self._is_full(op, op.mask))
        if op.causal or not is_additive or self._zeroes_rows(op):
            return self._with_additive_mask(op)
        bottoms = [self.blob(x, (x.dims[0] * x.dims[1], *x.dims[2:])) for x in op.inputs[:3]]
        if len({x.dims[0] for x in op.inputs[:3]}) > 1 or op.key.dims[1] != op.value.dims[1] or op.scale == 0:
            raise NoLayerError("its operands differ in their batch or heads")
        mask = self._mask(op)
        dims = (*bottoms[0].dims[:2], op.value.dims[3])
        return self.emit("SDPA", bottoms + mask, dims, {5: len(mask), 6: float(op.scale or 0)})

    def _zeroes_rows(self, op: ops.Attention) -> bool:
        """Whether a query may see no key, and must then give zeros."""
        if op.mask is None or not (op.zero_masked_rows or op.zero_nan_rows):
            return False
        if op.causal or (known := self.arrays.get(op.mask)) is None:
            return True
        return not np.atleast_1d(known if known.dtype == np.bool_ else known > -np.inf).any(-1).all()

    def _with_additive_mask(self, op: ops.Attention) -> Value:
        """The same attention as SDPA takes it: no options, and a float mask with a row for each query."""
        b, mask, lengths = self.b, op.mask, (op.query.dims[2], op.key.dims[2])
        if mask is not None and not is_float(mask.known_dtype):
            mask = b.select(mask, b.like(0, op.query), -math.inf)
        if op.causal:
            rows, columns = (b.arange(0, length) for length in self.fixed(lengths))
            is_past = b.binary(ops.LessEqual, columns, b.unsqueeze(rows, [1]))
            mask = b.select(is_past, b.like(0, op.query) if mask is None else mask, -math.inf)
        assert mask is not None
        mask, sees_any = b.unsqueeze(b.cast(mask, np.float32), range(4 - mask.rank)), None
        if self._zeroes_rows(op):
            peak = b.add(ops.ReduceMax(self.finite_in_order(mask), axes=(-1,), keep_dims=True))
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
        """Whether SDPA need not broadcast the mask, but for all heads sharing one."""
        dims = (1, 1, 1, 1, *mask.dims)[-4:]
        return dims[2:] == (op.query.dims[2], op.key.dims[2]) and dims[:2] in ((1, 1), op.query.dims[:2])

    def _mask(self, op: ops.Attention) -> list[Blob]:
        if op.mask is None:
            return []
        heads, lengths = product(op.mask.dims[:-2]), (op.query.dims[2], op.key.dims[2])
        return [self.blob(op.mask, lengths if heads == 1 else (heads, *lengths))]

    def multi_head_attention(self, last: ops.FullyConnected, weight: Array, bias: list[Array]) -> Blob | None:
        """Returns one layer for the attention that `last` projects, or None if there is no such attention.

        The layers that were written for the ops before `last` are dropped once nothing reads them.
        """
        finder = HeadFinder(self.arrays, self.graph.input_symbols())
        op = finder.attention_before(last.x)
        if op is None or len({(x.dims[:2], x.dims[3]) for x in op.inputs[:3]}) > 1:
            return None
        sdpa = next(
            (draft for draft in reversed(self.drafts) if self.blobs.get(op.output) in draft.tops), None
        )
        query, key, value = map(finder.projection_of, op.inputs[:3])
        if not (sdpa and sdpa.type == "SDPA" and query and key and value):
            return None
        if query.weight.shape != weight.shape[::-1]:
            return None
        bottoms = [
            self.blob(projection.x, (heads.dims[2], projection.weight.shape[1]))
            for projection, heads in zip((query, key, value), op.inputs[:3], strict=True)
        ]
        while len(bottoms) > 1 and bottoms[-1] is bottoms[-2]:  # The last bottom stands for those left out.
            bottoms.pop()
        (count, depth), masks = self.fixed([op.query.dims[1], op.query.dims[3]]), sdpa.bottoms[3:]
        parameters: dict[int, Parameter] = {
            0: count * depth,
            1: count,
            2: weight.size,
            3: key.weight.shape[1],
            4: value.weight.shape[1],
            5: len(masks),
            6: float(op.scale or 1 / math.sqrt(depth)),
        }
        output = Projection(last.x, weight, bias[0] if bias else np.zeros(len(weight)))
        weights = [w for each in (query, key, value, output) for w in (tagged(each.weight), plain(each.bias))]
        return self.emit("MultiHeadAttention", bottoms + masks, bottoms[0].dims, parameters, weights)
