"""Settles the #if lines whose outcome is known when the file is written, and drops the dead branches."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

_DIRECTIVE = re.compile(r"\s*#\s*(\w+)\s*(.*)", re.DOTALL)
_COMPARISONS: dict[type[ast.cmpop], Callable[[Any, Any], bool]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_FROM_OUTSIDE = ("_", "FLT_", "MIR_PORTABLE")
"""How the macros begin that a compiler, the C library or the user may define."""


@dataclass
class _Conditional:
    is_live: bool
    """Whether the current branch may be compiled."""
    is_settled: bool
    """Whether this branch or an earlier one is sure to be taken, or the whole lies in a dead one."""
    is_written: bool = False
    """Whether its #if is left for the compiler."""


class Preprocessor:
    """`known` says which of the outside macros are defined. Those of the text itself are followed."""

    def __init__(self, known: Mapping[str, bool]) -> None:
        self._defined: dict[str, bool | None] = dict(known)
        self._values: dict[str, int] = {}

    def lines(self, text: str) -> Iterator[str]:
        """The lines that are left. One that continues after a backslash counts as one."""
        stack: list[_Conditional] = []
        for line in re.findall(r"(?:.*\\\n)*.*\n", text):
            match = _DIRECTIVE.match(line)
            name, rest = match.groups() if match else ("", "")
            is_live = not stack or stack[-1].is_live
            if name in ("if", "ifdef", "ifndef"):
                stack.append(_Conditional(is_live=False, is_settled=not is_live))
            if name in ("if", "ifdef", "ifndef", "elif", "else"):
                yield from self._branch(stack[-1], name, rest, line)
            elif name == "endif":
                yield from [line] * stack.pop().is_written
            elif is_live:
                if name == "define":
                    self._define(rest, is_sure=not any(each.is_written for each in stack))
                yield line

    def _branch(self, conditional: _Conditional, name: str, rest: str, line: str) -> Iterator[str]:
        rest = re.sub(r"/\*.*?\*/|\\\n", " ", rest).strip()
        test = {"ifdef": f"defined({rest})", "ifndef": f"!defined({rest})", "else": "1"}.get(name, rest)
        outcome = 0 if conditional.is_settled else self._evaluate(test)
        conditional.is_live = outcome != 0
        if outcome is None:
            line = re.sub(r"(?<=if )(1 && )+", "", line)
            yield line if conditional.is_written else line.replace("elif", "if", 1)
            conditional.is_written = True
        elif outcome:
            yield from ["#else\n"] * conditional.is_written
            conditional.is_settled = True

    def _define(self, rest: str, is_sure: bool) -> None:
        name, value = re.split(r"(?<=\w)\b", rest, maxsplit=1)
        self._defined[name] = True if is_sure else None
        if is_sure and value.strip().isdigit():
            self._values[name] = int(value)

    def _evaluate(self, test: str) -> int | None:
        """None if only the compiler can tell."""
        python = re.sub(r"!(?!=)", " not ", test).replace("&&", " and ").replace("||", " or ")
        try:
            return self._value(ast.parse(python.strip(), mode="eval").body)
        except SyntaxError:
            return None

    def _is_defined(self, name: str) -> bool | None:
        return self._defined.get(name, None if name.startswith(_FROM_OUTSIDE) else False)

    def _value(self, node: ast.expr) -> int | None:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.Name(name):
                return 0 if self._is_defined(name) is False else self._values.get(name)
            case ast.Call(ast.Name("defined"), [ast.Name(name)]):
                return self._is_defined(name)
            case ast.UnaryOp(ast.Not(), operand):
                return None if (value := self._value(operand)) is None else not value
            case ast.Compare(left, [comparison], [right]):
                a, b = self._value(left), self._value(right)
                return None if a is None or b is None else _COMPARISONS[type(comparison)](a, b)
            case ast.BoolOp(kind, operands):
                values = [None if (value := self._value(each)) is None else bool(value) for each in operands]
                decisive = isinstance(kind, ast.Or)
                return decisive if decisive in values else None if None in values else not decisive
        return None
