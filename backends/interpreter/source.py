"""Tensors from no data."""

from __future__ import annotations

import functools
import math
from typing import Any

import ml_dtypes
import numpy as np

from mir import ops
from mir.core.types import Array
from mir.core.visitor import Visitor

from .numerics import convert, integers, widened


class SourceKernels(Visitor[Any]):
    @functools.cached_property
    def _generators(self) -> dict[ops.Random, np.random.Generator]:
        """One an op for the whole run, so that a seeded op in a loop goes on drawing new numbers."""
        return {}

    def visit_Constant(self, op: ops.Constant) -> Array:
        return op.value

    def visit_Shape(self, op: ops.Shape, x: Array) -> Array:
        return np.array(x.shape, np.int64)

    @widened
    def visit_Range(self, op: ops.Range, start: Array, stop: Array, step: Array) -> Array:
        first, distance, stride = start.item(), stop.item() - start.item(), step.item()
        if stride == 0:
            op.reject("has a step of 0.")
        count = -(-distance // stride) if isinstance(stride, int) else math.ceil(distance / stride)
        return np.asarray(first + np.arange(max(count, 0)) * stride)

    def visit_Random(self, op: ops.Random, shape: Array) -> Array:
        if op not in self._generators:
            self._generators[op] = np.random.default_rng(None if op.seed is None else op.seed % 2**64)
        generator, sizes = self._generators[op], integers(shape)
        if op.distribution == "normal":
            return convert(generator.standard_normal(sizes), op.dtype)
        below_one = 1 - float(ml_dtypes.finfo(op.dtype).epsneg)  # rounding must not reach 1
        return convert(np.minimum(generator.random(sizes), below_one), op.dtype)

    def visit_StateAccess(self, op: ops.StateAccess, x: Array) -> Array:
        """A plain run starts from the initial value, and keeps nothing."""
        return x
