"""Resizing."""

from __future__ import annotations

import functools
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from mir import ops
from mir.core.types import Array, finite_range, is_float
from mir.core.value import Value
from mir.graph.builder import Integer
from mir.importing.attributes import UnsupportedError
from mir.runtime.resampling import Stretch, interpolation_taps, nearest_cells, source_coordinates
from mir.symbolic.dim import Size, exact_div

from ..kernels import FLOAT32
from .base import Legalizer, Replacement

_NATIVE_COORDINATES = ("asymmetric", "half_pixel", "align_corners")
_LONGEST_DENOMINATOR = 1000
"""A scale such as 0.3 or 1 / 3 arrives rounded. It is taken for a fraction with at most this denominator."""


class _Axis(NamedTuple):
    number: int
    old: Size
    new: Size
    size: Integer
    """`new`, as the graph computes it."""
    scale: Fraction | Value | None
    """None where it is new / old."""

    @property
    def stretch(self) -> Stretch | None:
        """If all is known now."""
        if not isinstance(self.old, int) or not isinstance(self.new, int) or isinstance(self.scale, Value):
            return None
        return Stretch(self.number, self.old, self.new, self.scale or Fraction(self.new, self.old or 1))


class ImageRules(Legalizer):
    def visit_Resize(self, op: ops.Resize) -> Replacement:
        if op.coordinates == "tf_crop_and_resize":
            raise UnsupportedError("TFLite cannot crop as it resizes")
        b, x, axes = self.b, op.x, self._changed_axes(op)
        if not axes:
            return x
        if any(axis.new == 0 for axis in axes):
            new = {axis.number: axis.size for axis in axes}
            zero = b.constant(0, x.known_dtype, quantization=x.quantization)
            return b.broadcast(zero, [new.get(n, size) for n, size in enumerate(b.sizes(x))])
        is_plain_integer = x.quantization is None and not is_float(x.known_dtype)
        if is_plain_integer and op.mode != "nearest":
            return self._interpolated_integers(op)
        modes = [self._native_modes(op, axis) for axis in axes]
        shared = [mode for mode in _NATIVE_COORDINATES if all(mode in each for each in modes)]
        if is_plain_integer and x.known_dtype.itemsize >= 4:  # The operator takes no such tensors.
            shared = []
        if shared and x.rank == 4 and op.axes == (1, 2) and op.coordinates == shared[0] and _is_native(op):
            return None
        if shared:
            for first in range(0, len(axes), 2):
                x = self._resized_natively(op, x, axes[first : first + 2], shared[0])
            return x
        if op.mode != "nearest" and x.quantization:
            return self.in_floats(op)
        for axis in axes:
            if op.mode == "nearest":
                x = b.gather(x, self._nearest_cells(op, axis), axis.number)
            else:
                terms = [
                    b.times(
                        b.gather(x, cells, axis.number),
                        b.along_axis(b.cast(weights, x.known_dtype), axis.number, x.rank),
                    )
                    for cells, weights in self._taps(op, axis)
                ]
                x = functools.reduce(b.plus, terms)
        return x

    def _interpolated_integers(self, op: ops.Resize) -> Value:
        """As in a model that resizes its uint8 image."""
        b, dtype = self.b, op.x.known_dtype
        if dtype.itemsize > 2 or dtype == np.bool_:
            raise UnsupportedError(f"TFLite cannot interpolate {dtype.name}")
        low, high = finite_range(dtype)
        rounded = b.add(ops.Round(self.variant(op, b.cast(op.x, FLOAT32))))
        return b.cast(b.add(ops.Clip(rounded, min=low, max=high)), dtype)

    def _changed_axes(self, op: ops.Resize) -> list[_Axis]:
        b, given, axes = self.b, op.target.constant, []
        by_scales = is_float(op.target.known_dtype)
        reals = op.target.type.reals if given is None else given.astype(np.float64).tolist()
        for place, index in enumerate(op.axes):
            old, new = op.x.dims[index], op.output.dims[index]
            scale: Fraction | Value | None = None
            size: Integer = new if isinstance(new, int) else b.gather(op.target, place, 0)
            if by_scales:
                known = reals[place] if reals else None
                scale = (
                    Fraction(known)
                    if isinstance(known, float)
                    else b.cast(b.gather(op.target, place, 0), FLOAT32)
                )
                size = new if isinstance(new, int) else self._scaled_size(b.size(op.x, index), scale)
            elif op.aspect_ratio != "stretch":
                if given is None or not all(isinstance(op.x.dims[each], int) for each in op.axes):
                    raise UnsupportedError(
                        "keeping the aspect ratio needs fixed sizes; give them with --shape"
                    )
                ratios = [Fraction(int(n), op.x.dims[each]) for n, each in zip(given, op.axes, strict=True)]  # type: ignore[arg-type]
                scale = min(ratios) if op.aspect_ratio == "not_larger" else max(ratios)
            if isinstance(scale, Fraction) and old * scale.numerator == new * scale.denominator:
                scale = None
            if scale is not None or old != new or op.coordinates == "tf_half_pixel_for_nn":
                axes.append(_Axis(index, old, new, size, scale))
        return sorted(axes, key=lambda axis: axis.number)

    def _scaled_size(self, size: Integer, scale: Fraction | Value) -> Integer:
        b = self.b
        if isinstance(scale, Fraction) and scale.denominator <= _LONGEST_DENOMINATOR:
            size = b.calculate(ops.Mul, size, scale.numerator)
            return size if scale.denominator == 1 else b.calculate(ops.FloorDiv, size, scale.denominator)
        factor = scale if isinstance(scale, Value) else float(scale)
        return b.cast(b.times(b.cast(b.scalar(size), FLOAT32), factor), np.int64)

    @staticmethod
    def _native_modes(op: ops.Resize, axis: _Axis) -> list[str]:
        """The coordinates under which TFLite's operator does the same along this axis."""
        factor, stretch = exact_div(axis.new, axis.old) if axis.old else None, axis.stretch
        if op.mode == "nearest" and stretch is not None and stretch.output:
            cells = nearest_cells(op, stretch, source_coordinates(op, stretch), op.target.known_dtype)
            return [
                mode for mode in _NATIVE_COORDINATES if np.array_equal(cells, _cells_in_tflite(mode, stretch))
            ]
        if axis.scale is not None and op.coordinates != "align_corners":
            return []
        if op.mode == "nearest":
            repeats = (op.coordinates, op.nearest) in (
                ("asymmetric", "floor"),
                ("tf_half_pixel_for_nn", "floor"),
            )
            repeats |= op.coordinates in ("half_pixel", "pytorch_half_pixel") and op.nearest.startswith(
                "round"
            )
            if not repeats or not isinstance(factor, int):
                return []
            # Only a power of two has an exact reciprocal. The middle of a cell is safe from any rounding.
            return ["half_pixel"] if factor & (factor - 1) else ["asymmetric", "half_pixel"]
        is_larger = factor is not None or (stretch is not None and stretch.scale >= 1)
        if op.mode != "linear" or (op.antialias and not is_larger):
            return []
        is_centred = op.coordinates == "half_pixel_symmetric" or (
            op.coordinates == "pytorch_half_pixel"
            and (axis.new != 1 if isinstance(axis.new, int) else is_larger)
        )
        return ["half_pixel" if is_centred else op.coordinates]

    def _resized_natively(self, op: ops.Resize, x: Value, axes: list[_Axis], coordinates: str) -> Value:
        """One or two axes, brought to where an image has its rows and its columns."""
        b, sizes = self.b, {axis.number: axis.size for axis in axes}

        def resized(image: Value, rows: Integer, columns: Integer) -> Value:
            nearest = "floor" if coordinates == "asymmetric" else "round_prefer_ceil"
            attributes: dict[str, Any] = {
                "axes": (1, 2),
                "mode": op.mode,
                "coordinates": coordinates,
                "nearest": nearest,
            }
            return b.add(
                ops.Resize(image, b.ints([rows, columns]), quantization=x.quantization, **attributes)
            )

        if x.rank == 4 and sizes.keys() <= {1, 2}:
            return resized(x, *(sizes[axis] if axis in sizes else b.size(x, axis) for axis in (1, 2)))
        first, last, old = axes[0].number, axes[-1].number, b.sizes(x)
        if last > first + 1:
            return self._resized_natively(
                op, self._resized_natively(op, x, axes[:1], coordinates), axes[1:], coordinates
            )
        plane, new = old[first : last + 1], [axis.size for axis in axes]
        image = b.reshape(x, [self.product(old[:first]), *[1, *plane][-2:], self.product(old[last + 1 :])])
        return b.reshape(resized(image, *[1, *new][-2:]), [*old[:first], *new, *old[last + 1 :]])

    # Any other mode gathers, one axis at a time.

    def _position(self, op: ops.Resize, axis: _Axis) -> tuple[Value, Value]:
        """Where each new cell lies among the old ones, as a numerator and a positive denominator."""
        b, old = self.b, self.b.scalar(self.b.size(op.x, axis.number))
        cells, new = b.arange(0, axis.size), b.scalar(axis.size)
        if op.coordinates == "align_corners":
            return b.times(cells, b.minus(old, 1)), b.binary(ops.Max, b.minus(new, 1), 1)
        up, down = new, old
        if isinstance(axis.scale, Fraction):
            near = axis.scale.limit_denominator(_LONGEST_DENOMINATOR)
            scale = near if abs(near / axis.scale - 1) < 2**-23 else axis.scale.limit_denominator(2**24)
            up, down = b.scalar(scale.numerator), b.scalar(scale.denominator)
        elif axis.scale is not None:
            cells, new, old, up, down = (
                *(b.cast(x, FLOAT32) for x in (cells, new, old)),
                axis.scale,
                b.constant(1, FLOAT32),
            )
        if op.coordinates == "asymmetric":
            return b.times(cells, down), up
        doubled = b.times(b.plus(b.times(cells, 2), 1), down)
        if op.coordinates != "tf_half_pixel_for_nn":
            doubled = b.minus(doubled, up)
        if op.coordinates == "half_pixel_symmetric":
            doubled = b.plus(doubled, b.minus(b.times(old, up), b.times(new, down)))
        if op.coordinates == "pytorch_half_pixel":
            doubled = b.select(b.binary(ops.Equal, new, 1), 0, doubled)
        return doubled, b.times(up, 2)

    def _inside(self, op: ops.Resize, axis: _Axis, cells: Value) -> Value:
        b = self.b
        last = b.calculate(ops.Sub, b.size(op.x, axis.number), 1)
        return b.binary(ops.Max, b.binary(ops.Min, b.cast(cells, np.int64), last), 0)

    def _nearest_cells(self, op: ops.Resize, axis: _Axis) -> Value:
        b = self.b
        if (stretch := axis.stretch) is not None:
            return b.constant(
                nearest_cells(op, stretch, source_coordinates(op, stretch), op.target.known_dtype)
            )
        if isinstance(axis.scale, Value):
            raise UnsupportedError("its scales must be known before the model runs")
        above, below = self._position(op, axis)
        if op.nearest.startswith("round"):
            above, below = b.plus(b.times(above, 2), below), b.times(below, 2)
            above = b.minus(above, 1) if op.nearest == "round_prefer_floor" else above
        elif op.nearest == "ceil":
            above = b.plus(above, b.minus(below, 1))
        return self._inside(op, axis, b.binary(ops.FloorDiv, above, below))

    def _taps(self, op: ops.Resize, axis: _Axis) -> list[tuple[Value, Value]]:
        """The old cells that each new one sums, with their weights."""
        b = self.b
        if (stretch := axis.stretch) is not None:
            taps = zip(*interpolation_taps(op, stretch, source_coordinates(op, stretch)), strict=True)
            return [
                (b.constant(cells), b.constant(weights, FLOAT32)) for cells, weights in taps if weights.any()
            ]
        if op.antialias or op.exclude_outside:
            raise UnsupportedError("this mode needs fixed sizes; give them with --shape")
        place = b.divide(*(b.cast(x, FLOAT32) for x in self._position(op, axis)))
        low = b.add(ops.Floor(place))
        fraction, steps = b.minus(place, low), (0, 1) if op.mode == "linear" else (-1, 0, 1, 2)

        def weight(step: int) -> Value:
            distance, a = b.add(ops.Abs(b.minus(fraction, step))), op.cubic_coefficient
            terms = (
                (-1, 1)
                if op.mode == "linear"
                else (a + 2, -a - 3, 0, 1)
                if step in (0, 1)
                else (a, -5 * a, 8 * a, -4 * a)
            )
            return functools.reduce(
                lambda total, term: b.plus(b.times(total, distance), term), terms[1:], b.like(terms[0], place)
            )

        return [(self._inside(op, axis, b.plus(low, step)), weight(step)) for step in steps]


def _is_native(op: ops.Resize) -> bool:
    return not is_float(op.target.known_dtype) and op.aspect_ratio == "stretch"


def _cells_in_tflite(coordinates: str, stretch: Stretch) -> Array:
    """The pixels that RESIZE_NEAREST_NEIGHBOR picks, by its float32 arithmetic."""
    corners = coordinates == "align_corners"
    span, steps = stretch.input, stretch.output
    if corners and steps > 1:
        span, steps = span - 1, steps - 1
    places = np.arange(stretch.output, dtype=FLOAT32) + np.float32(0.5 * (coordinates == "half_pixel"))
    sources = (places * (np.float32(span) / np.float32(steps))).astype(np.float64)
    return np.asarray(np.minimum(np.floor(sources + corners / 2), stretch.input - 1))
