"""Bilinear resizing of quantized tensors, with the bits of LiteRT's reference kernel."""

from __future__ import annotations

import itertools
from functools import partial, reduce

from mir import ops
from mir.integer.resizing import FRACTION_BITS, bilinear_taps

from ..ir import functions as f
from ..ir.formula import Formula, apply
from ..ir.views import FLOAT, INDEX, INT8, INT32, UINT8, Array, TensorView
from .builder import Builder
from .elementwise import cast
from .layout import along, take

_CELLS, _WEIGHTS = 0, 1


def resize_bilinear(b: Builder, op: ops.Resize) -> TensorView:
    x = b.views[op.x]
    kind = {UINT8: FLOAT, INT8: INT32}.get(x.dtype, INDEX)
    multiply, add = (f.INT_MUL, f.WRAPPING_ADD) if kind == INT32 else (f.MUL, f.ADD)

    def table(axis: int, tap: int, part: int) -> TensorView:
        sizes = x.shape[axis], op.output.dims[axis]
        make = partial(_tap, op.coordinates, kind == FLOAT, tap, part)
        return b.table(make, sizes, sizes[1], kind if part == _WEIGHTS else INDEX)

    operands = []
    for across, down in itertools.product(range(2), repeat=2):  # in floats, this order decides ties
        taps = list(zip(op.axes, (down, across)))
        cells = take(b, x, {axis: table(axis, tap, _CELLS) for axis, tap in taps})
        operands += [cells, *(along(table(axis, tap, _WEIGHTS), axis, cells) for axis, tap in taps)]

    def blend(*parts: Formula) -> Formula:
        terms = [
            apply(multiply, apply(multiply, cast(cell, kind), down), across)
            for cell, down, across in zip(parts[::3], parts[1::3], parts[2::3])
        ]
        total, places = reduce(partial(apply, add), terms), 2 * FRACTION_BITS
        if kind == FLOAT:
            whole = apply(f.TRUNCATE, apply(f.ADD, total, 0.5), dtype=INT32)
            return apply(f.SAME_NUMBER, whole, dtype=x.dtype)
        return apply(
            f.SAME_NUMBER,
            apply(
                f.NARROW_SHIFT_RIGHT if kind == INT32 else f.WIDE_SHIFT_RIGHT,
                total,
                1 << (places - 1),
                places,
            ),
            dtype=x.dtype,
        )

    return b.compute(blend, *operands)


def _tap(coordinates: str, in_floats: bool, tap: int, part: int, old: int, new: int) -> Array:
    return bilinear_taps(coordinates, in_floats, old, new)[tap][part]
