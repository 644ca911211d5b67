"""Attention, as one kernel."""

from __future__ import annotations

import math
from dataclasses import replace

from mir import ops
from mir.symbolic.dim import ceil_div

from ..ir import functions as f
from ..ir.formula import Literal, apply
from ..ir.steps import Field, Kernel
from ..ir.views import BOOL, FLOAT, TensorView, estimate
from . import tiling
from .builder import Builder, NoKernelError


class AttentionLowering(Builder):
    def visit_Attention(self, op: ops.Attention) -> TensorView:
        query, key, value = map(self.floats, (op.query, op.key, op.value))
        batch, heads, queries, depth = query.shape
        keys, value_depth = key.shape[2], value.shape[3]
        if op.scale is None and not isinstance(depth, int):
            raise NoKernelError("its scale depends on a symbolic size")
        if key.shape[1] != value.shape[1] or op.output.dims[0] != batch:
            raise NoKernelError("its operands broadcast in an unusual way")
        key, value = (view.broadcast((batch, *view.shape[1:])) for view in (key, value))
        mask = (
            None
            if op.mask is None
            else self._additive(self.views[op.mask]).broadcast((batch, heads, queries, keys))
        )

        tile_rows = min(4 if self.target.exported else 6, estimate(queries))
        key_width, value_width = (
            tiling.choose_width(self.target, tile_rows, size) for size in (keys, value_depth)
        )
        block_rows = tiling.even_block(queries, 4 * tile_rows, tile_rows)
        named = {"query": query, "key": key, "value": value, "mask": mask}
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
            "scale": 1 / math.sqrt(estimate(depth)) if op.scale is None else float(op.scale),
            "masked": mask is not None,
            "causal": op.causal,
            "zero_masked_rows": op.zero_masked_rows,
            "zero_nan_rows": op.zero_nan_rows,
            "mask_fills": op.mask is not None and (op.mask_fills or op.mask.dtype == BOOL),
            "fill_limit": op.FILL_LIMIT,
            "tile_rows": tile_rows,
            "key_width": key_width,
            "value_width": value_width,
            "block_rows": block_rows,
        }
        key_span = tiling.round_up(keys, key_width)
        packed = key_span * depth + tiling.round_up(value_depth, value_width) * keys
        kernel = Kernel(
            "attention.h",
            "attention",
            "attention",
            fields,
            tuple(named.values()),
            tasks=batch * heads * ceil_div(queries, block_rows),
            scratch=packed + block_rows * (key_span + value_width + depth + 1),
            flops=2 * batch * heads * queries * keys * (depth + value_depth),
        )
        return self.launch(kernel, (batch, queries, heads, value_depth)).transposed((0, 2, 1, 3))

    def _additive(self, mask: TensorView) -> TensorView:
        if mask.dtype != BOOL:
            return mask
        once = replace(
            mask, shape=tuple(1 if step == 0 else size for size, step in zip(mask.shape, mask.strides))
        )
        zero, lowest = Literal(FLOAT, (), 0), Literal(FLOAT, (), -math.inf)
        return self.compute(lambda attends: apply(f.SELECT, attends, zero, lowest), once)
