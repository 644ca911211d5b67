"""Resize: as Interp where that reads the same cells, else as a product with a constant matrix."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from mir import Value, ops
from mir.core.types import Array, is_float
from mir.runtime.resampling import Stretch, interpolation_taps, nearest_cells, source_coordinates
from mir.symbolic.condition import at_least
from mir.symbolic.dim import Size, all_static, exact_div, product

from ..file.codes import RESIZE_MODES
from ..file.param import Parameter
from .emitter import Emitter, Written
from .frames import NoLayerError
from .net import Blob
from .sizes import Expressions

_LARGEST_MATRIX = 1 << 24
"""In elements, which is 64 MB of weights."""
_LEAST_CELLS = {"nearest": 1, "linear": 2, "cubic": 4}
"""On a shorter axis, Interp reads outside the image."""
_SAMPLE_INPUTS, _SAMPLE_OUTPUTS = (61, 163, 120), (7, 157)
"""Stand in for free sizes. They shrink and stretch. Primes give every remainder, and 120 the whole sizes."""


class _Axis(NamedTuple):
    position: int
    input: Size
    output: Size
    scale: float | None
    """None where the op is given the new size."""

    @property
    def is_fixed(self) -> bool:
        return isinstance(self.input, int) and isinstance(self.output, int)

    @property
    def factor(self) -> float | None:
        """The scale from which Interp computes the same size in float32, if there is one."""
        if self.scale is not None:
            return self.scale if float(np.float32(self.scale)) == self.scale else None
        return float(ratio) if isinstance(ratio := exact_div(self.output, self.input), int) else None

    def samples(self) -> list[Stretch]:
        """The axis at its own sizes, or at stand-ins for free ones."""
        inputs, factor = all_static([self.input]) or _SAMPLE_INPUTS, self.scale or self.factor
        return [
            Stretch(self.position, old, new, Fraction(self.scale or Fraction(new, max(old, 1))))
            for old in inputs
            for new in all_static([self.output]) or ([int(old * factor) or 1] if factor else _SAMPLE_OUTPUTS)
        ]


class ResizeRules(Emitter):
    def visit_Resize(self, op: ops.Resize) -> Written:
        if op.region is not None or op.aspect_ratio != "stretch":
            raise NoLayerError("ncnn's Interp has no region, and keeps no aspect ratio")
        has_scales = is_float(op.target.known_dtype)
        scales = self.array(op.target, "scales").tolist() if has_scales else [None] * len(op.axes)
        axes = [
            _Axis(position, op.x.dims[position], op.output.dims[position], scale)
            for position, scale in zip(op.axes, scales, strict=True)
        ]
        if any(max(each.input, each.output) > _LARGEST_MATRIX for axis in axes for each in axis.samples()):
            raise NoLayerError("its result is too large")
        if axes := [axis for axis in axes if not _is_untouched(op, axis)]:
            return self._as_interp(op, axes) or self._as_products(op, axes)
        return op.x

    def _as_interp(self, op: ops.Resize, axes: Sequence[_Axis]) -> Blob | None:
        """None if the layer would compute something else."""
        mode = "nearest" if all(axis.input == 1 for axis in axes) else op.mode
        plane, new_plane = op.x.dims[-2:], op.output.dims[-2:]
        if op.x.rank < 2 or any(axis.position < op.x.rank - 2 for axis in axes):
            return None
        if any(isinstance(size, int) and size < _LEAST_CELLS[mode] for size in plane):
            return None
        if op.antialias and not all(self.proves(at_least(axis.output, axis.input)) for axis in axes):
            return None
        fixed = all_static(new_plane)
        by_factors = fixed is None and all(axis.factor for axis in axes)
        for aligns_corners in (False, True):
            if all(_is_interp(op, axis, by_factors, aligns_corners) for axis in axes):
                break
        else:
            return None
        bottoms = [self.blob(op.x, (product(op.x.dims[:-2]), *plane))]
        parameters: dict[int, Parameter] = {0: RESIZE_MODES[mode], 6: int(aligns_corners)}
        if fixed is not None:
            parameters |= {3: fixed[0], 4: fixed[1]}
        elif by_factors:  # 1 is the height's, and 2 the width's.
            parameters |= {axis.position - op.x.rank + 3: axis.factor or 1.0 for axis in axes}
        else:
            expressions = Expressions(bottoms[0], self.inputs)
            parameters[9], bottoms = expressions.text(new_plane[::-1]), expressions.bottoms
        self._assume_large_enough(op, axes, aligns_corners)
        return self.emit("Interp", bottoms, (bottoms[0].dims[0], *new_plane), parameters)

    def _assume_large_enough(self, op: ops.Resize, axes: Sequence[_Axis], aligns_corners: bool) -> None:
        """Rules out the smallest free sizes, at which Interp differs from the op."""
        if op.mode == "cubic":  # What a linear one reads outside a single cell has the weight 0.
            for size in op.x.dims[-2:]:
                self.assume_at_least(size, _LEAST_CELLS[op.mode], "Interp")
        for axis in (axis for axis in axes if not isinstance(axis.output, int)):
            may_shrink = not self.proves(at_least(axis.output, axis.input))
            if (
                may_shrink
                and op.mode != "nearest"
                and (aligns_corners or op.coordinates == "pytorch_half_pixel")
            ):
                self.assume_at_least(axis.output, 2, "Interp")
            if axis.scale and 1 < axis.scale < 2 and not aligns_corners:  # The size must change.
                self.assume_at_least(axis.input, math.ceil(1 / (axis.scale - 1)), "Interp")

    def _as_products(self, op: ops.Resize, axes: Sequence[_Axis]) -> Value:
        b, x = self.b, op.x
        for axis in axes:
            old, new = self.fixed([axis.input, axis.output])
            if old * new > _LARGEST_MATRIX:
                raise NoLayerError("ncnn's Interp reads other cells, and the axis is too long for a matrix")
            matrix, (cells, weights) = np.zeros((new, old)), _taps(op, *axis.samples())
            np.add.at(matrix, (np.arange(new), cells), weights)
            rows = b.add(ops.FullyConnected(b.move_axis(x, axis.position, -1), b.constant(matrix, x.dtype)))
            x = b.move_axis(rows, -1, axis.position)
        return x


def _taps(op: ops.Resize, stretch: Stretch) -> tuple[Array, Array]:
    """The old cells that each new one reads, and their weights, both as (taps, new cells)."""
    coordinates = source_coordinates(op, stretch)
    if op.mode != "nearest":
        return interpolation_taps(op, stretch, coordinates)
    return nearest_cells(op, stretch, coordinates, op.target.known_dtype)[None], np.ones((1, stretch.output))


def _is_untouched(op: ops.Resize, axis: _Axis) -> bool:
    if axis.input != axis.output or axis.scale not in (None, 1):
        return False
    is_shifted = op.coordinates == "tf_half_pixel_for_nn" and axis.input != 1  # by half a cell
    return not is_shifted or (op.mode == "nearest" and op.nearest.endswith("floor"))


def _is_interp(op: ops.Resize, axis: _Axis, by_factors: bool, aligns_corners: bool) -> bool:
    """Whether Interp computes the same along the axis, when it is given the factor or else the new size."""
    if axis.input == 1 or axis.output == 1:
        if aligns_corners:  # ncnn would divide by zero
            return False
        if axis.input == 1:
            return True
    linear_coordinates = "align_corners" if aligns_corners else "half_pixel"
    interp = op.copy_with_inputs(
        op.inputs,
        coordinates="asymmetric" if op.mode == "nearest" else linear_coordinates,
        nearest="floor",
        antialias=False,
        exclude_outside=False,
        cubic_coefficient=-0.75,
    )
    for stretch in axis.samples():
        by_sizes = stretch._replace(scale=Fraction(stretch.output, stretch.input))
        uses_factor = by_factors and stretch.input != stretch.output  # ncnn copies an axis of unchanged size
        cells, weights = _taps(op, stretch)
        ncnn_cells, ncnn_weights = _taps(interp, stretch if uses_factor else by_sizes)
        if not (np.array_equal(cells, ncnn_cells) and np.allclose(weights, ncnn_weights, rtol=0, atol=1e-6)):
            return False
        is_predictable = op.mode == "nearest" and (axis.is_fixed or by_factors)
        if is_predictable and not np.array_equal(cells[0], _nearest_in_float32(stretch, by_factors)):
            return False
    return True


def _nearest_in_float32(stretch: Stretch, by_factors: bool) -> Array:
    """The cells that ncnn picks, which its rounding can move across a tie."""
    old, new = (1, float(stretch.scale)) if by_factors else (stretch.input, stretch.output)
    positions = np.arange(stretch.output, dtype=np.float32) * (np.float32(old) / np.float32(new))
    return np.minimum(positions.astype(np.intp), stretch.input - 1)
