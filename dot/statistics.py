"""What the viewer tells about a weight."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from mir import ops
from mir.base.errors import MirError
from mir.core.types import Array, is_integer
from mir.core.weights import LazyArray, packed_bits, packed_size

from .elements import ElementLister, stored_order
from .wording import attribute_text

_ELEMENTS_READ = 200_000_000  # in all; past this, large weights are sampled
_LAZY_BYTES_READ = 2**30  # Lazy weights stay in memory once they are read.
_HISTOGRAM_SAMPLE = 1 << 15
_BINS = 32
_LISTED = 16
_CHUNK = 1 << 18


class WeightStatistics:
    """Describes the weights of one model, in a time that does not grow with its size."""

    def __init__(self, constants: Collection[ops.Constant]) -> None:
        sizes = [math.prod(op.data.shape) for op in constants]
        self._most_elements = _ELEMENTS_READ if sum(sizes) <= _ELEMENTS_READ else _ELEMENTS_READ // len(sizes)
        self._lazy_bytes_left = _LAZY_BYTES_READ
        self._lister = ElementLister(constants)

    def describe(self, op: ops.Constant) -> dict[str, Any]:
        if isinstance(op.data, LazyArray):
            self._lazy_bytes_left -= packed_size(op.data.dtype, op.data.shape)
            if self._lazy_bytes_left < 0:
                return {"contents": "not read, since the model's weights are too large"}
        try:
            array = op.value
        except MirError as error:
            return {"contents": f"absent: {error}"}
        stored = array.transpose(stored_order(array))
        described: dict[str, Any] = {}
        if array.size <= _LISTED or array.dtype.kind == "c":
            described["contents"] = _listed(stored if array.size <= _LISTED else stored.flat[:_LISTED])
            described["contents"] += " …" * (array.size > _LISTED)
            if array.dtype.kind not in "iub" and (array != array).any():
                described["alarm"] = "NaN"
        else:
            described = _statistics(array, self._most_elements)
        if array.size and array.dtype.kind != "c":
            described["listings"] = self._lister.describe(op, array)
        if stored.strides != array.strides or stored.shape != array.shape:
            described["stored"] = f"{list(stored.shape)} in the file; the lists below are in that order"
        if bits := packed_bits(array.dtype):
            described["stored"] = f"packed, {bits} bits each: {packed_size(array.dtype, array.shape):,} bytes"
        return described


def _listed(array: Array) -> str:
    items = ", ".join(attribute_text(item) for item in array.reshape(-1).tolist())
    return items if array.ndim == 0 else f"[{items}]"


def _statistics(array: Array, most_elements: int) -> dict[str, Any]:
    flat = array.ravel(order="K")
    rows = [("elements", f"{flat.size:,}")]
    if flat.size > most_elements:
        flat = _sample(flat, most_elements)
        rows.append(("sampled", f"{flat.size:,}, for all below"))
    nans = infinities = zeros = 0
    parts = []  # the count, minimum, maximum, mean and variance of each chunk
    with np.errstate(all="ignore"):
        for start in range(0, flat.size, _CHUNK):
            chunk = flat[start : start + _CHUNK].astype(np.float64)
            if not (finite := np.isfinite(chunk)).all():
                nans += int(np.isnan(chunk).sum())
                infinities += int(np.isinf(chunk).sum())
                chunk = chunk[finite]
            if chunk.size:
                zeros += int((chunk == 0).sum())
                parts.append((chunk.size, chunk.min(), chunk.max(), chunk.mean(), chunk.var()))
        described: dict[str, Any] = {"statistics": rows}
        if parts:
            counts, lows, highs, means, variances = np.array(parts).T
            low, high, mean = lows.min(), highs.max(), counts @ means / counts.sum()
            deviation = math.sqrt(counts @ (variances + (means - mean) ** 2) / counts.sum())
            rows += [("min, max", f"{low:.6g}, {high:.6g}"), ("mean, std", f"{mean:.4g}, {deviation:.4g}")]
            rows.append(("zeros", f"{zeros:,} ({zeros / flat.size:.1%})" if zeros else "none"))
            if 0 < high - low < math.inf:
                described["histogram"] = _histogram(flat, low, high)
    if infinities:
        rows.append(("infinite", f"{infinities:,}"))
    if nans:
        described["alarm"] = f"{nans:,} NaN"
    return described


def _sample(flat: Array, count: int) -> Array:
    """Runs spread over the whole, so that most pages of a mapped file are never touched."""
    runs = min(64, max(count, 1))
    starts = np.linspace(0, flat.size, runs, endpoint=False).astype(np.int64)
    return np.concatenate([flat[start : start + max(count // runs, 1)] for start in starts])


def _histogram(flat: Array, low: float, high: float) -> list[int]:
    """Heights in per cent of the tallest bar."""
    sample = (_sample(flat, _HISTOGRAM_SAMPLE) if flat.size > _HISTOGRAM_SAMPLE else flat).astype(np.float64)
    count = min(int(high - low) + 1, _BINS) if is_integer(flat.dtype) else _BINS
    bins = ((sample[np.isfinite(sample)] - low) / (high - low) * count).astype(np.int64)
    counts = np.bincount(bins.clip(0, count - 1), minlength=count)
    return [math.ceil(100 * count / max(counts.max(), 1)) for count in counts.tolist()]
