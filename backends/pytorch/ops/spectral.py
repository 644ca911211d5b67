"""Fourier transforms."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from mir import ops
from mir.core.types import DType
from mir.core.value import Value
from mir.graph.builder import END, Integer
from mir.importing.attributes import UnsupportedError

from . import image
from .arithmetic import mul
from .builder import Ints, TorchBuilder, listed, wrap_axis
from .complexes import COMPLEX, Complex, on_complex, view_as_complex, view_as_real
from .creation import full
from .indexing import index_add
from .layout import roll, transpose, unfold, window_indices
from .promotion import FLOAT32, FLOAT64
from .table import aten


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
    signal = (
        b.unsqueeze(b.floating(x), [-1])
        if is_real and isinstance(x, Value)
        else b.floating(view_as_real(b, x))
    )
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


def _shift(b: TorchBuilder, input: Value, dim: Ints | None = None, *, extra: int) -> Value:
    dims = listed(dim) or range(input.rank)
    halves = [b.compute(ops.FloorDiv, b.compute(ops.Add, b.size(input, each), extra), 2) for each in dims]
    return roll(b, input, halves, dims) if dims else input


aten("fft_fftshift")(functools.partial(_shift, extra=0))
aten("fft_ifftshift")(functools.partial(_shift, extra=1))


def _frequencies(
    b: TorchBuilder, n: Integer, d: float = 1.0, dtype: DType | None = None, *, one_sided: bool
) -> Value:
    half = b.compute(ops.FloorDiv, n, 2)
    if one_sided:
        bins = b.arange(0, b.compute(ops.Add, half, 1))
    else:
        bins = b.minus(b.binary(ops.Mod, b.plus(b.arange(0, n), half), n), half)
    spacing = b.divide(1, b.times(b.tensor(n, FLOAT64), b.tensor(d, FLOAT64)))
    return mul(b, b.cast(bins, FLOAT32 if dtype is None else dtype), spacing)


aten("fft_fftfreq")(functools.partial(_frequencies, one_sided=False))
aten("fft_rfftfreq")(functools.partial(_frequencies, one_sided=True))


def _frame_weights(b: TorchBuilder, x: Value, n_fft: int, width: int | None, window: Value | None) -> Value:
    width = width or n_fft
    weights = full(b, [width], 1.0, x.known_dtype) if window is None else window
    return image.pad(b, weights, [(n_fft - width) // 2, math.ceil((n_fft - width) / 2)])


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
    weights = _frame_weights(b, x, n_fft, win_length, window)
    frames = transpose(b, b.times(unfold(b, x, -1, n_fft, hop_length or n_fft // 4), weights), -2, -1)
    spectrum = _transform(b, frames, [-2], [None], 0.5 if normalized else 0, False, onesided is not False)
    return spectrum if return_complex else view_as_real(b, spectrum)


on_complex("stft.default")(functools.partial(stft, center=False))


@on_complex()
def istft(
    b: TorchBuilder,
    input: Complex,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Value | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: Integer | None = None,
    return_complex: bool = False,
) -> Value:
    if return_complex or isinstance(window, Complex):
        raise UnsupportedError("a complex signal or window is not supported")
    frames = COMPLEX["fft_irfft"](b, input, n_fft, -2, "ortho" if normalized else None)
    weights, hop = _frame_weights(b, frames, n_fft, win_length, window), hop_length or n_fft // 4
    total = b.compute(ops.Add, b.compute(ops.Mul, b.size(frames, -1), hop), n_fft - hop)
    places = window_indices(b, total, n_fft, hop)

    def overlapped(x: Value) -> Value:
        blank = full(b, [*b.sizes(x)[:-2], total], 0, x.known_dtype)
        return index_add(b, blank, -1, places, b.flatten(x, -2))

    envelope = overlapped(b.expand_like(b.times(weights, weights), places))
    signal = b.divide(overlapped(b.times(transpose(b, frames, -2, -1), weights)), envelope)
    start = n_fft // 2 if center else 0
    if length is None:
        return b.slice(signal, -1, start, -start or END)
    return _fitted(b, b.slice(signal, -1, start), signal.rank - 1, length)
