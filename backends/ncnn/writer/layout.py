"""Ops that only move elements. A view costs nothing until some layer needs its blob in other dims."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from mir import ops
from mir.core.types import Shape
from mir.graph.builder import END, Integer
from mir.symbolic.condition import at_least
from mir.symbolic.dim import Size, all_static, exact_div, maximum, product

from ..file.codes import MAX_BLOB_RANK, PADDING_MODES, permutations
from ..file.param import INT_MAX, UNSET
from .emitter import Emitter, Written
from .frames import NoLayerError, around, frame
from .net import Blob
from .sizes import Expressions


class LayoutRules(Emitter):
    def visit_View(self, op: ops.View) -> Written:
        return self.blobs.get(op.x) or self.blob(op.x)

    def visit_Transpose(self, op: ops.Transpose) -> Written:
        x, long_axes = op.x, [axis for axis in range(op.x.rank) if op.x.dims[axis] != 1]
        runs = _runs([long_axes.index(axis) for axis in op.permutation if axis in long_axes])
        if len(runs) <= 1:
            return self.blobs.get(x) or self.blob(x)
        blob, sizes = (
            self.blob(x),
            [product(x.dims[long_axes[place]] for place in run) for run in sorted(runs)],
        )
        order = [sorted(runs).index(run) for run in runs]
        if (
            order == [1, 0, 2]
            and len(blob.dims) == 3
            and all_static(sizes[:2])
            and blob.dims[0] == sizes[0] * sizes[1]
        ):
            return self.apply("ShuffleChannel", blob, {0: self.fixed(sizes[:1])[0]})
        if sum(size != 1 for size in blob.dims) == len(long_axes):
            view = frame(x.dims, range(x.rank), blob.dims)
            if view.dims(x.dims) == blob.dims:
                return self._permuted(
                    blob, [view.axis(axis) for axis in op.permutation if [axis] in view.groups]
                )
        if len(order) <= MAX_BLOB_RANK:
            return self._permuted(self.reshaped(blob, tuple(sizes)), order)
        places = list(range(len(order)))
        for index, wanted in enumerate(order):  # One axis at a time moves to the front of what is left.
            if (at := places.index(wanted)) != index:
                parts = places[:index], places[index:at], [wanted], places[at + 1 :]
                dims = tuple(product(sizes[place] for place in part) for part in parts)
                blob = self._permuted(self.reshaped(blob, dims), [0, 2, 1, 3])
                places.insert(index, places.pop(at))
        return blob

    def _permuted(self, x: Blob, order: Sequence[int]) -> Blob:
        code = permutations(len(order)).index(tuple(order))
        return self.emit("Permute", [x], tuple(x.dims[axis] for axis in order), {0: code})

    def visit_Concat(self, op: ops.Concat) -> Written:
        parts = [x for x in op.values if x.dims[op.axis] != 0] or list(op.values)
        if len(parts) == 1:
            return parts[0]
        view = self.framed(next((x for x in parts if x in self.blobs), parts[0]), [op.axis])[1]
        bottoms = [self.blob(x, view.dims(x.dims)) for x in parts]
        return self.emit("Concat", bottoms, view.dims(op.output.dims), {0: view.axis(op.axis)})

    def visit_Split(self, op: ops.Split) -> Written:
        lengths = [y.dims[op.axis] for y in op.outputs]
        sizes = [UNSET] * len(lengths) if len(set(lengths)) == 1 else all_static([*lengths[:-1], UNSET])
        if sizes is None or 0 in lengths:
            edges: list[Integer] = [0]
            for index in range(len(lengths)):
                edges.append(self.b.calculate(ops.Add, edges[-1], self.b.gather(op.sizes, index, 0)))
            return [self.b.slice(op.x, op.axis, start, stop) for start, stop in itertools.pairwise(edges)]
        blob, view = self.framed(op.x, [op.axis])
        return self.emit_all(
            "Slice", [blob], [view.dims(y.dims) for y in op.outputs], {0: sizes, 1: view.axis(op.axis)}
        )

    def visit_Slice(self, op: ops.Slice) -> Written:
        if len(op.axes) > 1:
            x = op.x
            for index, axis in enumerate(op.axes):
                vectors = (self.b.slice(vector, 0, index, index + 1) for vector in op.inputs[1:])
                x = self.b.add(ops.Slice(x, *vectors, axes=(axis,)))
            return x
        if not op.axes:
            return op.x
        (axis,), (start,), (step,) = op.axes, self.sizes(op.starts), self.fixed(self.sizes(op.steps))
        length, count = op.x.dims[axis], op.output.dims[axis]
        if (count, step) == (length, 1):
            return op.x
        blob, view = self.framed(op.x, [axis])
        start, axis = self._position(start, length), view.axis(axis)
        if step < 0:
            blob, start = self.apply("Flip", blob, {0: [axis]}), maximum(length - 1 - start, 0)
        if abs(step) == 1 or count == 1:
            return self._cropped(blob, axis, start, start + count)
        # A pooling window of one cell takes every step-th.
        is_to_the_end = count == (length - start + abs(step) - 1) // abs(step)
        blob = self._cropped(
            blob, axis, start, length if is_to_the_end else start + (count - 1) * abs(step) + 1
        )
        if len(blob.dims) != 3 or not axis:
            blob, axis = self.reshaped(blob, around(blob.dims, axis)), 1
        strides = {2: abs(step), 12: 1} if axis == 2 else {2: 1, 12: abs(step)}
        return self.emit("Pooling", [blob], _with(blob.dims, axis, count), {1: 1, **strides, 5: 1})

    def _position(self, start: Size, length: Size) -> Size:
        """Counted from the front."""
        if self.proves(at_least(start, 0)):
            return start
        if self.proves(at_least(-1, start)):
            return self.graph.constraint_set.simplify(maximum(length + start, 0))
        raise NoLayerError(f"it starts at {start}, which may count from either end")

    def _cropped(self, x: Blob, axis: int, start: Size, stop: Size) -> Blob:
        simplify = self.graph.constraint_set.simplify
        dims, margin = _with(x.dims, axis, simplify(stop - start)), simplify(x.dims[axis] - stop)
        if dims == x.dims:
            return x
        end = stop if isinstance(stop, int) or margin == -UNSET else -margin or INT_MAX
        if isinstance(start, int) and isinstance(end, int):
            return self.emit("Crop", [x], dims, {9: [start], 10: [end], 11: [axis]})
        expressions = Expressions(x, self.inputs)
        texts = {id: expressions.text([size]) for id, size in ((19, start), (20, stop), (21, axis))}
        return self.emit("Crop", expressions.bottoms, dims, texts)

    def visit_Tile(self, op: ops.Tile | ops.Broadcast) -> Written:
        target = op.output.dims
        shape = (*[1] * (len(target) - op.x.rank), *op.x.dims)
        if 0 in shape:
            raise NoLayerError("a blob cannot be empty")
        # A free size that is broadcast to a fixed one has no known count of repeats.
        repeats = self.fixed([exact_div(new, old) or old for new, old in zip(target, shape, strict=True)])
        axes = [axis for axis, count in enumerate(repeats) if count != 1]
        if not axes:
            return op.x
        view = frame(
            shape, [axis if axis in axes else None for axis in range(len(shape))], self.held(op.x), axes
        )
        counts = self.fixed(view.dims(tuple(repeats)))
        return self.emit("Tile", [self.blob(op.x, view.dims(shape))], view.dims(target), {2: counts})

    visit_Broadcast = visit_Tile

    def visit_Pad(self, op: ops.Pad) -> Written:
        before, after = (self.fixed(self.sizes(side)) for side in (op.before, op.after))
        axes = [axis for axis in range(op.x.rank) if before[axis] or after[axis]]
        if op.mode not in PADDING_MODES or (op.mode != "constant" and min([0, *before, *after]) < 0):
            raise NoLayerError(f"ncnn has no such {op.mode} padding")
        for axis in axes if op.mode == "reflect" else ():
            if self.proves(at_least(widest := max(before[axis], after[axis]), op.x.dims[axis])):
                raise NoLayerError("ncnn reflects only once")
            self.assume_at_least(op.x.dims[axis], widest + 1, "Padding")
        if min([0, *before, *after]) < 0:
            front, back = ([max(cells, 0) for cells in side] for side in (before, after))
            x = self.b.pad(op.x, front, back, op.fill)
            for axis in axes:
                x = self.b.slice(x, axis, max(-before[axis], 0), min(after[axis], 0) or END)
            return x
        fill = 0.0 if op.fill is None else float(self.array(op.fill, "fill").item())
        if np.isinf(fill) and axes:  # No parameter holds an infinity.
            inside = self.b.pad(self.b.full(self.b.sizes(op.x), True, np.bool_), before, after)
            return self.b.select(inside, self.b.pad(op.x, before, after), fill)
        common = {4: PADDING_MODES.index(op.mode), 5: fill}
        shape = op.x.dims
        if len(axes) <= 2 and all(axis >= op.x.rank - 2 for axis in axes) and op.x.rank >= 2:
            blob = self.blob(op.x, (product(shape[:-2]), *shape[-2:]))
            cells = {0: before[-2], 1: after[-2], 2: before[-1], 3: after[-1]}
            return self.emit("Padding", [blob], (blob.dims[0], *op.output.dims[-2:]), cells | common)
        blob = self.blob(op.x)
        for axis in axes:
            blob, shape = self.reshaped(blob, around(shape, axis)), _with(shape, axis, op.output.dims[axis])
            blob = self.emit(
                "Padding", [blob], around(shape, axis), {0: before[axis], 1: after[axis]} | common
            )
        return blob


def _with(dims: Shape, axis: int, size: Size) -> Shape:
    return (*dims[:axis], size, *dims[axis + 1 :])


def _runs(numbers: Sequence[int]) -> list[list[int]]:
    """Cut wherever one is not followed by the next."""
    grouped = itertools.groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0])
    return [[number for _, number in run] for _, run in grouped]
