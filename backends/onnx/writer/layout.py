"""Ops that move, index, resample or make elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from mir import Operation, Value, ops
from mir.passes.matching import made_by
from mir.passes.shapes import constant_target
from mir.symbolic.dim import bounds

from .emitter import Emitter, Written, came_from, element_type
from .node_types import node_type
from .nodes import Tensor

_SEED_MODULUS = 2**24 - 3  # a prime; a seed is a float32, in which larger neighbours would merge


class LayoutRules(Emitter):
    def visit_Constant(self, op: ops.Constant) -> Tensor:
        return Tensor(array=op.value) if op.output.is_named else self.constant(op.value)

    def visit_Identity(self, op: ops.Identity, x: Tensor) -> Tensor:
        return x

    def visit_Shape(self, op: ops.Shape, x: Tensor) -> Tensor:
        return self.node("Shape", x)

    def visit_Range(self, op: ops.Range, *operands: Tensor) -> Tensor:
        return self.node("Range", *operands)

    def visit_Random(self, op: ops.Random, shape: Tensor) -> Tensor:
        if op.origin is not None and op.origin.op_type.startswith("Random"):
            self.prefer_before(22)  # An ONNX source with this node keeps its opset.
        else:
            self.needs_kernel(before=22)
        seed = None if op.seed is None else float(op.seed % _SEED_MODULUS)
        op_type = f"Random{op.distribution.capitalize()}Like"
        return self.node(
            op_type, self.node("ConstantOfShape", shape), dtype=element_type(op.dtype), seed=seed
        )

    def visit_Reshape(self, op: ops.Reshape, x: Tensor, shape: Tensor) -> Tensor:
        sizes = op.shape.type.contents
        if op.zero_copies or (sizes is not None and all(isinstance(size, int) and size for size in sizes)):
            return self.node("Reshape", x, shape)
        # Without allowzero, a computed 0 would copy a dim.
        is_ranked = op.x.shape is not None and op.output.shape is not None and not op.fresh_symbols
        if self.opset < 14 and is_ranked and (target := constant_target(op.x, op.output.dims)) is not None:
            return self.reshape(x, target)
        return self._reshape_with_zeros(op, x, shape)

    def _reshape_with_zeros(self, op: ops.View, x: Tensor, shape: Tensor) -> Tensor:
        """A Reshape in which a computed 0 is a size of 0."""
        if self.since(14):
            return self.node("Reshape", x, shape, allowzero=1)
        if op.output.shape is None:
            self.require(14, "a Reshape to an unknown rank")
        if any(bounds(size)[0] <= 0 for size in op.output.dims):
            # A 0 copies the operand's dim, so give an empty operand a dim of 0 wherever the target has one.
            column = self.reshape(x, [-1, *[1] * (op.output.rank - 1)])
            x = self.node("Expand", column, self.cast(self.cast(shape, np.bool_), np.int64))
        return self.node("Reshape", x, shape)

    def visit_Flatten(self, op: ops.Flatten, x: Tensor) -> Tensor:
        trailing = op.x.dims[op.last + 1 :]
        if op.first == 1 and not trailing:
            return self.node("Flatten", x)
        kept = [size for size in trailing if isinstance(size, int) and size > 0]
        if len(kept) == len(trailing) and all(bounds(size)[0] > 0 for size in op.x.dims[: op.first]):
            return self.reshape(x, [0] * op.first + [-1] + kept)
        merged = self.reduce("ReduceProd", self.dims(x, range(op.first, op.last + 1)), [0])
        shape = self.concat(
            [self.dims(x, range(op.first)), merged, self.dims(x, range(op.last + 1, op.x.rank))]
        )
        return self._reshape_with_zeros(op, x, shape)

    def visit_Unsqueeze(self, op: ops.Unsqueeze, x: Tensor) -> Tensor:
        return self.node("Unsqueeze", x, self.ints(op.axes)) if op.axes else x

    def visit_Bitcast(self, op: ops.Bitcast, x: Tensor) -> Tensor:
        if op.x.dtype == op.dtype:  # it only changes the quantization
            return x
        self.require(26)
        return self.node("BitCast", x, to=element_type(op.dtype))

    def visit_Transpose(self, op: ops.Transpose, x: Tensor) -> Tensor:
        return self.transpose_operand(op.x, x, op.permutation)

    def visit_Broadcast(self, op: ops.Broadcast, x: Tensor, shape: Tensor) -> Tensor:
        fill = x.array
        if fill is not None and fill.ndim == 0 and fill.dtype.isbuiltin == 1 and fill.dtype.kind in "fib":
            return self.node("ConstantOfShape", shape, value=fill.reshape(1))
        return self.node("Expand", x, shape)

    def visit_Tile(self, op: ops.Tile, x: Tensor, repeats: Tensor) -> Tensor:
        return self.node("Tile", x, repeats)

    def visit_Concat(self, op: ops.Concat, *values: Tensor) -> Tensor:
        return self.node("Concat", *values, axis=op.axis)

    def visit_Split(self, op: ops.Split, x: Tensor, sizes: Tensor) -> Written:
        return self.nodes("Split", len(op.outputs), x, sizes, axis=op.axis)

    def visit_Slice(self, op: ops.Slice, x: Tensor, starts: Tensor, stops: Tensor, steps: Tensor) -> Tensor:
        if not op.axes:
            return x
        shape = made_by(op.x, ops.Shape)
        start, end, step = (None if t.array is None else int(t.array[0]) for t in (starts, stops, steps))
        if shape is not None and step == 1 and None not in (start, end):
            if came_from(op, "Shape"):
                self.since(15)  # or one node of the source would become two
            if self.opset >= 15:
                return self.node("Shape", self.tensors[shape.x], start=start, end=end)
        if steps.array is not None and stops.array is not None:
            # Going down to the largest integer is empty in Python, but ONNX Runtime reads it as "all".
            stops = self.ints(np.where((steps.array < 0) & (stops.array >= 2**31 - 1), -1, stops.array))
        if _may_go_down_from_before_the_start(op, starts, steps):
            # That is empty in Python too, but ONNX gives the first element.
            is_early = self.node("Less", starts, self.node("Neg", self.dims(x, op.axes)))
            is_empty = self.node("And", is_early, self.node("Less", steps, self.ints(0)))
            stops = self.node("Where", is_empty, self.ints(0), stops)
        return self.node("Slice", x, starts, stops, self.ints(op.axes), steps)

    def visit_Pad(
        self, op: ops.Pad, x: Tensor, before: Tensor, after: Tensor, fill: Tensor | None = None
    ) -> Written:
        if op.mode == "symmetric" or (op.mode == "wrap" and not self.since(19)):
            return self.decomposed(op, x, before, after, fill)
        whole = _before_halving(op.before, op.after)
        pads = self.concat([before, after]) if whole is None else self.tensors[whole]
        return self.node("Pad", x, pads, fill, mode=op.mode)

    def visit_PixelShuffle(self, op: ops.PixelShuffle, x: Tensor) -> Tensor:
        mode = "CRD" if op.order == "channel_major" else "DCR"
        y = self.node("DepthToSpace", self.to_channels_first(op, x), blocksize=op.factor, mode=mode)
        return self.from_channels_first(op, y)

    def visit_PixelUnshuffle(self, op: ops.PixelUnshuffle, x: Tensor) -> Written:
        if op.order == "channel_major" and op.split_dims(op.x.dims)[1] != 1:  # SpaceToDepth is block-major
            return self.decomposed(op, x)
        y = self.node("SpaceToDepth", self.to_channels_first(op, x), blocksize=op.factor)
        return self.from_channels_first(op, y)

    # Indexing

    def _indices(self, op: Operation, indices: Tensor, *accepted: type) -> Tensor:
        return indices if op.inputs[1].dtype in (np.int64, *accepted) else self.cast(indices, np.int64)

    def visit_Gather(self, op: ops.Gather, x: Tensor, indices: Tensor) -> Tensor:
        if not op.batch_dims:
            return self.node("Gather", x, self._indices(op, indices, np.int32), axis=op.axis)
        batch, rank, index_rank = op.batch_dims, op.x.rank, op.indices.rank
        x = self.transpose(x, [*range(batch), op.axis, *range(batch, op.axis), *range(op.axis + 1, rank)])
        y = self.node(
            "GatherND", x, self.unsqueeze(self._indices(op, indices), [index_rank]), batch_dims=batch
        )
        skipped = range(index_rank, index_rank + op.axis - batch)
        order = [*range(batch), *skipped, *range(batch, index_rank), *range(skipped.stop, op.output.rank)]
        return self.transpose(y, order)

    def visit_GatherElements(self, op: ops.GatherElements, x: Tensor, indices: Tensor) -> Tensor:
        return self.node("GatherElements", x, self._indices(op, indices, np.int32), axis=op.axis)

    def visit_GatherND(self, op: ops.GatherND, x: Tensor, indices: Tensor) -> Tensor:
        return self.node("GatherND", x, self._indices(op, indices), batch_dims=op.batch_dims)

    def visit_Scatter(self, op: ops.Scatter, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        attributes: dict[str, Any] = {"axis": op.attributes.get("axis")}
        if op.combine != "replace":
            self.require(16 if op.combine in ("add", "mul") else 18, f"a scatter with '{op.combine}'")
            attributes["reduction"] = op.combine
        return self.node(node_type(op), x, self._indices(op, indices), updates, **attributes)

    def visit_NonZero(self, op: ops.NonZero, x: Tensor) -> Tensor:
        # ONNX Runtime has no NonZero for doubles.
        return self.node("NonZero", self.cast(x, np.bool_) if op.x.dtype == np.float64 else x)

    def visit_Unique(self, op: ops.Unique, x: Tensor) -> Written:
        return self.nodes("Unique", 4, x, axis=op.axis, sorted=op.sorted)


def _before_halving(*halves: Value) -> Value | None:
    """The vector that they are the two halves of, as ONNX's pads are on import."""
    length = halves[0].dims[0]
    if not isinstance(length, int):
        return None
    for whole in (cut.x for half in halves if (cut := made_by(half, ops.Slice))):
        if whole.dims == (2 * length,) and all(map(_is_part, halves, (whole, whole), (0, length))):
            return whole
    return None


def _is_part(part: Value, whole: Value, start: int) -> bool:
    if (cut := made_by(part, ops.Slice)) is not None:
        return (cut.x, cut.starts.type.contents, cut.steps.type.contents) == (whole, (start,), (1,))
    sizes = part.type.contents or (None,)
    return None not in sizes and sizes == (whole.type.contents or ())[start : start + len(sizes)]


def _may_go_down_from_before_the_start(op: ops.Slice, starts: Tensor, steps: Tensor) -> bool:
    if steps.array is not None and steps.array.min() > 0:
        return False
    if starts.array is None or op.x.shape is None:
        return True
    return any(
        start < -max(bounds(op.x.shape[axis])[0], 1)
        for start, axis in zip(starts.array, op.axes, strict=True)
    )
