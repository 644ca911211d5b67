"""Resizing, by tables of the positions to read."""

from __future__ import annotations

from fractions import Fraction
from functools import partial, reduce

from mir import ops
from mir.runtime.resampling import Stretch, interpolation_taps, nearest_cells, source_coordinates

from ..ir import functions as f
from ..ir.formula import Formula, apply
from ..ir.views import DOUBLE, FLOAT, INDEX, Array, TensorView
from .builder import NoKernelError
from .layout import LayoutLowering, along, take

_TAPS = {"linear": 2, "cubic": 4}
_CELLS, _WEIGHTS = 0, 1


class ImageLowering(LayoutLowering):
    def visit_Resize(self, op: ops.Resize) -> TensorView:
        if op.antialias or op.coordinates == "tf_crop_and_resize" or op.aspect_ratio != "stretch":
            raise NoKernelError("its C kernel does no antialiasing, cropping or keeping of the aspect ratio")
        view = self.views[op.x] if op.mode == "nearest" else self.floats(op.x)
        scales = self.constant(op.target).tolist() if op.target.known_dtype.kind == "f" else None
        nearest, settings = {}, op.detached()
        for at, axis in enumerate(op.axes):
            scale = None if scales is None else Fraction(scales[at])
            sizes = (view.shape[axis], op.output.dims[axis])
            if sizes[0] == sizes[1] and op.coordinates != "tf_half_pixel_for_nn" and scale in (None, 1):
                continue
            if op.mode == "nearest":
                nearest[axis] = self.table(
                    partial(_nearest, settings, scale, op.target.dtype == FLOAT), sizes, sizes[1]
                )
                continue
            operands = []
            for tap in range(_TAPS[op.mode]):
                cells = self.table(partial(_tap, settings, scale, _CELLS, tap), sizes, sizes[1], INDEX)
                weights = self.table(partial(_tap, settings, scale, _WEIGHTS, tap), sizes, sizes[1], FLOAT)
                taken = take(self, view, {axis: cells})
                operands += [taken, along(weights, axis, taken)]
            view = self.compute(_weighted_sum, *operands)
        return take(self, view, nearest) if nearest else view


def _weighted_sum(*cells_and_weights: Formula) -> Formula:
    pairs = zip(cells_and_weights[::2], cells_and_weights[1::2])
    return reduce(partial(apply, f.ADD), [apply(f.MUL, cell, weight) for cell, weight in pairs])


def _stretch(scale: Fraction | None, size: int, resized: int) -> Stretch:
    return Stretch(0, size, resized, scale or Fraction(resized or 1, size or 1))


def _nearest(op: ops.Resize, scale: Fraction | None, is_float32: bool, size: int, resized: int) -> Array:
    stretch = _stretch(scale, size, resized)
    precision = FLOAT if is_float32 else DOUBLE
    return nearest_cells(op, stretch, source_coordinates(op, stretch), precision)


def _tap(op: ops.Resize, scale: Fraction | None, part: int, tap: int, size: int, resized: int) -> Array:
    """The cells or the weights of one tap."""
    stretch = _stretch(scale, size, resized)
    row: Array = interpolation_taps(op, stretch, source_coordinates(op, stretch))[part][tap]
    return row
