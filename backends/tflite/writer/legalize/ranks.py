"""Brings ops down to rank 4, by merging the axes that they treat alike."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from mir import ops
from mir.core.operation import Operation
from mir.core.value import Value
from mir.graph.builder import Integer
from mir.symbolic.dim import Size

from ...tensors import widening_of
from ..kernels import MAX_RANK
from .base import Legalizer, Replacement

Groups = list[list[int]]


def _runs(rank: int, kind: Callable[[int], object]) -> Groups:
    """Neighbouring axes of one kind."""
    return [list(run) for _, run in itertools.groupby(range(rank), kind)]


def _aligned(x: Value, rank: int) -> tuple[Size, ...]:
    return (1,) * (rank - x.rank) + x.dims


class RankRules(Legalizer):
    def rewritten(self, op: Operation) -> Replacement:
        values = op.inputs + op.outputs
        if max(value.rank for value in values) <= MAX_RANK or not op.is_builtin:
            return None
        if widening_of(op.output) is not None:  # A weight is stored in the shape in which it is read.
            return None
        if any(value.quantization and not value.quantization.is_per_tensor for value in values):
            return None
        return self.visit(op)

    def _sizes(self, x: Value, rank: int) -> list[Integer]:
        return [1] * (rank - x.rank) + self.b.sizes(x)

    def _merged(self, x: Value, groups: Groups) -> Value:
        sizes = self._sizes(x, max(map(max, groups)) + 1)
        return self.b.reshape(x, [self.product(sizes[axis] for axis in group) for group in groups])

    def _along(self, op: Operation, axis: int, **changes: object) -> list[Value]:
        """An op that works along one axis, on data of (before, that axis, after)."""
        b, sizes = self.b, self.b.sizes(op.inputs[0])
        groups = [group for group in ([*range(axis)], [axis], [*range(axis + 1, len(sizes))]) if group]
        place, count = int(axis > 0), len(op.inputs) if isinstance(op, ops.Concat) else 1
        operands = [*(self._merged(x, groups) for x in op.inputs[:count]), *op.inputs[count:]]
        results = b.add_all(op.copy_with_inputs(operands, **(changes or {"axis": place})))
        return [
            b.reshape(
                y, [*sizes[:axis], *([b.size(y, place)] if y.rank == len(groups) else []), *sizes[axis + 1 :]]
            )
            for y in results
        ]

    def visit_Concat(self, op: Operation) -> Replacement:
        return self._along(op, op.attributes["axis"])

    visit_Split = visit_Softmax = visit_LogSoftmax = visit_Cumulative = visit_ArgReduce = visit_TopK = (
        visit_Concat
    )

    def visit_Gather(self, op: ops.Gather) -> Replacement:
        if op.batch_dims:
            return None
        b, sizes = self.b, self.b.sizes(op.x)
        rows = b.reshape(
            op.x, [self.product(sizes[: op.axis]), sizes[op.axis], self.product(sizes[op.axis + 1 :])]
        )
        y = self.variant(op, rows, b.reshape(op.indices, [-1]), axis=1)
        return b.reshape(y, [*sizes[: op.axis], *b.sizes(op.indices), *sizes[op.axis + 1 :]])

    def visit_GatherND(self, op: ops.GatherND) -> Replacement:
        b, (*rows, depth) = self.b, self.b.sizes(op.indices)
        if op.batch_dims or op.indices.rank <= 2:
            return None
        y = self.variant(op, op.x, b.reshape(op.indices, [self.product(rows), depth]))
        return b.reshape(y, [*rows, *b.sizes(y)[1:]])

    def visit_Slice(self, op: ops.Slice) -> Replacement:
        b, bounds = self.b, op.inputs[1:]
        if len(op.axes) == 1:
            return self._along(op, op.axes[0], axes=(int(op.axes[0] > 0),))
        x = op.x
        for place, axis in enumerate(op.axes):
            x = self.variant(op, x, *(b.slice(each, 0, place, place + 1) for each in bounds), axes=(axis,))
        return x

    def visit_Pad(self, op: ops.Pad) -> Replacement:
        b, x, rank = self.b, op.x, op.x.rank
        known = [side.type.contents or (None,) * rank for side in (op.before, op.after)]
        padded = [axis for axis in range(rank) if any(side[axis] != 0 for side in known)]
        for axis in padded:
            sizes = b.sizes(x)
            sides = (b.ints([0, b.gather(side, axis, 0), 0]) for side in (op.before, op.after))
            rows = b.reshape(x, [self.product(sizes[:axis]), sizes[axis], self.product(sizes[axis + 1 :])])
            rows = self.variant(op, rows, *sides)
            x = b.reshape(rows, [*sizes[:axis], b.size(rows, 1), *sizes[axis + 1 :]])
        return x

    def visit_Reduce(self, op: ops.Reduce) -> Replacement:
        b, axes, sizes = self.b, op.reduced_axes(op.x.rank), self.b.sizes(op.x)
        groups = _runs(op.x.rank, lambda axis: axis in axes)
        if len(groups) > MAX_RANK:
            if op.x.quantization:
                return None
            last = next(group for group in reversed(groups) if group[0] in axes)
            y = self.variant(op, axes=last, keep_dims=True, reduce_all=False)
            y = self.variant(op, y, axes=sorted(set(axes) - set(last)), keep_dims=True, reduce_all=False)
            return y if op.keep_dims else b.squeeze(y, axes)
        reduced = [place for place, group in enumerate(groups) if group[0] in axes]
        y = self.variant(op, self._merged(op.x, groups), axes=reduced, keep_dims=True, reduce_all=False)
        return b.reshape(
            y, [1 if n in axes else size for n, size in enumerate(sizes) if op.keep_dims or n not in axes]
        )

    def visit_Elementwise(self, op: Operation) -> Replacement:
        b, dims, rank = self.b, op.output.dims, op.output.rank
        shapes = [_aligned(x, rank) for x in op.inputs]
        if any(size not in (1, whole) for shape in shapes for size, whole in zip(shape, dims, strict=True)):
            return None
        sources = [
            next(x for x, shape in zip(op.inputs, shapes) if shape[axis] == dims[axis])
            for axis in range(rank)
        ]
        sizes = [self._sizes(x, rank)[axis] for axis, x in enumerate(sources)]
        # An axis of size 1 joins its neighbour.
        kinds = [
            tuple(shape[axis] == 1 for shape in shapes) if dims[axis] != 1 else None for axis in range(rank)
        ]
        first = next(filter(None, kinds), ())
        joined = list(itertools.accumulate(kinds, lambda last, kind: kind or last, initial=first))[1:]
        groups, operands = _runs(rank, joined.__getitem__), list(op.inputs)
        if len(groups) > MAX_RANK:
            groups, operands = [[*range(rank)]], [b.broadcast(x, sizes) for x in operands]
        return b.reshape(self.variant(op, *(self._merged(x, groups) for x in operands)), sizes)

    visit_Quantize = visit_Dequantize = visit_Requantize = visit_Elementwise

    def visit_Broadcast(self, op: ops.Broadcast) -> Replacement:
        """One axis at a time."""
        b, rank = self.b, op.output.rank
        sizes, x = self._sizes(op.x, rank), op.x
        if any(old not in (1, new) for old, new in zip(_aligned(x, rank), op.output.dims, strict=True)):
            return None
        for axis, (old, new) in enumerate(zip(_aligned(x, rank), op.output.dims, strict=True)):
            if old != new:
                before, after = self.product(sizes[:axis]), self.product(sizes[axis + 1 :])
                size = new if isinstance(new, int) else b.gather(op.shape, axis - rank, 0)
                x = b.broadcast(b.reshape(x, [before, sizes[axis], after]), [before, size, after])
                sizes[axis] = size
        return b.reshape(x, sizes)

    def visit_Transpose(self, op: ops.Transpose) -> Replacement:
        """A swap of two neighbouring runs of axes has rank 4, and any order comes of such swaps."""
        b, x, sizes = self.b, op.x, self.b.sizes(op.x)
        wanted = [axis for axis in op.permutation if x.dims[axis] != 1]
        order = sorted(wanted)

        def swapped(x: Value, groups: Groups, permutation: Sequence[int]) -> Value:
            merged = b.reshape(x, [self.product(sizes[axis] for axis in group) for group in groups])
            return self.variant(op, merged, permutation=permutation)

        while True:
            runs = _runs(len(order), lambda place: wanted.index(order[place]) - place)  # noqa: B023
            groups = [[order[place] for place in run] for run in runs]
            ranked = sorted(range(len(groups)), key=lambda n: wanted.index(groups[n][0]))
            if len(groups) <= MAX_RANK:
                x = swapped(x, groups, ranked) if len(groups) > 1 else x
                return b.reshape(x, [sizes[axis] for axis in op.permutation])
            done = int(ranked[0] == 0)
            cuts = [
                groups[:done],
                groups[done : ranked[done]],
                [groups[ranked[done]]],
                groups[ranked[done] + 1 :],
            ]
            head, passed, moved, tail = ([axis for group in cut for axis in group] for cut in cuts)
            x, order = swapped(x, [head, passed, moved, tail], (0, 2, 1, 3)), head + moved + passed + tail

    def visit_FullyConnected(self, op: ops.FullyConnected) -> Replacement:
        *rows, depth = self.b.sizes(op.x)
        y = self.variant(op, self.b.reshape(op.x, [self.product(rows), depth]))
        return self.b.reshape(y, [*rows, self.b.size(y, 1)])

    def visit_MatMul(self, op: ops.MatMul) -> Replacement:
        b, rank = self.b, op.output.rank
        shapes = [_aligned(x, rank)[:-2] for x in op.inputs]
        pairs = zip(*(self._sizes(x, rank)[:-2] for x in op.inputs), strict=True)
        batch = [q if p == 1 else p if q == 1 else b.calculate(ops.Max, p, q) for p, q in pairs]
        groups, operands = _runs(rank - 2, lambda axis: [shape[axis] == 1 for shape in shapes]), op.inputs
        is_plain = all(1 in pair or pair[0] == pair[1] for pair in zip(*shapes, strict=True))
        if len(groups) > MAX_RANK - 2 or not is_plain:
            groups, operands = [[*range(rank - 2)]], tuple(b.broadcast(x, [*batch, 1, 1]) for x in operands)
        y = self.variant(op, *(self._merged(x, [*groups, [rank - 2], [rank - 1]]) for x in operands))
        return b.reshape(y, [*batch, *b.sizes(y)[-2:]])
