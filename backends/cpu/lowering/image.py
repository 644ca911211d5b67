"""Resizing, by tables of the positions to read."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

import mir
from mir import ops

from .. import functions as f
from ..formula import apply
from ..views import FLOAT, Array, View
from .builder import NoKernelError
from .layout import LayoutLowering, along


class ImageLowering(LayoutLowering):
    def visit_Resize(self, op: ops.Resize) -> View:
        if op.mode == "cubic" or op.antialias or op.region or op.aspect_ratio != "stretch":
            raise NoKernelError("its C kernel does plain nearest and linear resizing only")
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


def _then(
    first: Callable[[int, int], Array], second: Callable[[Array], Array]
) -> Callable[[int, int], Array]:
    return lambda size, resized: second(first(size, resized))


def _source_positions(attributes: dict[str, object], scale: Array | None, size: int, resized: int) -> Array:
    """Where each output samples the input. Resizing 0, 1, 2 ... tells, so the many modes are defined once."""
    graph = mir.Graph()
    ramp = graph.constant(np.arange(size, dtype=np.float64))
    target = graph.constant(np.array([resized], np.int64) if scale is None else scale)
    graph.output(graph.add(ops.Resize(ramp, target, **{**attributes, "axes": (0,)})), "positions")  # type: ignore[arg-type]
    return np.clip(mir.run(graph, {})["positions"], 0, size - 1)
