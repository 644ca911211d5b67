"""PyTorch's symbolic sizes, ranges and guards as ours. Their text is parsed, never evaluated."""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mir.core import dim
from mir.core.condition import FALSE, TRUE, Condition, any_of, at_least, divisible, equal
from mir.core.dim import Dim, Size
from mir.core.errors import MirError
from mir.core.graph import Graph
from mir.core.types import MAX_DIM, Shape

from .program import Json

_LONGEST_TEXT = 4000


class _UnreadableError(Exception):
    """The expression has floats in it, or a size that nothing has given yet."""


def _power(base: Size, exponent: Size) -> Size:
    if not isinstance(exponent, int) or not 0 <= exponent <= 8:
        raise _UnreadableError
    return dim.product([base] * exponent)


def _folded(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *operands: functools.reduce(function, operands)


def _unequal(a: Size, b: Size) -> Condition:
    # Tracing takes every size to be neither 0 nor 1, though the program is right for those too.
    return TRUE if {a, b} & {0, 1} else any_of(at_least(a, b + 1), at_least(b, a + 1))


_SPELLINGS: dict[str, Callable[..., Any]] = {  # sympy's names, and those of Python's syntax tree
    "Integer": operator.index,
    "USub": operator.neg,
    "Sub": operator.sub,
    "Add": _folded(operator.add),
    "Mul Mult": _folded(operator.mul),
    "FloorDiv CleanDiv": operator.floordiv,
    "CeilDiv": dim.ceil_div,
    "Mod PythonMod": operator.mod,
    "Pow PowByNatural": _power,
    "Max max": _folded(dim.maximum),
    "Min min": _folded(dim.minimum),
    "Equality Eq": equal,
    "Unequality NotEq": _unequal,
    "GreaterThan GtE": at_least,
    "LessThan LtE": lambda a, b: at_least(b, a),
    "StrictGreaterThan Gt": lambda a, b: at_least(a, b + 1),
    "StrictLessThan Lt": lambda a, b: at_least(b, a + 1),
    "Or": any_of,
}
_FUNCTIONS = {name: function for names, function in _SPELLINGS.items() for name in names.split()}


class Symbols:
    """What each of PyTorch's symbols is in the graph, which may have been given other input shapes."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._sizes: dict[str, Size] = {}
        self._input_shapes: dict[str, Shape] = {}
        self.is_resized = False  # whether a dim that was exported as fixed has been given another size

    def declared_shape(self, name: str, sizes: list[Json]) -> Shape:
        """An input's dims. A derived one, such as `2 * s0`, gets a symbol of its own."""
        return tuple(
            size["as_int"] if "as_int" in size else dim.symbol(_lone_symbol(size) or f"{name}_{axis}")
            for axis, size in enumerate(sizes)
        )

    def bind_inputs(self, inputs: Mapping[str, tuple[list[Json], Shape]]) -> None:
        """Take each input's stored sizes and its dims here, and require that they agree."""
        dims = [
            (f"input '{name}'", size, actual)
            for name, (sizes, shape) in inputs.items()
            for size, actual in zip(sizes, shape)
            if "as_expr" in size
        ]
        self._input_shapes = {name: shape for name, (_, shape) in inputs.items()}
        self.is_resized = any(
            size.get("as_int", actual) != actual for pair in inputs.values() for size, actual in zip(*pair)
        )
        for label, size, actual in sorted(dims, key=lambda each: _lone_symbol(each[1]) is None):
            if (expected := self.size(size)) is not None:
                self._graph.constraint_set.add(equal(actual, expected), label)
            elif (name := _lone_symbol(size)) is not None:
                self._sizes[name] = actual
            else:
                self._solve(size["as_expr"]["expr_str"], actual, label)

    def _solve(self, text: str, actual: Size, label: str) -> None:
        """Bind the one new symbol in `factor * symbol + offset`."""
        unknown = dim.symbol("?", minimum=None)
        new: list[str] = []

        def leaf(name: str) -> Size:
            new.append(name)
            return unknown

        expression = self._read(text, leaf)
        if not isinstance(expression, Dim) or len(set(new)) != 1:
            return
        offset = expression.substitute({"?": 0})
        factor = dim.exact_div(expression - offset, unknown)
        if isinstance(factor, int) and factor > 0:
            self._graph.constraint_set.add(divisible(actual - offset, factor), label)
            self._sizes[new[0]] = (actual - offset) // factor

    def require_ranges(self, ranges: Mapping[str, Json]) -> None:
        for text, bounds in ranges.items():
            size = self._read(text)
            if not isinstance(size, Size):
                continue
            # A lower bound of 2 only records that tracing leaves out 0 and 1; PyTorch does not check it.
            # That of a derived size follows from its symbol's.
            least, most = bounds.get("min_val"), bounds.get("max_val")
            if least is not None and least > 2 and text.isidentifier():
                self._require(at_least(size, least), "The exported range", f"{text} >= {least}")
            if most is not None and most < MAX_DIM:
                self._require(at_least(most, size), "The exported range", f"{text} <= {most}")

    def require_guards(self, guards: Sequence[str]) -> None:
        for text in guards:
            self._require(self.condition(text), "A guard of the export", text)

    def _require(self, condition: Condition, label: str, text: str) -> None:
        if condition == FALSE:
            raise MirError(f"{label} needs {text}, which the given shapes break. Export it for those sizes.")
        self._graph.constraint_set.add(condition, label)

    def condition(self, text: str) -> Condition:
        """A guard or an assertion, or TRUE where it is not about the inputs' sizes."""
        condition = self._read(text)
        return condition if isinstance(condition, Condition) else TRUE

    def size(self, stored: Json) -> Size | None:
        size = stored["as_int"] if "as_int" in stored else self._read(stored["as_expr"]["expr_str"])
        return size if isinstance(size, Size) else None

    def shape(self, sizes: list[Json]) -> Shape | None:
        """A stored shape, where it still holds and is made of the inputs' sizes."""
        dims = [each for each in map(self.size, sizes) if each is not None]
        return tuple(dims) if len(dims) == len(sizes) and not self.is_resized else None

    def _read(self, text: str, unbound: Callable[[str], Size] | None = None) -> Size | Condition | None:
        try:
            if len(text) > _LONGEST_TEXT:
                return None
            result: Size | Condition = self._visit(ast.parse(text, mode="eval").body, unbound)
        except (_UnreadableError, SyntaxError, RecursionError, ZeroDivisionError):
            return None
        return result

    def _visit(self, node: ast.expr, unbound: Callable[[str], Size] | None) -> Any:
        match node:
            case ast.Constant(value=int(number)):
                return number
            case (
                ast.Name(id=name) | ast.Call(func=ast.Name(id="Symbol"), args=[ast.Constant(value=str(name))])
            ):
                if name in self._sizes:
                    return self._sizes[name]
                if unbound is not None:
                    return unbound(name)
                raise _UnreadableError
            case ast.Subscript(
                value=ast.Call(func=ast.Attribute(value=source, attr="size")),
                slice=ast.Constant(value=int(axis)),
            ) if (tensor := _input_name(source)) in self._input_shapes:
                return self._input_shapes[tensor][axis]
            case ast.Call(func=ast.Name(id=function), args=operands):
                pass
            case (
                ast.BinOp(left=left, op=sign, right=right)
                | ast.Compare(left=left, ops=[sign], comparators=[right])
            ):
                function, operands = type(sign).__name__, [left, right]
            case ast.UnaryOp(op=unary, operand=operand):
                function, operands = type(unary).__name__, [operand]
            case ast.BoolOp(op=ast.Or(), values=operands):
                function = "Or"
            case _:
                raise _UnreadableError
        if function not in _FUNCTIONS:
            raise _UnreadableError
        result = _FUNCTIONS[function](*(self._visit(each, unbound) for each in operands))
        if isinstance(result, int) and abs(result) > 2**128:
            raise _UnreadableError
        return result


def _lone_symbol(size: Json) -> str | None:
    text: str = size["as_expr"]["expr_str"]
    return text.split("'")[1] if text.startswith("Symbol('") else None


def _input_name(source: ast.expr) -> str:
    """A guard's `L['past'][0]` is the input `past_0`."""
    match source:
        case ast.Subscript(value=ast.Name(id="L"), slice=ast.Constant(value=key)):
            return str(key).lower()
        case (
            ast.Subscript(value=holder, slice=ast.Constant(value=key)) | ast.Attribute(value=holder, attr=key)
        ):
            return f"{_input_name(holder)}_{key!s}".lower()
    return ""
