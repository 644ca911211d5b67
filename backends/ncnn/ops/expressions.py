"""Sizes that a layer computes from those of its bottoms, written as in `+(0w,1),*(1h,2),-1`."""

from __future__ import annotations

import re
from collections.abc import Callable

import numpy as np

from mir import MirError, Value, ops
from mir.graph.builder import Builder, Integer
from mir.importing.attributes import UnsupportedError

from ..file.codes import AXIS_LETTERS
from .node import NcnnNode

Term = int | float | Value
"""A Value is an int64 or a float32 scalar."""

_ARITHMETIC: dict[str, type[ops.Binary]] = {
    "+": ops.Add,
    "-": ops.Sub,
    "*": ops.Mul,
    "max": ops.Max,
    "min": ops.Min,
}
_ON_FLOATS: dict[str, type[ops.Binary]] = {"/": ops.Div, "pow": ops.Pow}
_KEEPING_TYPE: dict[str, type[ops.Unary]] = {"abs": ops.Abs, "neg": ops.Neg, "sign": ops.Sign}
_FUNCTIONS: dict[str, type[ops.Unary]] = {"sqrt": ops.Sqrt, "rsqrt": ops.Rsqrt, "reciprocal": ops.Reciprocal}
_ROUNDINGS: dict[str, Callable[[Builder, Value], Value]] = {
    "trunc": lambda b, x: x,
    "ceil": lambda b, x: b.add(ops.Ceil(x)),
    "floor": lambda b, x: b.add(ops.Floor(x)),
    "round": lambda b, x: b.add(ops.Floor(b.plus(x, 0.5))),
}


def blob_size(b: Builder, x: Value, letter: str) -> Integer:
    """An axis that a blob lacks has the size 1."""
    letters = "n" + AXIS_LETTERS[x.rank - 1]
    return b.size(x, letters.index(letter)) if letter in letters else 1


def evaluate(b: Builder, node: NcnnNode, text: str) -> list[Integer]:
    """Prefix notation, in which the brackets and commas only separate the words."""
    stack: list[Term] = []
    try:
        for word in reversed(re.findall("[^(),]+", text)):
            stack.append(_apply(b, node, word, stack.pop))
    except IndexError:
        raise MirError(f"its expression {text!r} lacks an operand.") from None
    node.ignore_inputs(*range(len(node.inputs)))
    return [_whole(b, term) for term in reversed(stack)]


def _apply(b: Builder, node: NcnnNode, word: str, pop: Callable[[], Term]) -> Term:
    if re.fullmatch("[0-9][whdcn]", word):
        return blob_size(b, node[int(word[0])], word[1])
    if re.fullmatch("-?[0-9]{1,10}", word):
        return int(word)
    if re.fullmatch(r"-?[0-9]+(\.[0-9]*)?(e[-+]?[0-9]+)?", word):
        return int(float(word)) if float(word).is_integer() and "e" not in word else float(word)
    if word in _ROUNDINGS:
        term = pop()
        return _whole(b, _ROUNDINGS[word](b, _real(b, term)) if _is_real(term) else term)
    if word in _KEEPING_TYPE:
        term = pop()
        return b.add(_KEEPING_TYPE[word](_real(b, term) if _is_real(term) else b.scalar(_whole(b, term))))
    if word in _FUNCTIONS:
        return b.add(_FUNCTIONS[word](_real(b, pop())))
    if word not in (*_ARITHMETIC, *_ON_FLOATS, "//", "square"):
        raise UnsupportedError(f"'{word[:20]}' in an expression is not supported")
    left = pop()
    right, word = (left, "*") if word == "square" else (pop(), word)
    if word in _ON_FLOATS or _is_real(left) or _is_real(right):
        result = b.binary((_ARITHMETIC | _ON_FLOATS).get(word, ops.Div), _real(b, left), _real(b, right))
        return b.add(ops.Floor(result)) if word == "//" else result
    if word == "//":  # as in C, toward zero
        return b.divide(b.scalar(_whole(b, left)), _whole(b, right))
    return b.calculate(_ARITHMETIC[word], _whole(b, left), _whole(b, right))


def _is_real(term: Term) -> bool:
    return term.dtype == np.float32 if isinstance(term, Value) else isinstance(term, float)


def _real(b: Builder, term: Term) -> Value:
    return b.cast(term, np.float32) if isinstance(term, Value) else b.constant(term, np.float32)


def _whole(b: Builder, term: Term) -> Integer:
    if not isinstance(term, Value):
        return int(term)
    known = b.known_ints(whole := b.cast(term, np.int64))
    return whole if known is None else known[0]
