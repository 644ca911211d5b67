"""Matrix products and attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from mir import ops
from mir.core.dim import Size, ceil_div, product
from mir.core.value import Value

from .. import functions as f
from .. import tiling
from ..formula import Literal, apply
from ..steps import Field, Kernel
from ..views import BOOL, FLOAT, INT8, INT32, UINT8, DType, View, estimate, merged_axes, release_pages
from .builder import Builder, NoKernelError

ELEMENTS: dict[DType, str] = {FLOAT: "ELEMENT_FLOAT", INT8: "ELEMENT_INT8", UINT8: "ELEMENT_UINT8"}


class LinearLowering(Builder):
    def visit_FullyConnected(self, op: ops.FullyConnected) -> View:
        return self.add_bias(
            self.matmul(self.floats(op.x), self.floats(op.weight).transposed((1, 0))), op.bias
        )

    def visit_MatMul(self, op: ops.MatMul) -> View:
        a, b = self.floats(op.a), self.floats(op.b)
        a, b = a.expanded(0) if a.rank == 1 else a, b.expanded(1) if b.rank == 1 else b
        if all(size == 1 for size in b.shape[:-2]):
            return self.reshape(self.matmul(a, self.reshape(b, b.shape[-2:])), op.output.dims)
        batch = op.output.dims[: max(a.rank, b.rank) - 2]
        a, b = (
            self.reshape(view.broadcast(batch + view.shape[-2:]), (product(batch), *view.shape[-2:]))
            for view in (a, b)
        )
        return self.reshape(self.multiply(self.dense_rows(a), (0,), b, stacked=True), op.output.dims)

    def add_bias(self, view: View, bias: Value | None) -> View:
        if bias is None:
            return view
        return self.compute(lambda x, b: apply(f.ADD, x, b), view, self.floats(bias))

    def matmul(self, a: View, b: View) -> View:
        """(..., depth) @ (depth, columns)."""
        if len(merged_axes(a.shape[:-1], a.strides[:-1])) > 4:
            a = self.copy(a)
        return self.multiply(self.dense_rows(a).expanded(0), (0,), b.expanded(0))

    def multiply(
        self,
        a: View,
        offsets: Sequence[Size],
        b: View,
        *,
        stacked: bool = False,
        byte_type: DType | None = None,
    ) -> View:
        """The product kernel, on `a` of (groups, *rows, depth) and `b` of (groups, *taps, depth, columns).

        A row of `a` is read again at each of the offsets, once for each tap. The result is
        (*rows, groups * columns), or (groups, *rows, columns) if `stacked`. With a `byte_type`, as which
        the kernel reads `a`, sizes count words of four bytes and the result is int32.
        """
        groups, *row_shape, depth = a.shape
        rows, columns = product(row_shape), b.shape[-1]
        runs = merged_axes(a.shape[1:-1], a.strides[1:-1])
        (_, stride_image), *inner = [(1, 0)] * (4 - len(runs)) + runs
        tile = tiling.choose_tile(
            self.target if byte_type is None else tiling.for_bytes(self.target),
            rows,
            columns,
            most_rows=tiling.most_rows(inner[-1][1]) if len(runs) <= 1 else 8,
        )
        panels = ceil_div(columns, tile.width)

        pieces = tiling.split_depth(depth, tile.width)
        depth = depth // pieces
        offsets = [offset + piece * depth for offset in offsets for piece in range(pieces)]
        panel_floats = max(estimate(depth), 1) * len(offsets) * tile.width
        all_floats = panel_floats * estimate(panels)
        if all_floats <= tiling.PASS_FLOATS and estimate(rows) >= 16 * tile.rows:
            # The weights stay in the cache, so a task takes a few rows through all of them.
            block_panels = panels
            wanted_rows = max(tiling.TASK_PRODUCTS // all_floats, 4 * tile.rows)
        else:
            block_panels = max(
                tiling.TASK_PRODUCTS // (panel_floats * min(estimate(rows), tiling.BLOCK_ROWS)), 1
            )
            # A few panels alone would not give each thread its share.
            wanted_rows = min(
                tiling.BLOCK_ROWS, max(estimate(rows) * estimate(panels * groups) // 8, 4 * tile.rows)
            )
        block_rows = tiling.even_block(rows, wanted_rows, tile.rows)
        pass_segments = tiling.even_block(len(offsets), tiling.PASS_FLOATS * len(offsets) // panel_floats)
        one_pass = pass_segments >= len(offsets)

        fields: dict[str, Field] = {
            "rows": rows,
            "columns": columns,
            **{f"size_{name}": size for name, (size, _) in zip("zyx", inner)},
            **{f"stride_{name}": stride for name, (_, stride) in zip("zyx", inner)},
            "stride_image": stride_image,
            "stride_group": a.strides[0],
            "segments": len(offsets),
            "depth": depth,
            "offsets": tuple(offsets),
            "groups": groups,
            "element": ELEMENTS[FLOAT if byte_type is None else byte_type],
            "flip": byte_type is not None and byte_type != a.dtype,
            "stacked": stacked,
            "tile_rows": tile.rows,
            "tail_rows": rows % tile.rows if isinstance(rows, int) else min(-(-tile.rows // 3), 3),
            "width": tile.width,
            "evenly_spaced": len(runs) <= 1 or inner[-1][0] % tile.rows == 0,
            "single_line": len(runs) <= 1,
            "prefetch": all_floats > tiling.L1_FLOATS
            and not self.target.exported
            and estimate(rows) > tile.rows,
            "prefetch_sink": not self.target.exported and estimate(rows * columns) > 4 * tiling.PASS_FLOATS,
            "costly_sink": False,
            "block_rows": block_rows,
            "block_panels": block_panels,
            "pass_segments": pass_segments,
        }
        kernel = Kernel(
            "product.h",
            "product",
            "product",
            fields,
            (a, self.packed(b, tile.width)),
            tasks=groups * ceil_div(rows, block_rows) * ceil_div(panels, block_panels),
            scratch=(tile.rows if one_pass else block_rows + tile.rows) * tile.width,
            flops=(2 if byte_type is None else 8) * groups * rows * columns * depth * len(offsets),
        )
        shape = (groups, *row_shape, columns) if stacked else (*row_shape, groups * columns)
        return self.launch(kernel, shape, FLOAT if byte_type is None else INT32)

    def packed(self, b: View, width: int) -> View:
        if (weights := b.array()) is not None:
            panels = tiling.pack_panels(weights, width)
            release_pages(weights)
            return View.constant(panels if b.dtype == FLOAT else panels.view(INT8))
        b = self.reshape(b, (b.shape[0], product(b.shape[1:-1]), b.shape[-1]))
        groups, depth, columns = b.shape
        count = groups * ceil_div(columns, width)
        packed = View.new(FLOAT, (count, depth, width))
        strides = dict(zip(("stride_group", "stride_depth", "stride_column"), b.strides))
        fields = {"depth": depth, "columns": columns, "width": width, **strides}
        self.call(Kernel("product.h", "packing", "packing", fields, (b,), tasks=count), packed)
        return packed

    def visit_Attention(self, op: ops.Attention) -> View:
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

    def _additive(self, mask: View) -> View:
        if mask.dtype != BOOL:
            return mask
        once = replace(
            mask, shape=tuple(1 if step == 0 else size for size, step in zip(mask.shape, mask.strides))
        )
        zero, lowest = Literal(FLOAT, (), 0), Literal(FLOAT, (), -math.inf)
        return self.compute(lambda attends: apply(f.SELECT, attends, zero, lowest), once)
