"""Moves of elements, and tensors made from sizes."""

from __future__ import annotations

import numpy as np

from mir import ops
from mir.core.types import is_float
from mir.core.value import Value
from mir.graph.builder import END
from mir.graph.loops import inline
from mir.passes.matching import made_only_for_this_use
from mir.symbolic.condition import at_least

from .base import Legalizer, Replacement

_MOST_CONCATENATED = 8


class LayoutRules(Legalizer):
    def visit_Reshape(self, op: ops.Reshape) -> Replacement:
        """To TFLite, a size of 0 is 0."""
        if not op.zero_copies:
            return None
        b, contents = self.b, op.shape.type.contents or (None,) * op.output.rank
        sizes = []
        for axis, known in enumerate(contents):
            size = known if isinstance(known, int) else b.gather(op.shape, axis, 0)
            if known == 0:
                size = b.size(op.x, axis)
            elif (
                isinstance(size, Value)
                and axis < op.x.rank
                and not (known and self.holds(at_least(known, 1)))
            ):
                size = b.select(b.binary(ops.Equal, size, 0), b.size(op.x, axis), size)
            sizes.append(size)
        return self.variant(op, op.x, b.ints(sizes), zero_copies=False)

    def visit_Broadcast(self, op: ops.Broadcast) -> Replacement:
        return op.x if op.x.dims == op.output.dims else None

    def visit_Tile(self, op: ops.Tile) -> Replacement:
        """Delegates and NPUs have CONCATENATION, and no TILE."""
        repeats = self.b.known_ints(op.repeats)
        if (
            repeats is None
            or not 0 < min(repeats, default=1) <= max(repeats, default=1) <= _MOST_CONCATENATED
        ):
            return None
        x = op.x
        for axis, count in enumerate(repeats):
            x = self.b.concat([x] * count, axis)
        return x

    def visit_Pad(self, op: ops.Pad) -> Replacement:
        b, x = self.b, op.x
        if op.mode != "constant":
            return None if self._is_one_reflection(op) else self.decomposed(op)
        if all(self.target.ranges.of(side).low >= 0 for side in (op.before, op.after)) or self._only_grows(
            op
        ):
            return None
        counts = [b.known_ints(side) for side in (op.before, op.after)]
        if counts[0] is not None and counts[1] is not None:
            pairs = enumerate(zip(counts[0], counts[1], strict=True))
            crops = {
                n: (max(-first, 0), min(last, 0) or END, 1)
                for n, (first, last) in pairs
                if min(first, last) < 0
            }
            x = b.add(ops.Slice(x, *map(b.ints, zip(*crops.values(), strict=True)), axes=tuple(crops)))
            sides = [b.ints([max(count, 0) for count in side or ()]) for side in counts]
            return self.variant(op, x, *sides) if max(counts[0] + counts[1]) > 0 else x
        grown = self.variant(op, x, *(b.binary(ops.Max, side, 0) for side in (op.before, op.after)))
        starts = b.binary(ops.Max, b.add(ops.Neg(op.before)), 0)
        stops = b.plus(b.shape(grown), b.binary(ops.Min, op.after, 0))
        return b.add(ops.Slice(grown, starts, stops, b.ints([1] * x.rank), axes=tuple(range(x.rank))))

    def _only_grows(self, op: ops.Pad) -> bool:
        counts = [count for side in (op.before, op.after) for count in side.type.contents or (None,)]
        return all(count is not None and self.holds(at_least(count, 0)) for count in counts)

    def _is_one_reflection(self, op: ops.Pad) -> bool:
        if op.mode not in ("reflect", "symmetric") or not self._only_grows(op):
            return False
        return all(
            count == 0 or (count is not None and self.holds(at_least(size, count + (op.mode == "reflect"))))
            for side in (op.before, op.after)
            for size, count in zip(op.x.dims, side.type.contents or (), strict=True)
        )

    def visit_PixelRearrange(self, op: ops.PixelRearrange) -> Replacement:
        """TFLite numbers the many channels by row, column and channel."""
        if op.data_format != "NHWC":
            return self.channels_last(op)
        if op.order == "block_major":
            return None
        b, area = self.b, op.factor**2
        if isinstance(op, ops.PixelUnshuffle):
            return self._regrouped(self.variant(op, order="block_major"), [area, b.size(op.x, 3)])
        conv, channels = (
            made_only_for_this_use(op.x, ops.Conv2D),
            b.calculate(ops.FloorDiv, b.size(op.x, 3), area),
        )
        weights = () if conv is None or conv.groups > 1 else conv.inputs[1:]
        if (
            conv is None
            or not weights
            or any(x.constant is None for x in weights)
            or not isinstance(channels, int)
        ):
            return self.variant(op, self._regrouped(op.x, [channels, area]), order="block_major")
        order = b.constant(np.arange(channels * area).reshape(channels, area).T.reshape(-1))
        return self.variant(
            op, self.variant(conv, conv.x, *(b.gather(x, order, 0) for x in weights)), order="block_major"
        )

    def _regrouped(self, x: Value, groups: list[int | Value]) -> Value:
        """With its channels, seen as a matrix of that shape, transposed."""
        b = self.b
        return b.reshape(b.transpose(b.reshape(x, [-1, *groups]), (0, 2, 1)), b.sizes(x))

    def visit_Range(self, op: ops.Range) -> Replacement:
        """RANGE fails where it would be empty, and its floats drift: it only counts from 0 here."""
        b, ranges, dtype = self.b, self.target.ranges, op.start.known_dtype
        if ranges.of(op.start) == (0, 0) and ranges.of(op.step) == (1, 1) and ranges.of(op.stop).low >= 0:
            return None
        if is_float(dtype):
            span, step = (b.cast(x, np.float32) for x in (b.minus(op.stop, op.start), op.step))
            count = b.cast(b.add(ops.Ceil(b.divide(span, step))), np.int64)
        elif ranges.of(op.step) == (1, 1):
            count = b.minus(b.cast(op.stop, np.int64), b.cast(op.start, np.int64))
        else:
            start, stop, step = (b.cast(x, np.int64) for x in op.inputs)
            count = b.add(ops.Neg(b.binary(ops.FloorDiv, b.minus(start, stop), step)))
        length = op.output.dims[0]
        places = b.cast(
            b.arange(0, length if isinstance(length, int) else b.binary(ops.Max, count, 0)), dtype
        )
        steps = places if ranges.of(op.step) == (1, 1) else b.times(places, op.step)
        return b.plus(steps, op.start)

    def visit_Scan(self, op: ops.Scan) -> Replacement:
        """One step, as a streaming model takes, needs no loop."""
        first = op.carried_count
        rows = range(first, first + op.scanned_count)
        if op.inputs[first].dims[0] != 1:
            return None
        operands = [self.b.squeeze(x, [0]) if n in rows else x for n, x in enumerate(op.inputs)]
        results = inline(self.b, op.body, operands)
        return results[:first] + [self.b.unsqueeze(y, [0]) for y in results[first:]]
