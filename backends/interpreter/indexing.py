"""Gathers and scatters, by numpy's indexing, which wraps negative indices and refuses wild ones."""

from __future__ import annotations

from typing import Any

import numpy as np

from mir import ops
from mir.core.types import Array
from mir.core.visitor import Visitor

from .numerics import widen, widened

Coordinates = tuple[Array, ...]

_COMBINERS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def _element_coordinates(indices: Array, axis: int) -> Coordinates:
    own = np.indices(indices.shape, sparse=True)
    return (*own[:axis], indices, *own[axis + 1 :])


def _slice_coordinates(indices: Array, batch_dims: int = 0) -> Coordinates:
    batch = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return (*batch, *np.moveaxis(indices, -1, 0))


def _scatter(op: ops.Scatter, x: Array, coordinates: Coordinates, updates: Array) -> Array:
    result = x.copy()
    if op.combine == "replace":
        result[coordinates] = updates
    else:
        _COMBINERS[op.combine].at(result, coordinates, updates)
    return result


class IndexingKernels(Visitor[Any]):
    def visit_Gather(self, op: ops.Gather, x: Array, indices: Array) -> Array:
        if not op.batch_dims:
            index: tuple[Any, ...] = (*[slice(None)] * op.axis, indices)
            return np.asarray(x[index])
        shape = (*x.shape[: op.axis], *indices.shape[op.batch_dims :], *x.shape[op.axis + 1 :])
        result = np.empty(shape, x.dtype)
        for sample in np.ndindex(x.shape[: op.batch_dims]):
            result[sample] = x[sample].take(indices[sample], op.axis - op.batch_dims)
        return result

    def visit_GatherElements(self, op: ops.GatherElements, x: Array, indices: Array) -> Array:
        return x[_element_coordinates(indices, op.axis)]

    def visit_GatherND(self, op: ops.GatherND, x: Array, indices: Array) -> Array:
        shape = indices.shape[:-1] + x.shape[op.batch_dims + indices.shape[-1] :]
        return np.broadcast_to(x[_slice_coordinates(indices, op.batch_dims)], shape)

    @widened
    def visit_ScatterElements(
        self, op: ops.ScatterElements, x: Array, indices: Array, updates: Array
    ) -> Array:
        return _scatter(op, x, _element_coordinates(indices, op.axis), updates)

    @widened
    def visit_ScatterND(self, op: ops.ScatterND, x: Array, indices: Array, updates: Array) -> Array:
        return _scatter(op, x, _slice_coordinates(indices), updates)

    def visit_NonZero(self, op: ops.NonZero, x: Array) -> Array:
        return np.argwhere(widen(x)).T.astype(np.int64)

    def visit_Unique(self, op: ops.Unique, x: Array) -> tuple[Array, ...]:
        _, first, inverse, counts = np.unique(widen(x), True, True, True, axis=op.axis)
        inverse = inverse.reshape(-1)
        if not op.sorted:
            order = np.argsort(first)
            first, inverse, counts = first[order], np.argsort(order)[inverse], counts[order]
        return x.take(first, op.axis), *(each.astype(np.int64) for each in (first, inverse, counts))
