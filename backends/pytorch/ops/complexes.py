"""Complex tensors, held as their two real parts."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mir import ops
from mir.core.types import DType
from mir.core.value import Value
from mir.importing.attributes import UnsupportedError

from . import arithmetic, linear, special
from .builder import Scalar, TorchBuilder
from .creation import full, full_like
from .layout import broadcast_tensors
from .table import ATEN, Lowering, call, registrar, words


@dataclass(frozen=True)
class Complex:
    real: Value
    imag: Value


COMPLEX: dict[str, Lowering] = {}
"""The functions that take or give complex tensors."""
on_complex = registrar(COMPLEX)

LINEAR = words(
    """_unsafe_view alias broadcast_to cat chunk clone concat concatenate constant_pad_nd contiguous copy
    cumsum detach diagonal empty empty_like expand expand_as fft_fftshift fft_ifftshift fill flatten flip full
    full_like gather index index_add index_copy index_put index_select lift_fresh_copy masked_fill mean mT
    moveaxis movedim narrow neg new_empty new_full new_zeros pad permute repeat reshape reshape_as roll
    scalar_tensor select select_scatter slice slice_scatter split split_with_sizes squeeze stack sum swapaxes
    t tile transpose tril triu unbind unflatten unfold unsqueeze view view_as where zero zeros zeros_like"""
)
"""Those that treat the two parts alike."""
_DATA = words("fill_value input other s source src tensors value values")
"""The arguments of those that hold elements, not positions."""


def on_each_part(b: TorchBuilder, lowering: Lowering, arguments: dict[str, Any]) -> list[Complex]:
    dtype = arguments.get("dtype")
    if dtype is not None and dtype.kind != "c":
        raise UnsupportedError("it converts a complex tensor to a real one")
    if dtype is None and isinstance(arguments.get("input"), Value) and "condition" not in arguments:
        _parts(b, arguments["input"])
        raise UnsupportedError("it writes complex numbers to a real tensor")
    real, imag = dict(arguments), dict(arguments)
    for key, x in arguments.items():
        if key == "tensors":
            real[key], imag[key] = map(list, zip(*(_pair(b, each) for each in x)))
        elif key in _DATA and x is not None:
            real[key], imag[key] = _parts(b, x)
        elif key == "dtype" and x is not None:
            real[key] = imag[key] = np.finfo(x).dtype
    return [Complex(*parts) for parts in zip(call(b, lowering, real), call(b, lowering, imag))]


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
on_complex("abs")(lambda b, input: special.hypot(b, *_pair(b, input)))
on_complex("sym_size")(lambda b, input, dim: b.size(_complex(b, input).real, dim))
on_complex("resolve_conj", "resolve_neg")(lambda b, input: input)


@on_complex()
def angle(b: TorchBuilder, input: Complex | Value) -> Value:
    real, imag = _pair(b, input)
    if isinstance(input, Value):  # a real -0.0 has no angle
        real = b.select(b.binary(ops.Equal, real, 0), 0, real)
    return b.add(ops.Atan2(*b.promote(imag, real, floating=True)))


def _pair(b: TorchBuilder, x: Complex | Value) -> tuple[Value, Value]:
    z = _complex(b, x)
    return z.real, z.imag


@on_complex("to", "_to_copy")
def to(
    b: TorchBuilder, input: Complex | Value, dtype: DType | None = None, copy: bool = False
) -> Complex | Value:
    real, imag = _pair(b, input)
    if dtype is not None and dtype.kind != "c":
        if dtype.kind == "b":
            raise UnsupportedError("a complex tensor cannot become boolean here")
        return b.cast(real, dtype)
    return Complex(
        *(b.tensor(part, None if dtype is None else np.finfo(dtype).dtype) for part in (real, imag))
    )


on_complex("ones")(lambda b, size, dtype=None: to(b, full(b, size, 1.0), dtype))
on_complex("ones_like")(
    lambda b, input, dtype=None: to(b, _complex(b, full_like(b, _pair(b, input)[0], 1)), dtype)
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


on_complex("exp")(lambda b, input: polar(b, b.add(ops.Exp(_pair(b, input)[0])), input.imag))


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
        size = special.hypot(b, other.real, other.imag)  # its square could overflow
        return div(b, mul(b, input, conj(b, div(b, other, size))), size)
    if isinstance(other, complex):
        return mul(b, input, 1 / other)
    return Complex(*(arithmetic.div(b, part, other) for part in _parts(b, input)))


_MOST_COMPLEX_FACTORS = 4  # each doubles the number of real products


def _product(b: TorchBuilder, real_form: Callable[..., Value], factors: Sequence[Complex | Value]) -> Complex:
    """A function that is linear in each factor, as a sum over every choice of their parts."""
    choices = [[x.real, x.imag] if isinstance(x, Complex) else _parts(b, x)[:1] for x in factors]
    if sum(len(parts) == 2 for parts in choices) > _MOST_COMPLEX_FACTORS:
        raise UnsupportedError(f"it has more than {_MOST_COMPLEX_FACTORS} complex operands")
    totals: dict[int, Value] = {}
    for chosen in itertools.product(*map(enumerate, choices)):
        power = sum(index for index, _ in chosen)  # of the imaginary unit
        term = real_form(*(part for _, part in chosen))
        combine = b.plus if power % 4 < 2 else b.minus
        totals[power % 2] = combine(totals[power % 2], term) if power % 2 in totals else term
    return Complex(totals[0], totals[1])


@on_complex()
def einsum(
    b: TorchBuilder, equation: str, tensors: Sequence[Complex | Value], path: object = None
) -> Complex:
    return _product(b, lambda *parts: linear.einsum(b, equation, parts), tensors)


@on_complex()
def matmul(b: TorchBuilder, input: Complex | Value, other: Complex | Value) -> Complex:
    return _product(b, lambda x, y: linear.matmul(b, x, y), [input, other])


on_complex("mm", "bmm")(lambda b, input, mat2: matmul(b, input, mat2))
