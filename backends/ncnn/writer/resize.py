"""Resize: as Interp where that reads the same cells, else as a product with a constant matrix."""

from __future__ import annotations

from fractions import Fraction

import numpy as np

from mir import ops
from mir.core.types import Array, is_float
from mir.runtime.resampling import Stretch, interpolation_taps, nearest_cells, source_coordinates
from mir.symbolic.dim import Size, all_static, exact_div, product

from ..file.codes import RESIZE_MODES
from ..file.param import Parameter
from .emitter import Emitter, Written
from .frames import NoLayerError
from .sizes import Expressions

_LARGEST_MATRIX = 1 << 24
_LEAST_CELLS = {"nearest": 1, "linear": 2, "cubic": 4}
"""On a shorter axis, Interp reads outside the image."""
_SAMPLE_SIZES = 61, 157
"""These stand in for free sizes. They are coprime, so every remainder occurs."""


class ResizeRules(Emitter):
    def visit_Resize(self, op: ops.Resize) -> Written:
        if op.region is not None or op.aspect_ratio != "stretch":
            raise NoLayerError("ncnn's Interp has no region, and keeps no aspect ratio")
        scales = (
            self.array(op.target, "scales").tolist()
            if is_float(op.target.known_dtype)
            else [None] * len(op.axes)
        )
        shape, target = op.x.dims, op.output.dims
        given = {
            axis: scale
            for axis, scale in zip(op.axes, scales, strict=True)
            if shape[axis] != target[axis] or scale not in (None, 1)
        }
        stretches = {axis: _stretch(axis, shape[axis], target[axis], scale) for axis, scale in given.items()}
        if not stretches:
            return op.x
        if any(
            each.output * each.input > _LARGEST_MATRIX**2 or each.output > _LARGEST_MATRIX
            for each in stretches.values()
        ):
            raise NoLayerError("its result is too large")
        plane = range(op.x.rank - 2, op.x.rank)
        mode = "nearest" if all(shape[axis] == 1 for axis in given) else op.mode
        if op.x.rank >= 2 and set(given) <= set(plane):
            fits = all(
                not isinstance(size := shape[axis], int) or size >= _LEAST_CELLS[mode] for axis in plane
            )
            for aligns_corners in (False, True) if fits else ():
                if all(
                    _is_interp(
                        op, each, given[axis] if not isinstance(shape[axis], int) else None, aligns_corners
                    )
                    for axis, each in stretches.items()
                ):
                    return self._interp(op, given, {0: RESIZE_MODES[mode], 6: int(aligns_corners)})
        x = op.x
        for axis, each in stretches.items():
            self.fixed([shape[axis], target[axis]])
            if each.input * each.output > _LARGEST_MATRIX:
                raise NoLayerError("ncnn's Interp reads other cells, and the axis is too long for a matrix")
            matrix = np.zeros((each.output, each.input))
            cells, weights = _taps(op, each)
            np.add.at(matrix, (np.arange(each.output), cells), weights)
            rows = self.b.add(
                ops.FullyConnected(self.b.move_axis(x, axis, -1), self.b.constant(matrix, x.dtype))
            )
            x = self.b.move_axis(rows, -1, axis)
        return x

    def _interp(
        self, op: ops.Resize, given: dict[int, float | None], parameters: dict[int, Parameter]
    ) -> Written:
        shape, sizes = op.x.dims, op.output.dims[-2:]
        bottoms = [self.blob(op.x, (product(shape[:-2]), *shape[-2:]))]
        scales = [
            given.get(axis, 1) or exact_div(op.output.dims[axis], shape[axis])
            for axis in (op.x.rank - 2, op.x.rank - 1)
        ]
        if (fixed := all_static(sizes)) is not None:
            parameters |= {3: fixed[0], 4: fixed[1]}
        elif len(numbers := [float(each) for each in scales if isinstance(each, int | float)]) == 2:
            parameters |= {1: numbers[0], 2: numbers[1]}
        else:
            expressions = Expressions(bottoms[0], self.inputs)
            parameters[9], bottoms = expressions.text(sizes[::-1]), expressions.bottoms
        return self.emit("Interp", bottoms, (bottoms[0].dims[0], *sizes), parameters)


def _stretch(axis: int, size: Size, new_size: Size, scale: float | None) -> Stretch:
    if not (isinstance(size, int) and isinstance(new_size, int)):
        factor = scale or exact_div(new_size, size)
        size, new_size = _SAMPLE_SIZES
        new_size = int(size * factor) or 1 if isinstance(factor, int | float) else new_size
    return Stretch(
        axis, size, new_size, Fraction(new_size, max(size, 1)) if scale is None else Fraction(scale)
    )


def _taps(op: ops.Resize, stretch: Stretch) -> tuple[Array, Array]:
    """Cells and their weights, both as (taps, new cells)."""
    coordinates = source_coordinates(op, stretch)
    if op.mode != "nearest":
        return interpolation_taps(op, stretch, coordinates)
    return nearest_cells(op, stretch, coordinates, op.target.known_dtype)[None], np.ones((1, stretch.output))


def _is_interp(op: ops.Resize, stretch: Stretch, scale: float | None, aligns_corners: bool) -> bool:
    """Whether Interp computes the same, given the scale or else the new size."""
    if stretch.input == 1:
        return not aligns_corners
    cells, weights = _taps(op, stretch)
    ours = stretch._replace(scale=Fraction(scale) if scale else Fraction(stretch.output, stretch.input))
    coordinates = (
        "asymmetric" if op.mode == "nearest" else "align_corners" if aligns_corners else "half_pixel"
    )
    interp = op.copy_with_inputs(
        op.inputs,
        coordinates=coordinates,
        nearest="floor",
        antialias=False,
        exclude_outside=False,
        cubic_coefficient=-0.75,
    )
    their_cells, their_weights = _taps(interp, ours)
    if op.mode == "nearest":  # ncnn finds them in float32
        step = (
            np.float32(1) / np.float32(scale)
            if scale
            else np.float32(stretch.input) / np.float32(stretch.output)
        )
        rounded = np.minimum(
            (np.arange(stretch.output, dtype=np.float32) * step).astype(np.intp), stretch.input - 1
        )
        return np.array_equal(cells, their_cells) and np.array_equal(cells[0], rounded)
    is_sound = not (aligns_corners and stretch.output == 1)  # ncnn would divide by zero
    return (
        is_sound
        and np.array_equal(cells, their_cells)
        and np.allclose(weights, their_weights, rtol=0, atol=1e-6)
    )
