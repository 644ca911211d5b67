"""Ops that read at computed positions, as gathers."""

from __future__ import annotations

import functools
import itertools

import numpy as np

from mir import ops
from mir.core.value import Value
from mir.graph.builder import Integer
from mir.graph.decompositions.base import Decompositions, on_floats, only_if

_GRID_CUBIC = -0.75


class SamplingDecompositions(Decompositions):
    @only_if(lambda op: op.mode != "constant")
    def visit_Pad(
        self, op: ops.Pad, x: Value, before: Value, after: Value, fill: Value | None = None
    ) -> Value:
        """Negative counts crop first."""
        b = self.b
        for axis in range(x.rank):
            first, last = (self._item(side, axis) for side in (before, after))
            if first == last == 0:
                continue
            size = b.size(x, axis)
            start, lost = (b.calculate(ops.Max, b.calculate(ops.Sub, 0, count), 0) for count in (first, last))
            kept = b.calculate(ops.Sub, b.calculate(ops.Sub, size, start), lost)
            places = b.arange(0, b.calculate(ops.Add, b.calculate(ops.Add, first, size), last))
            places = b.minus(places, b.calculate(ops.Max, first, 0))
            x = b.gather(x, b.plus(self._folded(places, kept, op.mode), start), axis)
        return x

    def _item(self, vector: Value, index: int) -> Integer:
        known = vector.type.contents[index] if vector.type.contents else None
        return known if isinstance(known, int) else self.b.gather(vector, index, 0)

    def _folded(self, places: Value, size: Integer, mode: str) -> Value:
        """Positions outside an axis, brought inside it."""
        b, last = self.b, self.b.calculate(ops.Sub, size, 1)
        if mode == "edge":
            return b.binary(ops.Max, b.binary(ops.Min, places, last), 0)
        if mode == "wrap":
            return b.binary(ops.Mod, places, size)
        period = b.calculate(ops.Max, b.calculate(ops.Mul, last if mode == "reflect" else size, 2), 1)
        phase = b.binary(ops.Mod, places, period)
        return b.binary(ops.Min, phase, b.minus(b.calculate(ops.Sub, period, int(mode != "reflect")), phase))

    @only_if(lambda op: len(op.outputs) == 1)
    def visit_AdaptivePool(self, op: ops.AdaptivePool, x: Value) -> Value:
        is_max = isinstance(op, ops.AdaptiveMaxPool)
        axes, windows = op.split_dims(range(x.rank))[2], []
        for axis, count in zip(axes, op.output_size, strict=True):
            size = x.dims[axis]
            windows.append(
                1 if count is None else size // count if isinstance(size, int) and not size % count else 0
            )
        if set(op.output_size) == {1}:
            return self.b.add((ops.ReduceMax if is_max else ops.ReduceMean)(x, axes=axes, keep_dims=True))
        if all(windows) and len(axes) == 2:
            op_class = ops.MaxPool2D if is_max else ops.AvgPool2D
            return self.b.add(op_class(x, window_size=windows, strides=windows, data_format=op.data_format))
        for axis, count in zip(axes, op.output_size, strict=True):
            x = x if count is None else self._pooled_along(x, axis, count, is_max)
        return x

    def _pooled_along(self, x: Value, axis: int, count: int, is_max: bool) -> Value:
        """Each window is read at the length of the longest, and a shorter one repeats its last cell."""
        b, size = self.b, self.b.size(x, axis)
        bins = b.constant(np.arange(count)[:, None])
        starts = b.binary(ops.FloorDiv, b.times(bins, size), count)
        stops = b.binary(ops.FloorDiv, b.plus(b.times(b.plus(bins, 1), size), count - 1), count)
        places = b.plus(starts, b.arange(0, b.calculate(ops.Add, b.calculate(ops.FloorDiv, size, count), 2)))
        cells = b.gather(x, b.binary(ops.Min, places, b.minus(stops, 1)), axis)
        if is_max:
            return b.add(ops.ReduceMax(cells, axes=(axis + 1,)))
        is_inside, lengths = (
            b.unsqueeze(each, range(2, x.rank + 1 - axis))
            for each in (b.binary(ops.Less, places, stops), b.minus(stops, starts))
        )
        total = b.add(ops.ReduceSum(b.select(is_inside, cells, 0), axes=(axis + 1,), keep_dims=True))
        return b.squeeze(b.divide(total, b.cast(lengths, x.known_dtype)), [axis + 1])

    @on_floats
    def visit_GridSample(self, op: ops.GridSample, x: Value, grid: Value) -> Value:
        b, (batch, channels, *spatial) = self.b, self.b.sizes(x)
        pixels = b.reshape(b.move_axis(x, 1, -1), [-1, channels])
        grid = b.cast(grid, x.known_dtype)
        taps = [self._grid_taps(op, b.gather(grid, -1 - axis, -1), size) for axis, size in enumerate(spatial)]
        terms = []
        for corner in itertools.product(*taps):
            row = b.along_axis(b.arange(0, batch), 0, grid.rank - 1)
            for size, (cells, _, _) in zip(spatial, corner, strict=True):
                row = b.plus(b.times(row, size), cells)
            weight = functools.reduce(b.times, (tap[1] for tap in corner))
            is_inside = functools.reduce(functools.partial(b.binary, ops.And), (tap[2] for tap in corner))
            read = b.select(b.unsqueeze(is_inside, [-1]), b.gather(pixels, row, 0), 0)
            terms.append(b.times(read, b.unsqueeze(weight, [-1])))
        return b.move_axis(functools.reduce(b.plus, terms), -1, 1)

    def _grid_taps(
        self, op: ops.GridSample, points: Value, size: Integer
    ) -> list[tuple[Value, Value, Value]]:
        """Along one axis: each cell that is read, its weight, and whether it lies inside."""
        b = self.b
        extent = b.cast(b.scalar(size), points.known_dtype)
        last = b.minus(extent, 1)

        def clamped(place: Value) -> Value:
            return b.binary(ops.Max, b.binary(ops.Min, place, last), 0)

        def padded(place: Value) -> Value:
            if op.padding == "reflection":
                edge, span = (0, last) if op.align_corners else (-0.5, extent)
                phase = b.binary(
                    ops.Mod, b.add(ops.Abs(b.minus(place, edge))), b.binary(ops.Max, b.times(span, 2), 1)
                )
                place = b.minus(b.plus(span, edge), b.add(ops.Abs(b.minus(phase, span))))
            return place if op.padding == "zeros" else clamped(place)

        def cubic(distance: Value, is_near: bool) -> Value:
            a, total = _GRID_CUBIC, b.like(0, distance)
            for term in (a + 2, -a - 3, 0, 1) if is_near else (a, -5 * a, 8 * a, -4 * a):
                total = b.plus(b.times(total, distance), term)
            return total

        shifted = b.plus(points, 1)
        place = (
            b.times(b.times(shifted, 0.5), last)
            if op.align_corners
            else b.times(b.minus(b.times(shifted, extent), 1), 0.5)
        )
        place = place if op.mode == "cubic" else padded(place)
        low = b.add(ops.Floor(place))
        fraction = b.minus(place, low)
        if op.mode == "nearest":
            taps = [(b.add(ops.Round(place)), b.like(1, place))]
        elif op.mode == "linear":
            taps = [(low, b.minus(1, fraction)), (b.plus(low, 1), fraction)]
        else:
            taps = [
                (padded(b.plus(low, step)), cubic(b.add(ops.Abs(b.minus(fraction, step))), step in (0, 1)))
                for step in (-1, 0, 1, 2)
            ]
        inside = [
            (b.cast(clamped(at), np.int64), weight, b.binary(ops.Equal, at, clamped(at)))
            for at, weight in taps
        ]
        # NaN has no integer, so the cells are clamped once more.
        top = b.calculate(ops.Sub, size, 1)
        return [(b.binary(ops.Max, b.binary(ops.Min, cells, top), 0), *rest) for cells, *rest in inside]  # type: ignore[misc]
