"""Attention: one kernel for many queries, and one that reads a cache where it lies for a few."""

from __future__ import annotations

import math
from dataclasses import replace

from mir import ops
from mir.symbolic.dim import Size, ceil_div, maximum, minimum

from ..ir import functions as f
from ..ir.formula import Literal, apply
from ..ir.steps import Field, Kernel
from ..ir.views import BOOL, FLOAT, PRECISIONS, TensorView, estimate
from . import tiling
from .builder import Builder, NoKernelError
from .elementwise import cast

_FEW_QUERIES = 4
"""Up to here, packing the keys costs more than a register tile saves."""
_LEAST_PART = 64
"""Keys that make a task worth handing out."""
_WANTED_TASKS = 12
"""For a few queries. Where there are fewer heads of keys, the keys are cut into parts to make as many."""


class AttentionLowering(Builder):
    def visit_Attention(self, op: ops.Attention) -> TensorView:
        rules: dict[str, Field] = {
            "causal": op.causal,
            "masked_rows": "MASKED_ZEROS" if op.zero_masked_rows else "MASKED_NAN",
            "mask_fills": op.mask is not None and (op.mask_fills or op.mask.dtype == BOOL),
        }
        return self._attend(op, rules, None, None)

    def visit_BandedAttention(self, op: ops.BandedAttention) -> TensorView:
        batch, _, queries, _ = op.output.dims
        starts, stops = (
            self.views[bound].broadcast((batch, queries)).expanded(1).expanded(3)
            for bound in (op.starts, op.stops)
        )
        rules: dict[str, Field] = {
            "banded": True,
            "masked_rows": f"MASKED_{op.masked_rows.upper()}",
            "mask_fills": op.mask is not None and op.mask.dtype == BOOL,
        }
        return self._attend(op, rules, starts, stops)

    def _attend(
        self,
        op: ops.Attention | ops.BandedAttention,
        rules: dict[str, Field],
        starts: TensorView | None,
        stops: TensorView | None,
    ) -> TensorView:
        query, key, value = (self.views[operand] for operand in (op.query, op.key, op.value))
        batch, heads, queries, depth = query.shape
        keys, value_depth, dtype = key.shape[2], value.shape[3], query.dtype
        if dtype not in PRECISIONS or 0 in query.shape + value.shape:
            raise NoKernelError(f"its C kernel does not take {dtype}, nor an empty operand")
        if op.scale is None and not isinstance(depth, int):
            raise NoKernelError("its scale depends on a symbolic size")
        if key.shape[1] != value.shape[1] or op.output.dims[0] != batch:
            raise NoKernelError("its operands broadcast in an unusual way")
        if dtype != FLOAT:
            query = self.compute(lambda x: cast(x, FLOAT), query)
            key, value = map(self.dense_rows, (key, value))
        key, value = (view.broadcast((batch, *view.shape[1:])) for view in (key, value))
        mask = None
        if op.mask is not None:
            mask = self._additive(self.views[op.mask]).broadcast((batch, heads, queries, keys))

        tile_rows = min(4 if self.target.exported else 6, estimate(queries))
        key_width, value_width = (
            tiling.choose_width(self.target, tile_rows, size) for size in (keys, value_depth)
        )
        block_rows = tiling.even_block(queries, 4 * tile_rows, tile_rows)
        # 1 or 0, as a size, so that one build chooses its kernel in each call.
        has_few: Size = maximum(minimum(_FEW_QUERIES + 1 - queries, 1), 0)
        if not (key.has_dense_rows and value.has_dense_rows):
            has_few = 0
        most_parts = 1 if self.target.exported else -(-_WANTED_TASKS // estimate(key.shape[1]))
        parts = minimum(ceil_div(keys, _LEAST_PART), most_parts)
        named = {"query": query, "key": key, "value": value, "mask": mask, "starts": starts, "stops": stops}
        fields: dict[str, Field] = {
            "heads": heads,
            "shared_heads": heads // key.shape[1],
            "queries": queries,
            "keys": keys,
            "depth": depth,
            "value_depth": value_depth,
            **{
                name: dict(zip(("batch", "head", "row", "column"), v.strides))
                for name, v in named.items()
                if v
            },
            "precision": PRECISIONS[dtype],
            "scale": 1 / math.sqrt(estimate(depth)) if op.scale is None else float(op.scale),
            "masked": mask is not None,
            "zero_nan_rows": op.zero_nan_rows,
            "fill_limit": ops.Attention.FILL_LIMIT,
            "tile_rows": tile_rows,
            "key_width": key_width,
            "value_width": value_width,
            "block_rows": block_rows,
            "parts": has_few * parts,
            **rules,
        }
        operands, lanes = tuple(named.values()), self.target.lanes
        flops = 2 * batch * heads * queries * keys * (depth + value_depth)
        partial = None
        if has_few != 0:
            # Its size does not follow the keys, so that a decoder's arena stays as it is.
            few = minimum(queries, _FEW_QUERIES)
            partial = TensorView.new(FLOAT, (batch * few * heads * most_parts * (value_depth + 2),))
            kernel = Kernel(
                "attention_parts.h",
                "attention_parts",
                "attention",
                fields,
                operands,
                tasks=has_few * batch * key.shape[1] * parts,
                scratch=few * (heads // key.shape[1]) * (depth + keys + 2 * lanes),
                flops=has_few * flops,
            )
            self.call(kernel, partial)

        key_span = tiling.round_up(keys, key_width)
        scratch = key_span * depth + tiling.round_up(value_depth, value_width) * keys
        scratch += block_rows * (key_span + lanes + value_width + depth + 1)
        if dtype != FLOAT:
            scratch += keys * maximum(depth, value_depth)
        kernel = Kernel(
            "attention.h",
            "attention",
            "attention",
            fields,
            (*operands, partial),
            tasks=batch * (has_few + (1 - has_few) * heads * ceil_div(queries, block_rows)),
            scratch=most_parts + lanes + (0 if has_few == 1 else scratch),
            flops=(1 - has_few) * flops,
        )
        result = self.launch(kernel, (batch, queries, heads, value_depth))
        if dtype != FLOAT:
            result = self.compute(lambda x: cast(x, dtype), result)
        return result.transposed((0, 2, 1, 3))

    def _additive(self, mask: TensorView) -> TensorView:
        """The mask as float32 terms to add. Its broadcast axes get size 1, so that they are not stored."""
        if mask.dtype == FLOAT:
            return mask
        once = replace(
            mask, shape=tuple(1 if step == 0 else size for size, step in zip(mask.shape, mask.strides))
        )
        if mask.dtype != BOOL:
            return self.compute(lambda added: cast(added, FLOAT), once)
        zero, lowest = Literal(FLOAT, (), 0), Literal(FLOAT, (), -math.inf)
        return self.compute(lambda attends: apply(f.SELECT, attends, zero, lowest), once)
