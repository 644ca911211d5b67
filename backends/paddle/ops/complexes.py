"""Complex tensors and Fourier transforms.

They are computed on real and imaginary parts, which every back end can hold. The complex tensor that
`join_parts` makes of those stays in the graph only where it is an output, or an operand of a Foreign op.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mir import ops
from mir.core.value import Value
from mir.graph.builder import Integer
from mir.importing.attributes import UnsupportedError

from .builder import PaddleBuilder
from .node import RULES, PaddleNode, lowers

# The ops that act on each part as they do on a real tensor.
_LINEAR = (
    "add", "assign", "concat", "expand", "flatten", "flip", "frame", "gather", "index_select", "mean",
    "reshape", "roll", "slice", "split", "split_with_num", "squeeze", "stack", "strided_slice", "subtract",
    "sum", "tile", "transpose", "unsqueeze",
)  # fmt: skip
_TAKE_COMPLEX = ("angle", "as_real", "conj", "fft_c2c", "fft_c2r", "imag", "real")


def is_complex(operand: object) -> bool:
    return isinstance(operand, Value) and operand.dtype is not None and operand.dtype.kind == "c"


def join_parts(b: PaddleBuilder, real: Value, imag: Value) -> Value:
    dtype = np.promote_types(real.known_dtype, np.complex64)
    joined = b.plus(b.cast(real, dtype), b.times(b.cast(imag, dtype), b.constant(1j, dtype)))
    b.complex_parts[joined] = real, imag
    return joined


def parts_of(b: PaddleBuilder, x: Value) -> tuple[Value, Value]:
    if x in b.complex_parts:
        return b.complex_parts[x]
    if not is_complex(x):
        return x, b.full(b.shape(x), 0, x.known_dtype)
    dtype = np.finfo(x.known_dtype).dtype
    return b.cast(x, dtype), b.cast(b.times(x, b.constant(-1j, x.known_dtype)), dtype)


def lower_on_complex(b: PaddleBuilder, node: PaddleNode) -> Any:
    """The results of an op that has a complex operand."""
    if node.op_type in _TAKE_COMPLEX:
        return RULES[node.op_type](b, node)
    if node.op_type in ("numel", "shape", "shape64"):
        return _on_parts(b, node, [0])
    if node.op_type in _LINEAR:
        reals, imags = (_on_parts(b, node, [part] * 2) for part in (0, 1))
        if any(map(is_complex, reals)):
            raise UnsupportedError("its dtype is not supported on complex numbers")
        return [real and join_parts(b, real, imag) for real, imag in zip(reals, imags, strict=True)]
    if node.op_type in ("multiply", "matmul"):
        (rr,), (ri,), (ir,), (ii,) = (_on_parts(b, node, parts) for parts in ((0, 0), (0, 1), (1, 0), (1, 1)))
        return join_parts(b, b.minus(rr, ii), b.plus(ri, ir))
    if node.op_type not in _FUNCTIONS:
        raise UnsupportedError("it is not supported on complex numbers")
    return _FUNCTIONS[node.op_type](b, node, *parts_of(b, node[0]))


def _on_parts(b: PaddleBuilder, node: PaddleNode, parts: Sequence[int]) -> list[Any]:
    """The op's rule, with the real (0) or the imaginary (1) part of each operand that holds data."""
    data_count = 2 if node.op_type in ("add", "subtract", "multiply", "matmul") else 1
    inputs = node.inputs
    node.inputs = [
        [parts_of(b, x)[part] for x in given] if isinstance(given, list) else parts_of(b, given)[part]
        for given, part in zip(inputs[:data_count], parts)
    ] + list(inputs[data_count:])
    try:
        results: list[Any] = RULES[node.op_type](b, node)
        return results
    finally:
        node.inputs = inputs


def _magnitude(b: PaddleBuilder, node: PaddleNode, real: Value, imag: Value) -> Value:
    """In float64, where the squares of float32 parts neither overflow nor vanish."""
    x, y = b.cast(real, np.float64), b.cast(imag, np.float64)
    return b.cast(b.add(ops.Sqrt(b.plus(b.times(x, x), b.times(y, y)))), real.known_dtype)


def _exp(b: PaddleBuilder, node: PaddleNode, real: Value, imag: Value) -> Value:
    cosine, sine = (
        b.add(ops.Trigonometric(imag, function="cos")),
        b.add(ops.Trigonometric(imag, function="sin")),
    )
    length = b.add(ops.Exp(real))
    return join_parts(b, b.times(length, cosine), b.times(length, sine))


def _scale(b: PaddleBuilder, node: PaddleNode, real: Value, imag: Value) -> Value:
    if is_complex(node[1]):
        raise UnsupportedError("a complex factor is not supported")
    (scaled,) = _on_parts(b, node, [0])
    return join_parts(b, scaled, b.times(imag, b.typed(node[1], imag.known_dtype)))


def _divide(b: PaddleBuilder, node: PaddleNode, real: Value, imag: Value) -> Value:
    if is_complex(node[1]):
        raise UnsupportedError("a complex divisor is not supported")
    return join_parts(b, *(_on_parts(b, node, [part, 0])[0] for part in (0, 1)))


def _cast(b: PaddleBuilder, node: PaddleNode, real: Value, imag: Value) -> Value:
    dtype = node.dtype(None)
    if dtype.kind == "c":
        return join_parts(b, *(b.cast(part, np.finfo(dtype).dtype) for part in (real, imag)))
    if dtype.kind == "b":
        raise UnsupportedError("a cast of complex numbers to booleans is not supported")
    return b.cast(real, dtype)


_FUNCTIONS: dict[str, Callable[[PaddleBuilder, PaddleNode, Value, Value], Value]] = {
    "abs": _magnitude,
    "cast": _cast,
    "divide": _divide,
    "exp": _exp,
    "scale": _scale,
}


@lowers("complex")
def complex_(b: PaddleBuilder, node: PaddleNode, real: Value, imag: Value) -> Value:
    if real.shape != imag.shape:
        real, imag = b.broadcast(real, b.shape(imag)), b.broadcast(imag, b.shape(real))
    return join_parts(b, real, imag)


@lowers("real", "imag")
def part(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    return parts_of(b, x)[node.op_type == "imag"]


@lowers("conj")
def conjugate(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    real, imag = parts_of(b, x)
    return join_parts(b, real, b.add(ops.Neg(imag))) if is_complex(x) else x


@lowers("angle")
def angle(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    return b.add(ops.Atan2(*parts_of(b, x)[::-1]))


@lowers("as_real")
def as_real(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    return b.stack(parts_of(b, x), -1)


@lowers("as_complex")
def as_complex(b: PaddleBuilder, node: PaddleNode, pairs: Value) -> Value:
    return join_parts(b, b.gather(pairs, 0, -1), b.gather(pairs, 1, -1))


def _transform(b: PaddleBuilder, pairs: Value, axes: Sequence[int], *, inverse: bool) -> Value:
    return functools.reduce(lambda x, axis: b.add(ops.DFT(x, axis=axis, inverse=inverse)), axes, pairs)


def _normalized(
    b: PaddleBuilder, node: PaddleNode, pairs: Value, lengths: Sequence[Integer], *, is_divided: bool
) -> Value:
    """Scaled as the op asks. `is_divided` says that inverse DFTs have divided by the lengths already."""
    is_forward = node.attributes["forward"]
    powers = {"backward": float(not is_forward), "ortho": 0.5, "forward": float(is_forward)}
    power = is_divided - node.attributes.choice("normalization", powers)
    if not power:
        return pairs
    count = b.cast(b.add(ops.ReduceProd(b.ints(lengths), axes=(0,))), pairs.known_dtype)
    return (b.times if power > 0 else b.divide)(pairs, count if abs(power) == 1 else b.add(ops.Sqrt(count)))


@lowers("fft_r2c")
def real_to_complex(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    """The inverse transform of real numbers is the conjugate of the forward one."""
    *others, last = axes = [axis % x.rank for axis in node.attributes["axes"]]
    pairs = b.add(ops.DFT(b.unsqueeze(x, [-1]), axis=last, one_sided=node.attributes["onesided"]))
    pairs = _transform(b, pairs, others, inverse=False)
    spectrum = as_complex(
        b, node, _normalized(b, node, pairs, [b.size(x, axis) for axis in axes], is_divided=False)
    )
    return spectrum if node.attributes["forward"] else conjugate(b, node, spectrum)


@lowers("fft_c2c")
def complex_to_complex(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    axes, is_inverse = [axis % x.rank for axis in node.attributes["axes"]], not node.attributes["forward"]
    pairs = as_real(b, node, x)
    lengths = [b.size(pairs, axis) for axis in axes]
    pairs = _transform(b, pairs, axes, inverse=is_inverse)
    return as_complex(b, node, _normalized(b, node, pairs, lengths, is_divided=is_inverse))


@lowers("fft_c2r")
def complex_to_real(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    *others, last = axes = [axis % x.rank for axis in node.attributes["axes"]]
    pairs = as_real(b, node, conjugate(b, node, x) if node.attributes["forward"] else x)
    pairs = _transform(b, pairs, others, inverse=True)
    length = [b.scalar(size)] if (size := node.get("last_dim_size", 0)) else []
    signal = b.squeeze(b.add(ops.DFT(pairs, *length, axis=last, inverse=True, one_sided=True)), [-1])
    return _normalized(b, node, signal, [b.size(signal, axis) for axis in axes], is_divided=True)
