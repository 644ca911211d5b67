"""Guards on numbers among the inputs. Constraints know only sizes, so the graph itself checks these."""

from __future__ import annotations

import ast
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from mir import ops
from mir.core.operation import Origin
from mir.core.value import Value
from mir.importing.attributes import UnsupportedError

from . import formulas
from .ops import TorchBuilder
from .ops.numbers import PYTHON
from .ops.promotion import BOOL, INT64
from .symbols import input_path

_OPERATORS = {"Mult": "mul", "Div": "truediv", "USub": "neg", "Not": "sym_not", "And": "and_", "Or": "or_"}
_OPERATORS |= {"NotEq": "ne", "LtE": "le", "GtE": "ge", "max": "sym_max", "min": "sym_min"}


class NumberGuards:
    def __init__(self, b: TorchBuilder, guards: Sequence[str], inputs: Mapping[str, Value]) -> None:
        """`inputs` has each of them under every name that a guard may use."""
        self._b, self._inputs = b, inputs
        self._broken: dict[str, Value] = {}
        for text in guards if any(value in b.numbers for value in inputs.values()) else ():
            formula = formulas.parse(text)
            if formula and any(self._input(node) in b.numbers for node in ast.walk(formula)):
                self._add(text, formula)

    def checked(self, result: Value) -> Value:
        """The same tensor, picked from a list of one at an index that is 1 where a guard is broken."""
        b, outer = self._b, self._b.origin
        for text, is_broken in self._broken.items():
            b.origin = Origin("guard", f"the export's guard {text}")
            result = b.gather(b.unsqueeze(result, [0]), is_broken, 0)
        b.origin = outer
        return result

    def _add(self, text: str, formula: ast.expr) -> None:
        b = self._b
        match formula:  # these only say that tracing leaves out 0 and 1
            case (
                ast.Compare(left=ast.Subscript(), ops=[ast.GtE()], comparators=[ast.Constant(value=2)])
                | ast.Compare(left=ast.Subscript(), ops=[ast.NotEq()], comparators=[ast.Constant(value=1)])
            ):
                return
        try:
            with b.attempt():
                self._broken[text] = b.cast(b.add(ops.Not(b.tensor(self._build(formula), BOOL))), INT64)
        except (UnsupportedError, ArithmeticError, LookupError, RecursionError, TypeError):
            reason = f"mir cannot check the guard {text[:200]}. Export that number as a fixed one"
            self._broken[text] = b.add(
                ops.Foreign(op_type="guard", result_types=(b.scalar(0).type,), reason=reason)
            )

    def _input(self, node: ast.AST) -> Value | None:
        path = input_path(node)  # a keyword argument is named without its dict
        return self._inputs.get("_".join(path)) or self._inputs.get("_".join(path[1:]))

    def _build(self, node: ast.expr) -> Any:
        if (value := self._input(node)) is not None:
            return value
        match node:
            case ast.Constant(value=int(number) | float(number)):
                return number
            case ast.Subscript(
                value=ast.Call(func=ast.Attribute(value=source, attr="size")),
                slice=ast.Constant(value=int(axis)),
            ) if (tensor := self._input(source)) is not None:
                return self._b.size(tensor, axis)
            case (
                ast.BinOp(left=left, op=sign, right=right)
                | ast.Compare(left=left, ops=[sign], comparators=[right])
            ):
                return self._apply(type(sign).__name__, self._build(left), self._build(right))
            case ast.UnaryOp(op=unary, operand=operand):
                return self._apply(type(unary).__name__, self._build(operand))
            case ast.BoolOp(op=connective, values=operands):
                join = functools.partial(self._apply, type(connective).__name__)
                return functools.reduce(join, map(self._build, operands))
            case ast.Call(func=ast.Name(id=function) | ast.Attribute(attr=function), args=operands):
                return self._apply(function, *map(self._build, operands))
        raise UnsupportedError("it is no formula of numbers")

    def _apply(self, name: str, *numbers: Any) -> Any:
        return PYTHON[_OPERATORS.get(name, name.lower())](self._b, *numbers)
