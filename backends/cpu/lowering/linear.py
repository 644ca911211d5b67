"""Matrix products."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from mir import ops
from mir.core.value import Value
from mir.symbolic.dim import Size, ceil_div, product

from ..ir import functions as f
from ..ir.formula import apply
from ..ir.steps import Field, Kernel
from ..ir.views import FLOAT, INT8, INT16, INT32, UINT8, DType, Shape, TensorView, estimate, merged_axes
from . import amx, tiling
from .builder import Builder, NoKernelError

ELEMENTS: dict[DType, str] = {FLOAT: "ELEMENT_FLOAT", INT8: "ELEMENT_INT8", UINT8: "ELEMENT_UINT8"}
ELEMENTS[INT16] = "ELEMENT_INT16"
_DOTS_TASK = 1 << 15
"""Elements read by one task."""


def _row_fields(a: TensorView) -> dict[str, Field]:
    """The fields of a `struct product` that tell where the rows of (groups, *rows, depth) lie."""
    runs = merged_axes(a.shape[1:-1], a.strides[1:-1])
    (_, stride_image), *inner = [(1, 0)] * (4 - len(runs)) + runs
    return {
        "groups": a.shape[0],
        "rows": product(a.shape[1:-1]),
        **{f"size_{name}": size for name, (size, _) in zip("zyx", inner)},
        **{f"stride_{name}": stride for name, (_, stride) in zip("zyx", inner)},
        "stride_image": stride_image,
        "stride_group": a.strides[0],
        "single_line": len(runs) <= 1,
    }


class LinearLowering(Builder):
    def visit_FullyConnected(self, op: ops.FullyConnected) -> TensorView:
        return self.add_bias(
            self.matmul(self.floats(op.x), self.floats(op.weight).transposed((1, 0))), op.bias
        )

    def visit_MatMul(self, op: ops.MatMul) -> TensorView:
        a, b = self.floats(op.a), self.floats(op.b)
        a, b = a.expanded(0) if a.rank == 1 else a, b.expanded(1) if b.rank == 1 else b
        return self.reshape(
            self.stacked_matmul(a, b, op.output.dims[: max(a.rank, b.rank) - 2]), op.output.dims
        )

    def stacked_matmul(self, a: TensorView, b: TensorView, batch: Shape) -> TensorView:
        if all(size == 1 for size in b.shape[:-2]):
            return self.matmul(a, self.reshape(b, b.shape[-2:]))
        a, b = (
            self.reshape(view.broadcast(batch + view.shape[-2:]), (product(batch), *view.shape[-2:]))
            for view in (a, b)
        )
        return self.multiply(self.dense_rows(a), (0,), b, stacked=True)

    def visit_Einsum(self, op: ops.Einsum) -> TensorView:
        """A contraction of two tensors is a stack of matrix products."""
        found = re.fullmatch(r"([a-zA-Z]*),([a-zA-Z]*)->([a-zA-Z]*)", op.equation.replace(" ", ""))
        if found is None:
            raise NoKernelError("its C kernel takes two operands, and a result named without an ellipsis")
        left, right, result = found.groups()
        a, b = map(self.floats, op.operands)
        sizes = dict(zip(left + right, a.shape + b.shape))
        is_paired = all(sum(axis in term for term in found.groups()) > 1 for axis in sizes)
        has_repeats = any(len(set(term)) < len(term) for term in found.groups())
        if has_repeats or not is_paired or a.shape != tuple(sizes[axis] for axis in left):
            raise NoKernelError("it takes a diagonal, broadcasts, or sums within one operand")
        batch = [axis for axis in result if axis in left and axis in right]
        rows, columns = ([axis for axis in result if axis not in other] for other in (right, left))
        summed = [axis for axis in left if axis not in result]

        def stacked(view: TensorView, term: str, *parts: list[str]) -> TensorView:
            ordered = view.transposed([term.index(axis) for part in parts for axis in part])
            return self.reshape(ordered, tuple(product(sizes[axis] for axis in part) for part in parts))

        a, b = stacked(a, left, batch, rows, summed), stacked(b, right, batch, summed, columns)
        order = batch + rows + columns
        products = self.reshape(self.stacked_matmul(a, b, a.shape[:1]), tuple(sizes[axis] for axis in order))
        return products.transposed([order.index(axis) for axis in result])

    def add_bias(self, view: TensorView, bias: Value | None) -> TensorView:
        if bias is None:
            return view
        return self.compute(lambda x, b: apply(f.ADD, x, b), view, self.floats(bias))

    def matmul(self, a: TensorView, b: TensorView) -> TensorView:
        """(..., depth) @ (depth, columns)."""
        if len(merged_axes(a.shape[:-1], a.strides[:-1])) > 4:
            a = self.copy(a)
        return self.multiply(self.dense_rows(a).expanded(0), (0,), b.expanded(0))

    def multiply(
        self,
        a: TensorView,
        offsets: Sequence[Size],
        b: TensorView,
        *,
        stacked: bool = False,
        int8_type: DType | None = None,
    ) -> TensorView:
        """The product kernel, on `a` of (groups, *rows, depth) and `b` of (groups, *taps, depth, columns).

        A row of `a` is read again at each of the offsets, once for each tap. The result is
        (*rows, groups * columns), or (groups, *rows, columns) if `stacked`. With a `int8_type`, as which
        the kernel reads `a`, the depth counts fours of elements, and the result is int32.
        """
        groups, *row_shape, depth = a.shape
        rows, columns = product(row_shape), b.shape[-1]
        shape = (groups, *row_shape, columns) if stacked else (*row_shape, groups * columns)
        flops = (2 if int8_type is None else 8) * groups * rows * columns * depth * len(offsets)
        fields = _row_fields(a) | {"columns": columns, "stacked": stacked}
        if int8_type is None and tiling.prefers_dots(self.target, columns, len(offsets), depth):
            return self.launch(replace(self._dots(a, offsets, b, fields), flops=flops), shape)
        fields |= {
            "element": ELEMENTS[FLOAT if int8_type is None else int8_type],
            "flip": int8_type is not None and int8_type != a.dtype,
        }
        if int8_type in (INT8, UINT8) and amx.suits_amx(self.target, rows, columns, depth * len(offsets)):
            return self.launch(replace(self._on_amx(a, offsets, b, fields), flops=flops), shape, INT32)

        runs = merged_axes(a.shape[1:-1], a.strides[1:-1])
        line, line_stride = runs[-1] if runs else (1, 0)
        tile = tiling.choose_tile(
            self.target if int8_type is None else tiling.for_int8(self.target),
            rows,
            columns,
            most_rows=tiling.most_rows(line_stride) if len(runs) <= 1 else 8,
        )
        panels = ceil_div(columns, tile.width)
        pieces = tiling.split_depth(depth, tiling.pass_depth(self.target, tile.width))
        depth = depth // pieces
        run = depth if int8_type is None else 4 * depth
        offsets = [offset + piece * run for offset in offsets for piece in range(pieces)]
        block = tiling.choose_blocks(
            self.target, tile, rows, estimate(panels), len(offsets), estimate(depth), estimate(groups)
        )
        across = groups * ceil_div(panels, block.panels)
        down = tiling.row_blocks(tile, rows, block, estimate(across))
        is_large = estimate(panels * depth) * len(offsets) * tile.width > tiling.L1_FLOATS
        fields |= {
            "segments": len(offsets),
            "depth": depth,
            "offsets": tuple(offsets),
            "tile_rows": tile.rows,
            "tail_rows": rows % tile.rows if isinstance(rows, int) else min(-(-tile.rows // 3), 3),
            "width": tile.width,
            "evenly_spaced": len(runs) <= 1 or line % tile.rows == 0,
            "prefetch": is_large
            and not self.target.exported
            and not (isinstance(rows, int) and rows <= tile.rows),
            "prefetch_epilogue": not self.target.exported and estimate(rows * columns) > 4 * tiling.L2_FLOATS,
            "costly_epilogue": False,
            "block_rows": block.rows,
            "row_blocks": down,
            "block_panels": block.panels,
            "pass_segments": block.segments,
        }
        partial_rows = (
            tile.rows if block.segments >= len(offsets) else (block.rows + tile.rows) * block.panels
        )
        kernel = Kernel(
            "product.h",
            "product",
            "product",
            fields,
            (
                a,
                self.packed_once(tiling.pack_pairs, b, tile.width)
                if int8_type == INT16
                else self.packed(b, tile.width),
            ),
            tasks=across * down,
            scratch=partial_rows * tile.width,
            flops=flops,
        )
        return self.launch(kernel, shape, FLOAT if int8_type is None else INT32)

    def _dots(
        self, a: TensorView, offsets: Sequence[Size], b: TensorView, fields: Mapping[str, Field]
    ) -> Kernel:
        groups, columns, depth = b.shape[0], estimate(b.shape[-1]), estimate(a.shape[-1])
        by_column = self.reshape(b, (groups * len(offsets), depth, columns)).transposed((0, 2, 1))
        rows = product(a.shape[1:-1])
        tile_rows = min((self.target.registers - 2 - columns) // columns, 6, estimate(rows))
        block_rows = tile_rows * max(_DOTS_TASK // (tile_rows * len(offsets) * depth), 1)
        own: dict[str, Field] = {"segments": len(offsets), "depth": depth, "offsets": tuple(offsets)}
        fields = {**fields, **own, "tile_rows": tile_rows, "block_rows": block_rows}
        tasks = groups * ceil_div(rows, block_rows)
        return Kernel(
            "dots.h", "dots", "product", fields, (a, self.packed(by_column, self.target.lanes)), tasks
        )

    def _on_amx(
        self, a: TensorView, offsets: Sequence[Size], b: TensorView, fields: Mapping[str, Field]
    ) -> Kernel:
        groups, words, columns = map(estimate, b.shape)
        blocks, tasks, scratch = amx.blocking(groups, product(a.shape[1:-1]), columns, words)
        fields = {
            **fields,
            **blocks,
            "segments": len(offsets),
            "depth": a.shape[-1],
            "offsets": tuple(offsets),
        }
        operands = a, self.packed_once(amx.pack_chunks, b)
        return Kernel("amx.h", "amx_product", "product", fields, operands, tasks, scratch)

    def packed(self, b: TensorView, width: int) -> TensorView:
        if b.array() is not None:
            may_flush = b.dtype == FLOAT and not self.is_exact
            return self.packed_once(tiling.pack_flushed if may_flush else tiling.pack_panels, b, width)
        b = self.reshape(b, (b.shape[0], product(b.shape[1:-1]), b.shape[-1]))
        groups, depth, columns = b.shape
        count = groups * ceil_div(columns, width)
        packed = TensorView.new(FLOAT, (count, depth, width))
        strides = dict(zip(("stride_group", "stride_depth", "stride_column"), b.strides))
        fields = {"depth": depth, "columns": columns, "width": width, **strides}
        self.call(Kernel("product.h", "packing", "packing", fields, (b,), tasks=count), packed)
        return packed
