"""Operators that move elements, or make tensors from sizes."""

from __future__ import annotations

import numpy as np

from mir import ops
from mir.core.value import Value
from mir.symbolic.dim import all_static

from ..kernels import INT32, INT64
from ..model import Tensor
from ..ranges import LARGEST_SIZE
from .base import Emitter
from .tensors import constant

_FAR = LARGEST_SIZE
"""A slice bound past the end of any axis, to which LiteRT can add a size without overflow."""


class LayoutEmitter(Emitter):
    def visit_Constant(self, op: ops.Constant) -> Tensor:
        return Tensor(op.data.dtype, op.output.dims, op.output.quantization, op.data)

    def visit_Shape(self, op: ops.Shape) -> Tensor:
        return self.b.shape_of(self.tensors[op.x])

    def visit_Range(self, op: ops.Range) -> Tensor:
        return self.b.add("RANGE", [self.int32(x) for x in op.inputs], self.result(op.output, INT32))

    def visit_Random(self, op: ops.Random) -> Tensor:
        name = "RANDOM_UNIFORM" if op.distribution == "uniform" else "RANDOM_STANDARD_NORMAL"
        # Two zeros ask for another seed in each process.
        seeds = {} if op.seed is None else {"seed": op.seed % 2**63, "seed2": 1}
        return self.b.add(name, [self.int32(op.shape)], self.result(op.output, np.dtype(np.float32)), **seeds)

    def visit_View(self, op: ops.View) -> Tensor:
        x = self.tensors[op.x] if op.x.quantization is None else self.read(op.x)
        target = self.int32(op.shape) if isinstance(op, ops.Reshape) else None
        is_kept = target and target.producer and target.producer.kept_version
        if is_kept and target and sum(not isinstance(dim, int) for dim in op.output.dims) > 1:
            # The source file computes these sizes anyway.
            return self.b.add_like("RESHAPE", [x, target], op.output.dims)
        return self.b.reshaped(x, op.output.dims, self.result(op.output).quantization, target)

    def visit_Transpose(self, op: ops.Transpose) -> Tensor:
        x = self.read(op.x)
        if x.data is None and x.dtype != self.working_dtype("TRANSPOSE", [op.x]):
            return self.apply("TRANSPOSE", op, op.x, constant(op.permutation))
        return self.b.transposed(x, op.permutation)

    def visit_Broadcast(self, op: ops.Broadcast) -> Tensor:
        """The operator takes the result's own shape, in which a 1 cannot stand for the operand's size."""
        dims = op.output.dims
        target = self.b.sizes(dims) if all(map(self.b.knows, dims)) else self.int32(op.shape)
        if not all(map(self.b.knows, dims)) and op.shape.type.contents != dims and op.x.rank:
            target = self.b.add_like(
                "BROADCAST_ARGS", [self.b.shape_of(self.tensors[op.x]), target], (len(dims),)
            )
        return self.apply("BROADCAST_TO", op, op.x, target)

    def visit_Tile(self, op: ops.Tile) -> Tensor:
        return self.apply("TILE", op, op.x, self.int32(op.repeats))

    def visit_Concat(self, op: ops.Concat) -> Tensor:
        parts = [x for x in op.values if x.dims[op.axis] != 0] or op.values[:1]
        return self.apply("CONCATENATION", op, *parts, axis=op.axis)

    def visit_Split(self, op: ops.Split) -> list[Tensor]:
        axis, count = constant(op.axis), len(op.outputs)
        if len({y.dims[op.axis] for y in op.outputs}) == 1 and self.held_dtype(op.x) != INT64:
            return self.apply_all("SPLIT", op, [axis, op.x], num_splits=count)
        return self.apply_all("SPLIT_V", op, [op.x, self.int32(op.sizes), axis], num_splits=count)

    def visit_Slice(self, op: ops.Slice) -> Tensor:
        given = [numbers for x in op.inputs[1:] if (numbers := self.numbers(x)) is not None]
        if len(given) < 3:
            pairs = zip(op.inputs[1:], (0, _FAR, 1), strict=True)
            vectors = [self._for_every_axis(op, self._clamped(x), default) for x, default in pairs]
            return self.apply("STRIDED_SLICE", op, op.x, *vectors)
        ranges = {axis: slice(*bounds) for axis, *bounds in zip(op.axes, *given, strict=True)}
        parts = [ranges.get(axis, slice(0, _FAR, 1)) for axis in range(op.x.rank)]
        if (dims := all_static(op.x.dims)) is not None and all(part.step == 1 for part in parts):
            starts = [part.indices(dim)[0] for part, dim in zip(parts, dims, strict=True)]
            return self.apply("SLICE", op, op.x, constant(starts), self.b.sizes(op.output.dims))
        masks, bounds = [0, 0], []
        for axis, (part, dim) in enumerate(zip(parts, op.x.dims, strict=True)):
            start, stop, step = part.start, part.stop, part.step
            if isinstance(dim, int) and step > 0:
                start, stop, _ = part.indices(dim)
            if step == 1 and stop == 0:
                step = 2  # It is empty either way. XNNPACK reads that stop as the end, but takes no steps.
            elif step > 0 and stop >= _FAR:
                masks[1], stop = masks[1] | 1 << axis, 0
            bounds.append([max(min(number, _FAR), -_FAR) for number in (start, stop, step)])
        vectors = [constant(each) for each in zip(*bounds, strict=True)]
        return self.apply("STRIDED_SLICE", op, op.x, *vectors, begin_mask=masks[0], end_mask=masks[1])

    def _for_every_axis(self, op: ops.Slice, bounds: Tensor, default: int) -> Tensor:
        rank = op.x.rank
        places = [op.axes.index(axis) if axis in op.axes else len(op.axes) for axis in range(rank)]
        if bounds.data is not None:
            return constant(np.append(np.asarray(bounds.data), default)[places])
        if op.axes == tuple(range(rank)):
            return bounds
        extended = self.b.add_like("CONCATENATION", [bounds, constant([default])], (len(op.axes) + 1,))
        return self.b.add_like("GATHER", [extended, constant(places)], (rank,))

    def _clamped(self, bounds: Value) -> Tensor:
        """As int32. A bound far outside a tensor stays outside it."""
        x = self.read(bounds)
        if x.dtype == INT64 and x.data is not None:
            return constant(np.clip(np.asarray(x.data), -_FAR, _FAR))
        if x.dtype == INT64:
            x = self.b.add_like("MINIMUM", [x, constant(_FAR, INT64)])
            x = self.b.add_like("MAXIMUM", [x, constant(-_FAR, INT64)])
        return self.b.converted(x, INT32)

    def visit_Pad(self, op: ops.Pad) -> Tensor:
        sides = [self.int32(op.before), self.int32(op.after)]
        if all(side.data is not None for side in sides):
            counts = constant(np.stack([np.asarray(side.data) for side in sides], 1))
        else:
            counts = self.b.add_like("PACK", sides, (op.x.rank, 2), values_count=2, axis=1)
        if op.mode != "constant":
            return self.apply("MIRROR_PAD", op, op.x, counts, mode=int(op.mode == "symmetric"))
        zero = 0 if op.x.quantization is None else op.x.quantization.common_zero_point
        if op.fill is not None and (op.fill.constant is None or op.fill.constant != zero):
            return self.apply("PADV2", op, op.x, counts, op.fill)
        dtype = self.working_dtype("PAD", [op.x])
        if zero and dtype != self.held_dtype(op.x):  # The widened tensor has no zero point to fill with.
            return self.apply("PADV2", op, op.x, counts, constant(zero, dtype))
        return self.apply("PAD", op, op.x, counts)

    def visit_PixelRearrange(self, op: ops.PixelRearrange) -> Tensor:
        name = "DEPTH_TO_SPACE" if isinstance(op, ops.PixelShuffle) else "SPACE_TO_DEPTH"
        return self.apply(name, op, block_size=op.factor)

    def visit_Gather(self, op: ops.Gather) -> Tensor:
        indices = self._from_start(op.indices, op.x, op.axis, 1)
        return self.apply("GATHER", op, op.x, indices, axis=op.axis, batch_dims=op.batch_dims)

    def visit_GatherND(self, op: ops.GatherND) -> Tensor:
        depth = op.indices.dims[-1]
        assert isinstance(depth, int)
        return self.apply("GATHER_ND", op, op.x, self._from_start(op.indices, op.x, 0, depth))

    def _from_start(self, indices: Value, x: Value, first_axis: int, count: int) -> Tensor:
        """TFLite has no negative indices. One that lies outside x stays outside, so that the run fails."""
        places = self.read(indices, INT64 if self.held_dtype(indices) == INT64 else INT32)
        if self.target.ranges.of(indices).low >= 0:
            return places
        assert places.dtype is not None
        sizes = self.b.converted(self.b.sizes(x.dims[first_axis : first_axis + count]), places.dtype)
        sizes = self.b.reshaped(sizes, (), None) if count == 1 else sizes
        if places.data is not None and sizes.data is not None:
            given = np.asarray(places.data)
            return constant(np.where(given < 0, given + np.asarray(sizes.data), given), places.dtype)
        is_negative = self.b.add(
            "LESS", [places, constant(0, places.dtype)], Tensor(np.dtype(bool), places.shape)
        )
        wrapped = self.b.add_like("ADD", [places, sizes])
        return self.b.add("SELECT_V2", [is_negative, wrapped, places], Tensor(places.dtype, places.shape))

    def visit_NonZero(self, op: ops.NonZero) -> Tensor:
        x = self.read(op.x, self.working_dtype("WHERE", [op.x]))
        return self.b.transposed(self.b.add("WHERE", [x], Tensor(INT64, op.output.dims[::-1])), (1, 0))
