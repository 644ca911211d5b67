"""Complex tensors, held as their two real parts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mir import ops
from mir.core.types import DType
from mir.core.value import Value
from mir.importing.attributes import UnsupportedError

from . import arithmetic, image
from .builder import Ints, Scalar, TorchBuilder
from .creation import full_like
from .layout import broadcast_tensors, cat, stack
from .table import ATEN, Lowering, call, registrar, words


@dataclass(frozen=True)
class Complex:
    real: Value
    imag: Value


COMPLEX: dict[str, Lowering] = {}
"""The functions that take or give complex tensors."""
on_complex = registrar(COMPLEX)

LINEAR = words(
    """_unsafe_view alias clone contiguous detach expand flatten flip index index_select lift_fresh_copy
    narrow neg permute repeat reshape roll select slice squeeze t transpose unflatten unsqueeze view"""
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
on_complex("angle")(lambda b, input: ATEN["atan2"](b, *_pair(b, input)[::-1]))
on_complex("sym_size")(lambda b, input, dim: b.size(_complex(b, input).real, dim))
on_complex("resolve_conj", "resolve_neg")(lambda b, input: input)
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
        square = b.plus(b.times(other.real, other.real), b.times(other.imag, other.imag))
        return div(b, mul(b, input, conj(b, other)), square)
    if isinstance(other, complex):
        return mul(b, input, 1 / other)
    return Complex(*(arithmetic.div(b, part, other) for part in _parts(b, input)))
