"""Reads sizes and conditions from the text that `str` gives for them."""

from __future__ import annotations

import json
import operator
import re
from collections.abc import Callable, Mapping

from mir.base.errors import MirError
from mir.base.limits import MAX_EXPRESSION_DEPTH
from mir.symbolic.condition import FALSE, TRUE, Condition, any_of, at_least, equal
from mir.symbolic.dim import Dim, Size, largest, smallest, symbol
from mir.symbolic.text import PLAIN_NAME, RESERVED_WORDS

MAX_TOKENS = 20_000
_MAX_DIGITS = 80
_MAX_NESTING = 3 * MAX_EXPRESSION_DEPTH

_TOKEN = re.compile(rf'[0-9]+|{PLAIN_NAME}|"(?:[^"\\]|\\.)*"|//|[=<>]=|\S')
_PRODUCTS = {"*": operator.mul, "//": operator.floordiv, "%": operator.mod}
_COMPARISONS: dict[str, Callable[[Size, Size], Condition]] = {
    "==": equal,
    ">=": at_least,
    "<=": lambda a, b: at_least(b, a),
    ">": lambda a, b: at_least(a, b + 1),
    "<": lambda a, b: at_least(b, a + 1),
}


def parse_size(text: str, symbols: Mapping[str, Dim] | None = None) -> Size:
    """Read a size such as `(H + 31) // 32`. A name not in `symbols` is a size of 1 or more."""
    parser = _Parser(text, symbols or {})
    size = parser.sum()
    parser.expect("")
    return size


def parse_condition(text: str, symbols: Mapping[str, Dim] | None = None) -> Condition:
    """Read a condition such as `H % 2 == 0 or H <= 3`."""
    parser = _Parser(text, symbols or {})
    options = [parser.comparison()]
    while parser.accept("or"):
        options.append(parser.comparison())
    parser.expect("")
    return any_of(*options)


class _Parser:
    def __init__(self, text: str, symbols: Mapping[str, Dim]) -> None:
        self._text = text
        self._symbols = symbols
        self._tokens: list[str] = ["", *reversed(_TOKEN.findall(text))]  # "" marks the end.
        self._nesting = 0
        if len(self._tokens) > MAX_TOKENS:
            raise self._error("it is too long")

    def _error(self, reason: str) -> MirError:
        shown = self._text if len(self._text) <= 80 else self._text[:77] + "..."
        return MirError(f"Cannot read the size expression {shown!r}: {reason}.")

    def _unexpected(self, wanted: str) -> MirError:
        found = repr(self._tokens[-1][:20]) if self._tokens[-1] else "the end"
        return self._error(f"expected {wanted}, but found {found}")

    def accept(self, *choices: str) -> str | None:
        return self._tokens.pop() if self._tokens[-1] in choices else None

    def expect(self, token: str) -> None:
        if self.accept(token) is None:
            raise self._unexpected(repr(token) if token else "an operator")

    def comparison(self) -> Condition:
        if word := self.accept("True", "False"):
            return TRUE if word == "True" else FALSE
        left = self.sum()
        if sign := self.accept(*_COMPARISONS):
            return _COMPARISONS[sign](left, self.sum())
        raise self._unexpected("a comparison")

    def sum(self) -> Size:
        self._nesting += 1
        if self._nesting > _MAX_NESTING:
            raise self._error("it is nested too deeply")
        total = self._product()
        while sign := self.accept("+", "-"):
            total = total + self._product() if sign == "+" else total - self._product()
        self._nesting -= 1
        return total

    def _product(self) -> Size:
        result = self._signed()
        while sign := self.accept(*_PRODUCTS):
            operand = self._signed()
            if sign != "*" and operand == 0:
                raise self._error("it divides by zero")
            result = _PRODUCTS[sign](result, operand)
            if isinstance(result, int) and abs(result) >= 10**_MAX_DIGITS:
                raise self._error("a number is too large")
        return result

    def _signed(self) -> Size:
        sign = 1
        while self.accept("-"):
            sign = -sign
        return sign * self._primary()

    def _primary(self) -> Size:
        if self.accept("("):
            inner = self.sum()
            self.expect(")")
            return inner
        if function := self.accept("min", "max"):
            self.expect("(")
            operands = [self.sum()]
            while self.accept(","):
                operands.append(self.sum())
            self.expect(")")
            return smallest(operands) if function == "min" else largest(operands)
        if re.fullmatch("[0-9]+", self._tokens[-1]):
            if len(self._tokens[-1]) > _MAX_DIGITS:
                raise self._error("a number is too large")
            return int(self._tokens.pop())
        name = self._name()
        return self._symbols[name] if name in self._symbols else symbol(name)

    def _name(self) -> str:
        token = self._tokens[-1]
        if token.startswith('"'):
            try:
                return str(json.loads(self._tokens.pop()))
            except ValueError:
                raise self._error("a quoted name is malformed") from None
        if token in RESERVED_WORDS or not re.fullmatch(PLAIN_NAME, token):
            raise self._unexpected("a number or a name")
        return self._tokens.pop()
