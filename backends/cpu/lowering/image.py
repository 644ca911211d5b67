"""Resizing, by tables of the positions to read."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from operator import itemgetter

import numpy as np

import mir
from mir import ops

from ..ir import functions as f
from ..ir.formula import Formula, apply
from ..ir.views import FLOAT, INDEX, Array, DType, Shape, TensorView
from .builder import NoKernelError
from .layout import LayoutLowering, along

_CUBIC_TAPS = 4
_CELLS_AND_WEIGHTS: tuple[DType, ...] = INDEX, FLOAT


class ImageLowering(LayoutLowering):
    def visit_Resize(self, op: ops.Resize) -> TensorView:
        if op.antialias or op.region or op.aspect_ratio != "stretch":
            raise NoKernelError("its C kernel does no antialiasing, cropping or keeping of the aspect ratio")
        view = self.views[op.x] if op.mode == "nearest" else self.floats(op.x)
        scales = self.constant(op.target) if op.target.known_dtype.kind not in "iu" else None
        nearest = {}
        for at, axis in enumerate(op.axes):
            scale = None if scales is None else scales[at : at + 1]
            sizes = (view.shape[axis], op.output.dims[axis])
            if (
                sizes[0] == sizes[1]
                and op.coordinates != "tf_half_pixel_for_nn"
                and (scale is None or scale == 1)
            ):
                continue
            positions = partial(_source_positions, op.attributes, scale)
            if op.mode == "nearest":
                nearest[axis] = self.table(positions, sizes, sizes[1])
                continue
            if op.mode == "cubic":
                view = self._cubic(view, axis, partial(_cubic_taps, op.attributes, scale), sizes)
                continue
            below, above = (
                self.take(view, {axis: self.table(_then(positions, rounding), sizes, sizes[1])})
                for rounding in (np.floor, np.ceil)
            )
            weights = self.table(_then(positions, lambda at: at - np.floor(at)), sizes, sizes[1], FLOAT)
            view = self.compute(
                lambda a, b, w: apply(f.ADD, apply(f.MUL, a, apply(f.SUB, 1, w)), apply(f.MUL, b, w)),
                below,
                above,
                along(weights, axis, below),
            )
        return self.take(view, nearest) if nearest else view

    def _cubic(self, x: TensorView, axis: int, taps: Callable[[int, int], Array], sizes: Shape) -> TensorView:
        operands = []
        for tap in range(_CUBIC_TAPS):
            cells, weights = (
                self.table(_then(taps, itemgetter((part, tap))), sizes, sizes[1], dtype)
                for part, dtype in enumerate(_CELLS_AND_WEIGHTS)
            )
            taken = self.take(x, {axis: cells})
            operands += [taken, along(weights, axis, taken)]

        def weighted_sum(*loads: Formula) -> Formula:
            terms = [apply(f.MUL, cell, weight) for cell, weight in zip(loads[::2], loads[1::2])]
            return reduce(partial(apply, f.ADD), terms)

        return self.compute(weighted_sum, *operands)


def _then(
    first: Callable[[int, int], Array], second: Callable[[Array], Array]
) -> Callable[[int, int], Array]:
    return lambda size, resized: second(first(size, resized))


def _resized(attributes: dict[str, object], scale: Array | None, probe: Array, resized: int) -> Array:
    """What the interpreter makes of a probe along its first axis, so that the many modes are defined once."""
    graph = mir.Graph()
    source = graph.constant(probe.astype(np.float64))
    target = graph.constant(np.array([resized], np.int64) if scale is None else scale)
    graph.output(graph.add(ops.Resize(source, target, **{**attributes, "axes": (0,)})), "resized")  # type: ignore[arg-type]
    return mir.run(graph, {})["resized"]


def _source_positions(attributes: dict[str, object], scale: Array | None, size: int, resized: int) -> Array:
    """Where each output samples the input: resizing 0, 1, 2 ... tells."""
    return np.clip(_resized(attributes, scale, np.arange(size), resized), 0, size - 1)


def _cubic_taps(attributes: dict[str, object], scale: Array | None, size: int, resized: int) -> Array:
    """The cells and the weights of each output, as (2, taps, outputs).

    A comb with a tooth on every fourth cell meets one tap of each output, so resizing it gives that weight.
    """
    centres = _source_positions(attributes | {"mode": "linear"}, scale, size, resized)
    cells = np.floor(centres).astype(INDEX) + np.arange(-1, _CUBIC_TAPS - 1)[:, None]
    combs = np.arange(size)[:, None] % _CUBIC_TAPS == np.arange(_CUBIC_TAPS)
    weights = _resized(attributes, scale, combs, resized)[np.arange(resized), cells % _CUBIC_TAPS]
    return np.array([cells.clip(0, size - 1), weights])
