"""Complex tensors, held as their two real parts, and Fourier transforms."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mir import ops
from mir.core.types import DType
from mir.core.value import Value
from mir.importing.attributes import UnsupportedError
from mir.importing.builder import Integer

from . import arithmetic, image
from .builder import Ints, Scalar, TorchBuilder, listed, wrap_axis
from .creation import full, full_like
from .layout import broadcast_tensors, cat, stack, transpose, unfold
from .table import ATEN, Lowering, call, registrar


@dataclass(frozen=True)
class Complex:
    real: Value
    imag: Value


COMPLEX: dict[str, Lowering] = {}
"""The functions that take or give complex tensors."""
on_complex = registrar(COMPLEX)

LINEAR = frozenset(
    [
        "_unsafe_view",
        "alias",
        "clone",
        "contiguous",
        "detach",
        "expand",
        "flatten",
        "flip",
        "index",
        "index_select",
        "lift_fresh_copy",
        "narrow",
        "neg",
        "permute",
        "repeat",
        "reshape",
        "roll",
        "select",
        "slice",
        "squeeze",
        "t",
        "transpose",
        "unflatten",
        "unsqueeze",
        "view",
    ]
)
"""Those that treat the two parts alike."""


def on_each_part(b: TorchBuilder, name: str, arguments: dict[str, Any]) -> Complex:
    x = arguments["input"]
    return Complex(*(call(b, ATEN[name], arguments | {"input": part})[0] for part in (x.real, x.imag)))


def _parts(b: TorchBuilder, x: Complex | Scalar | complex) -> tuple[Scalar, Scalar]:
    if not isinstance(x, Value):
        return x.real, x.imag
    if x.known_dtype.kind == "c":
        raise UnsupportedError("its operand is a complex input. Pass `torch.view_as_real` of it to the model")
    return x, full_like(b, x, 0)


def _complex(b: TorchBuilder, x: Complex | Value) -> Complex:
    return x if isinstance(x, Complex) else Complex(x, b.as_dtype_of(_parts(b, x)[1], x))


on_complex("complex")(lambda b, real, imag: Complex(*broadcast_tensors(b, [real, imag])))
on_complex("real")(lambda b, input: _complex(b, input).real)
on_complex("imag")(lambda b, input: _complex(b, input).imag)
on_complex("abs")(lambda b, input: arithmetic.hypot(b, *_pair(b, input)))
on_complex("angle")(lambda b, input: b.add(ops.Atan2(*_pair(b, input)[::-1])))
on_complex("sym_size")(lambda b, input, dim: b.size(_complex(b, input).real, dim))
on_complex("resolve_conj")(lambda b, input: input)
on_complex("cat")(lambda b, tensors, dim=0: _joined(b, cat, tensors, dim))
on_complex("stack")(lambda b, tensors, dim=0: _joined(b, stack, tensors, dim))


@on_complex()
def constant_pad_nd(b: TorchBuilder, input: Complex | Value, pad: Ints, value: complex = 0) -> Complex:
    real, imag = _pair(b, input)
    return Complex(image.pad(b, real, pad, value=value.real), image.pad(b, imag, pad, value=value.imag))


def _pair(b: TorchBuilder, x: Complex | Value) -> tuple[Value, Value]:
    z = _complex(b, x)
    return z.real, z.imag


def _joined(b: TorchBuilder, join: Lowering, tensors: Sequence[Complex | Value], dim: int) -> Complex:
    return Complex(*(join(b, parts, dim) for parts in zip(*(_pair(b, x) for x in tensors))))


@on_complex("to", "_to_copy")
def to(b: TorchBuilder, input: Complex | Value, dtype: DType | None = None) -> Complex | Value:
    real, imag = _pair(b, input)
    if dtype is not None and dtype.kind != "c":
        if dtype.kind == "b":
            raise UnsupportedError("a complex tensor cannot become boolean here")
        return b.cast(real, dtype)
    return Complex(
        *(b.tensor(part, None if dtype is None else np.finfo(dtype).dtype) for part in (real, imag))
    )


@on_complex()
def view_as_complex(b: TorchBuilder, input: Value) -> Complex:
    return Complex(b.gather(input, 0, -1), b.gather(input, 1, -1))


@on_complex()
def view_as_real(b: TorchBuilder, input: Complex | Value) -> Value:
    return b.stack(_pair(b, input), -1)


@on_complex()
def polar(b: TorchBuilder, abs: Value, angle: Value) -> Complex:
    return Complex(*(b.times(abs, ATEN[name](b, angle)) for name in ("cos", "sin")))


@on_complex("conj", "_conj", "conj_physical", "_conj_physical")
def conj(b: TorchBuilder, input: Complex | Value) -> Complex | Value:
    if isinstance(input, Value) and input.known_dtype.kind != "c":
        return input
    real, imag = _pair(b, input)
    return Complex(real, b.add(ops.Neg(imag)))


for _name in ("add", "sub"):
    on_complex(_name)(
        lambda b, input, other, alpha=1, *, real_form=ATEN[_name]: Complex(
            *(real_form(b, x, y, alpha) for x, y in zip(_parts(b, input), _parts(b, other)))
        )
    )


@on_complex()
def mul(b: TorchBuilder, input: Complex | Scalar, other: Complex | Scalar) -> Complex:
    (p, q), (r, s) = _parts(b, input), _parts(b, other)
    times = arithmetic.mul
    return Complex(b.minus(times(b, p, r), times(b, q, s)), b.plus(times(b, p, s), times(b, q, r)))


@on_complex()
def div(b: TorchBuilder, input: Complex | Scalar, other: Complex | Scalar) -> Complex:
    if isinstance(other, Complex):
        square = b.plus(b.times(other.real, other.real), b.times(other.imag, other.imag))
        return div(b, mul(b, input, conj(b, other)), square)
    if isinstance(other, complex):
        return mul(b, input, 1 / other)
    return Complex(*(arithmetic.div(b, part, other) for part in _parts(b, input)))


def _transform(
    b: TorchBuilder,
    x: Complex | Value,
    dims: Sequence[int],
    lengths: Sequence[Integer | None],
    power: float,
    inverse: bool,
    one_sided: bool,
) -> Complex | Value:
    """A transform along each of `dims`, divided by length ** power. Only the last can be one-sided."""
    is_real = isinstance(x, Value) and not inverse and x.known_dtype.kind != "c"
    signal = b.unsqueeze(b.floating(x), [-1]) if is_real and isinstance(x, Value) else view_as_real(b, x)
    steps = [
        (wrap_axis(dim, signal.rank - 1), None if n == -1 else n)
        for dim, n in zip(dims, lengths, strict=True)
    ]
    for axis, length in steps if inverse else reversed(steps):
        is_halved = one_sided and axis == steps[-1][0]
        if length is None:
            length = b.size(signal, axis)
            if is_halved and inverse:
                length = b.compute(ops.Mul, b.compute(ops.Sub, length, 1), 2)
        if is_halved and inverse:
            signal = _fitted(b, signal, axis, b.compute(ops.Add, b.compute(ops.FloorDiv, length, 2), 1))
        signal = b.add(ops.DFT(signal, b.scalar(length), axis=axis, inverse=inverse, one_sided=is_halved))
        if exponent := int(inverse) - power:  # the op's inverse divides by the length already
            signal = b.times(signal, b.binary(ops.Pow, b.as_dtype_of(length, signal), exponent))
    return b.squeeze(signal, [-1]) if inverse and one_sided else view_as_complex(b, signal)


def _fitted(b: TorchBuilder, x: Value, axis: int, length: Integer) -> Value:
    if b.as_dim(length) == x.dims[axis]:
        return x
    growth = b.compute(ops.Sub, length, b.size(x, axis))
    return b.pad(x, [0] * x.rank, [growth if each == axis else 0 for each in range(x.rank)])


def _register_fft(name: str, *, inverse: bool, one_sided: bool) -> None:
    @on_complex(f"fft_{name}n")
    def many(
        b: TorchBuilder,
        input: Complex | Value,
        s: Ints | None = None,
        dim: Ints | None = None,
        norm: str | None = None,
    ) -> Complex | Value:
        rank = (input.real if isinstance(input, Complex) else input).rank
        dims = listed(dim) or range(-(len(listed(s)) or rank), 0)
        power = 0.5 if norm == "ortho" else float(inverse != (norm == "forward"))
        return _transform(b, input, dims, listed(s) or [None] * len(dims), power, inverse, one_sided)

    on_complex(f"fft_{name}")(lambda b, input, n=None, dim=-1, norm=None: many(b, input, n, dim, norm))
    on_complex(f"fft_{name}2")(lambda b, input, s=None, dim=(-2, -1), norm=None: many(b, input, s, dim, norm))


_register_fft("fft", inverse=False, one_sided=False)
_register_fft("ifft", inverse=True, one_sided=False)
_register_fft("rfft", inverse=False, one_sided=True)
_register_fft("irfft", inverse=True, one_sided=True)


@on_complex("_fft_r2c")
def fft_r2c(b: TorchBuilder, input: Value, dim: Sequence[int], normalization: int, onesided: bool) -> Any:
    return _transform(b, input, dim, [None] * len(dim), normalization / 2, False, onesided)


@on_complex("_fft_c2c")
def fft_c2c(b: TorchBuilder, input: Complex, dim: Sequence[int], normalization: int, forward: bool) -> Any:
    return _transform(b, input, dim, [None] * len(dim), normalization / 2, not forward, False)


@on_complex("_fft_c2r")
def fft_c2r(
    b: TorchBuilder, input: Complex, dim: Sequence[int], normalization: int, last_dim_size: Integer
) -> Any:
    return _transform(b, input, dim, [*[None] * (len(dim) - 1), last_dim_size], normalization / 2, True, True)


@on_complex("stft.center")
def stft(
    b: TorchBuilder,
    input: Value,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Value | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
) -> Complex | Value:
    if isinstance(input, Complex) or isinstance(window, Complex):
        raise UnsupportedError("a complex signal or window is not supported")
    x = image.pad(b, input, [n_fft // 2] * 2, pad_mode) if center else input
    width = win_length or n_fft
    weights = full(b, [width], 1.0, x.known_dtype) if window is None else window
    weights = image.pad(b, weights, [(n_fft - width) // 2, math.ceil((n_fft - width) / 2)])
    frames = transpose(b, b.times(unfold(b, x, -1, n_fft, hop_length or n_fft // 4), weights), -2, -1)
    spectrum = _transform(b, frames, [-2], [None], 0.5 if normalized else 0, False, onesided is not False)
    return spectrum if return_complex else view_as_real(b, spectrum)


on_complex("stft.default")(functools.partial(stft, center=False))


on_complex("exp")(lambda b, input: polar(b, b.add(ops.Exp(_pair(b, input)[0])), input.imag))
