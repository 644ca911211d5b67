"""Cases of packed weights, 16-bit floats and attention over a band, for every vector width to run."""

import ml_dtypes
import numpy as np

import mir
from mir.core.quantization import Quantization
from mir.core.types import as_dtype
from tests.support.checks import assert_close

from .support import Cases

HALVES = ("float16", "bfloat16")


def blocked(c, columns, depth, dtype, block, *, zero_point=None, scales="float32", axis=1):
    """A constant of (columns, depth), transposed for axis 0. With no block, a scale for each column."""
    limits, shape = ml_dtypes.iinfo(as_dtype(dtype)), (columns, -(-depth // block)) if block else (columns,)
    stored = c.rng.integers(limits.min, limits.max + 1, (columns, depth)).astype(limits.dtype)
    steps = (c.rng.uniform(0.5, 1, shape) / (limits.max - limits.min)).astype(as_dtype(scales))
    if zero_point is None:
        zero_point = c.rng.integers(limits.min, limits.max + 1, shape).astype(limits.dtype)
    if axis == 0:
        stored, steps, zero_point = stored.T.copy(), steps.T.copy(), np.transpose(zero_point)
    scheme = Quantization(limits.dtype, steps, zero_point, axis if block else 1 - axis, block)
    return c.Constant(data=stored, quantization=scheme)


def formats(c, depth):
    yield blocked(c, 37, depth, "uint4", 32, zero_point=8)
    yield blocked(c, 16, depth, "int4", 16)
    yield blocked(c, 40, depth, "uint8", 64)
    yield blocked(c, 21, depth, "int8", None, zero_point=0)
    yield blocked(c, 5, depth, "uint2", 8, zero_point=2)


def packed(c):
    x, odd = c.input("N", 96), c.input(2, "N", 43)
    for weight in formats(c, 96):
        c.check(c.FullyConnected(x, weight, arithmetic="onnx"))
        c.check(c.Gather(weight, c.data([[4, -1], [0, 2]], "int32"), arithmetic="onnx"))
    weight = blocked(c, 19, 43, "int4", 32, zero_point=0)
    c.check(c.Relu(c.FullyConnected(odd, weight, c.weights(19), arithmetic="onnx")))
    c.check(c.MatMul(odd, blocked(c, 34, 43, "uint4", 16, axis=0), arithmetic="onnx"))
    for dtype in HALVES:
        weight = c.Cast(c.weights(43, 803).astype(as_dtype(dtype)), dtype=np.float32)
        c.check(c.MatMul(odd, weight))
    return [c.feeds(N=rows) for rows in (1, 2, 15)]


def rounded(c):
    """Each group of 8 holds whole numbers up to 127 times a power of two, which int8 keeps exactly."""
    x = c.input("N", 96)
    for weight in formats(c, 96):
        c.check(c.FullyConnected(x, weight, accuracy_level=4, arithmetic="onnx"))
    all_feeds = []
    for rows in (1, 11):
        whole = c.rng.integers(-127, 128, (rows, 96))
        whole[:, ::8] = c.rng.choice([-127, 127], (rows, 12))
        powers = 2.0 ** c.rng.integers(-8, -5, (rows, 3)).repeat(32, 1)
        all_feeds.append({x.name: (whole * powers).astype(np.float32)})
    return all_feeds


def banded(c):
    query, key, value = c.input(2, 6, "Q", 20), c.input(2, 2, "K", 20), c.input(2, 2, "K", 70)
    starts, stops = (c.input(2, "Q", dtype="int64") for _ in range(2))
    mask = c.input(2, 1, 1, "K", dtype="bool")
    c.check(c.BandedAttention(query, key, value, starts, stops, mask, masked_rows="mean"))
    c.check(c.BandedAttention(query, key, value, starts, stops, c.input(6, "Q", "K"), masked_rows="zeros"))
    c.check(c.Attention(query, key, value, causal=True))
    for dtype in HALVES:
        narrow = [c.Cast(x, dtype=as_dtype(dtype)) for x in (query, key, value)]
        c.check(c.BandedAttention(*narrow, np.array(0), stops, masked_rows="zeros"))
    all_feeds = []
    for queries, keys in ((1, 1), (1, 300), (3, 77), (31, 90)):
        first = c.rng.integers(-3, keys, (2, queries))
        band = {starts.name: first, stops.name: first + c.rng.integers(-1, keys + 3, (2, queries))}
        all_feeds.append(c.feeds(Q=queries, K=keys) | band)
    return all_feeds


FAMILIES = (packed, rounded, banded)


def assert_within_a_rounding(results, references):
    """A 16-bit result may differ from the interpreter's by one."""
    for name, expected in references.items():
        assert results[name].dtype == expected.dtype
        tolerance = max(float(ml_dtypes.finfo(expected.dtype).eps), 1e-5)
        assert_close(results[name].astype(np.float32), expected.astype(np.float32), tolerance, name)


def check(family):
    c = Cases()
    all_feeds = family(c)
    compiled = mir.compile(c.graph, threads=2)
    for feeds in all_feeds:
        assert_within_a_rounding(compiled(feeds), mir.run(c.graph, feeds))
        assert not {"product", "interpreter"} & {step.kernel for step in compiled.profile(feeds)}
