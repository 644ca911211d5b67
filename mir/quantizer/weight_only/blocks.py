"""Rounds a matrix to integers with a scale for each block of a row, against the layer's output if it can."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mir.core.quantization import Quantization
from mir.core.types import Array, as_dtype

_RANGE_SHARES = (1.0, 0.95, 0.9, 0.85, 0.8)
"""Of a block's range. In 4 bits it pays to clip its largest weights a little; in 8 it does not."""
_COLUMNS_AT_ONCE = 32, 256  # Errors are passed on in two levels of batches, as large matrix products.
_ELEMENTS_AT_ONCE = 1 << 16  # They stay in the cache through the search for their scales.


class BlockWeight(NamedTuple):
    integers: Array
    quantization: Quantization
    errors: Array
    """For each row, the mean squared error of its product with the inputs; 0 where those are unknown."""


class Compensation(NamedTuple):
    """How the error of one column is made up for in those after it, as in GPTQ (Frantar et al., 2022)."""

    order: Array
    """Of the columns: those with the largest inputs first, while there are many left to make up for them."""
    factor: Array
    """The upper Cholesky factor of the inverse of the moments, in that order."""
    importance: Array
    """For each column, the cost of a squared error in it that remains after compensation."""


def compensation_for(moments: Array, damping: float) -> Compensation | None:
    """`moments` is the mean of x xᵀ over the layer's inputs. None if they say nothing.

    The share `damping` is added to their diagonal, since a few samples overstate correlations.
    """
    from scipy.linalg import lapack

    diagonal = np.diag(moments).astype(np.float64)
    if not (np.isfinite(moments).all() and diagonal.any()):
        return None
    order = np.argsort(-diagonal, kind="stable")
    # The samples may leave an input at zero that others would not.
    sizes = np.sqrt(diagonal + damping * np.median(diagonal[diagonal > 0]))[order]
    correlations = (moments[np.ix_(order, order)] / np.outer(sizes, sizes)).astype(np.float32)
    np.fill_diagonal(correlations, 1 + damping)
    lower, failed = lapack.spotrf(correlations[::-1, ::-1], lower=True)
    if failed:
        return None
    factor = np.ascontiguousarray(lapack.strtri(lower, lower=True)[0][::-1, ::-1] / sizes, np.float32)
    importance = np.empty(len(order), np.float32)
    importance[order] = np.diag(factor) ** -2
    return Compensation(order, factor, importance)


def round_in_blocks(
    weight: Array, bits: int, block_size: int, compensation: Compensation | None = None
) -> BlockWeight:
    """`weight` is (outputs, inputs). 4-bit blocks have zero points; 8-bit ones gain too little from them."""
    columns = np.array(weight.T, np.float32, order="C")
    scales, points = _grids(
        columns, bits, block_size, None if compensation is None else compensation.importance
    )
    low, high = -points, 2**bits - 1 - points
    steps = scales.astype(np.float32)
    errors = np.zeros(len(weight), np.float32)
    if compensation is None:
        for block, start in enumerate(range(0, len(columns), block_size)):
            part = columns[start : start + block_size]
            np.clip(np.rint(part / steps[block]), low[block], high[block], out=part)
    else:
        columns[compensation.order], errors = _compensated(
            columns[compensation.order],
            compensation.factor,
            compensation.order // block_size,
            steps,
            low,
            high,
        )
    if bits == 8:
        return BlockWeight(
            columns.T.astype(np.int8, order="C"),
            Quantization("int8", scales.T.copy(), 0, 1, block_size),
            errors,
        )
    columns += points.repeat(block_size, axis=0)[: len(columns)]
    dtype = as_dtype(f"uint{bits}")
    integers, zero_points = (each.T.astype(np.uint8, order="C").view(dtype) for each in (columns, points))
    return BlockWeight(integers, Quantization(dtype, scales.T.copy(), zero_points, 1, block_size), errors)


def _grids(columns: Array, bits: int, block_size: int, importance: Array | None) -> tuple[Array, Array]:
    """The scale and the zero point of each block, as (blocks, outputs)."""
    top, starts = 2**bits - 1, range(0, len(columns), block_size)
    scales, points = np.empty((2, len(starts), columns.shape[1]), np.float32)
    largest = float(np.abs(columns).max()) / top
    # float16 scales halve what a block costs beyond its integers.
    dtype = np.float16 if 2**-14 <= largest < 2**14 else np.float32
    width = _ELEMENTS_AT_ONCE // block_size
    for block, start in enumerate(starts):
        costs = (
            np.ones(block_size, np.float32) if importance is None else importance[start : start + block_size]
        )
        for at in range(0, columns.shape[1], width):
            part, place = columns[start : start + block_size, at : at + width], (block, slice(at, at + width))
            if bits == 8:
                scales[place], points[place] = _storable(np.abs(part).max(axis=0) / 127, dtype), 128
            else:
                scales[place], points[place] = _best_grid(part, top, costs[: len(part)], dtype)
    return scales.astype(dtype), points


def _storable(scales: Array, dtype: type[np.floating]) -> Array:
    """A block of zeros gets the least scale, so that nothing divides by 0."""
    least = np.finfo(dtype).smallest_subnormal if dtype == np.float16 else np.finfo(dtype).tiny
    return np.asarray(np.maximum(scales.astype(dtype), least).astype(np.float32))


def _best_grid(part: Array, top: int, costs: Array, dtype: type[np.floating]) -> tuple[Array, Array]:
    """For each block, a column of `part`, the grid with the least weighted squared error."""
    low, high = np.minimum(part.min(axis=0), 0), np.maximum(part.max(axis=0), 0)
    best = np.full((3, part.shape[1]), np.inf, np.float32)
    unit = _storable((high - low) / top, dtype)  # Errors are measured in it, so that no square underflows.
    for share in _RANGE_SHARES:
        scale = _storable((high - low) * (share / top), dtype)
        point = np.clip(np.rint((top - (high + low) / scale) / 2), 0, top)
        for is_refitted in (False, True):
            ratios = part / scale
            codes = np.minimum(np.maximum(np.rint(ratios), -point), top - point)
            if not is_refitted:  # the scale that suits these codes best
                fit = (costs @ (codes * part)) / np.maximum(costs @ (codes * codes), np.float32(1e-30))
                scale = _storable(np.where(fit > 0, fit, scale), dtype)
        ratios -= codes
        error = (costs @ (ratios * ratios)) * (scale / unit) ** 2
        best = np.where(error < best[0], [error, scale, point], best)
    return best[1], best[2]


def _compensated(
    columns: Array, factor: Array, blocks: Array, steps: Array, low: Array, high: Array
) -> tuple[Array, Array]:
    """The rounded columns, and each row's error. Each column first takes up the errors of those before it."""
    errors, (near, far) = np.empty_like(columns), _COLUMNS_AT_ONCE
    shares = np.ascontiguousarray((factor / np.diag(factor)[:, None]).T)
    for at, block in enumerate(blocks.tolist()):
        outer, inner = at - at % far, at - at % near
        if at == outer:
            columns[at : at + far] -= shares[at : at + far, :at] @ errors[:at]
        elif at == inner:
            columns[at : at + near] -= shares[at : at + near, outer:at] @ errors[outer:at]
        wanted = columns[at] - shares[at, inner:at] @ errors[inner:at]
        columns[at] = np.minimum(np.maximum(np.rint(wanted / steps[block]), low[block]), high[block])
        errors[at] = wanted - columns[at] * steps[block]
    return columns, np.diag(factor) ** -2 @ np.square(errors)
