"""`pnnx.Expression`: nested calls such as `add(mul(@0,@1),2)`, on tensors, sizes and lists."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from mir.base.errors import MirError
from mir.core.value import Value
from mir.importing.attributes import UnsupportedError

from ...pytorch import ops as functions
from ...pytorch.ops import TorchBuilder
from ...pytorch.ops.numbers import PYTHON
from ...pytorch.ops.table import words
from ..file import literal

_TOKEN = re.compile(r"[^()\[\],]+\(?|[()\[\]]")
_CLOSERS = {"(": ")", "[": "]"}
_UNBRACKETED = ("expm1", "log1p")  # pnnx writes these as `expm1,@0`

_UNARY = words(
    """abs acos acosh asin asinh atan atanh ceil cos cosh erf exp expm1 floor log log10 log1p neg reciprocal
    round rsqrt sign sin sinh sqrt square tan tanh trunc"""
)
# pnnx's name, and that of the function on tensors or on numbers.
_BINARY = {
    **{name: name for name in words("add sub mul div floor_divide fmod remainder pow atan2 logaddexp")},
    **{name: f"__{name}__" for name in words("and or xor lshift rshift")},
    **{name: f"{name[:3]}imum" for name in words("max maximum min minimum")},
}
_ON_NUMBERS = {name: name for name in words("add sub mul neg abs pow floor ceil round trunc")}
_ON_NUMBERS |= {"int": "trunc", "div": "truediv", "floor_divide": "floordiv", "remainder": "mod"}
_ON_NUMBERS |= {"max": "sym_max", "min": "sym_min"}


def evaluate(b: TorchBuilder, text: str, inputs: Sequence[Any]) -> Any:
    """Read from the right, so that a call finds its arguments on the stack however deep they nest."""
    stack: list[Any] = []
    brackets: list[tuple[str, int]] = []
    malformed = MirError(f"the expression {text[:80]!r} is malformed. Convert the model again.")
    for token in reversed(_TOKEN.findall(text)):
        if token in ")]":
            brackets.append((token, len(stack)))
        elif token[-1] in _CLOSERS:
            if not brackets or brackets[-1][0] != _CLOSERS[token[-1]]:
                raise malformed
            _, start = brackets.pop()
            items, stack[start:] = stack[start:][::-1], []
            stack.append(_call(b, token[:-1], items) if token[:-1] else items)
        elif token in _UNBRACKETED and stack:
            stack.append(_call(b, token, [stack.pop()]))
        elif token[0] == "@":
            if not isinstance(slot := literal(token[1:]), int) or not 0 <= slot < len(inputs):
                raise malformed
            stack.append(inputs[slot])
        else:
            stack.append(literal(token))
    if brackets:
        raise malformed
    if len(stack) != 1:
        raise UnsupportedError(f"the expression {text[:80]!r} is not understood")
    return stack[0]


def _is_number(b: TorchBuilder, x: object) -> bool:
    return isinstance(x, int | float) or (isinstance(x, Value) and x in b.numbers)


def as_number(b: TorchBuilder, x: Any) -> Any:
    if isinstance(x, Value):
        b.numbers.add(x)
    return x


def _call(b: TorchBuilder, name: str, arguments: list[Any]) -> Any:
    if name == "size" and isinstance(arguments[0], Value):
        sizes = [b.size(arguments[0], axis) for axis in arguments[1:] or range(arguments[0].rank)]
        sizes = [as_number(b, size) for size in sizes]
        return sizes[0] if arguments[1:] else sizes
    if any(isinstance(argument, str | list | None) for argument in arguments):
        raise UnsupportedError(f"{name} is given something that is no tensor or number")
    if name in _ON_NUMBERS and all(_is_number(b, argument) for argument in arguments):
        return as_number(b, PYTHON[_ON_NUMBERS[name]](b, *arguments))
    if len(arguments) == 2 and name in _BINARY:
        keys = ("input", "exponent" if name == "pow" else "other")
        return functions.apply(b, _BINARY[name], "default", dict(zip(keys, arguments)))[0]
    if len(arguments) == 1:
        x = b.tensor(arguments[0], None) if _is_number(b, arguments[0]) else arguments[0]
        if name in _UNARY:
            return functions.apply(b, name, "default", {"input": x})[0]
        if name == "int":
            return b.cast(functions.apply(b, "item", "default", {"input": x})[0], np.int64)
        if isinstance(dtype := literal(name), np.dtype):
            return functions.apply(b, "to", "default", {"input": x, "dtype": dtype})[0]
    raise UnsupportedError(f"the function '{name[:40]}' of {len(arguments)} arguments is not supported")
