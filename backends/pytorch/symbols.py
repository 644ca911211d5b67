"""PyTorch's symbolic sizes, ranges and guards as our dims and constraints."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mir.base.errors import MirError
from mir.base.limits import MAX_DIM
from mir.core.types import Shape
from mir.graph.graph import Graph
from mir.symbolic import dim
from mir.symbolic.condition import FALSE, Condition, at_least, divisible, equal
from mir.symbolic.dim import Dim, Size

from . import formulas
from .file.program import Json, hints


class Input(NamedTuple):
    position: int
    """Among the flattened arguments, with those that are no tensors."""
    stored: list[Json]
    dims: Shape


class _Binding(NamedTuple):
    size: Size
    traced: int


class Symbols:
    """What each of PyTorch's symbols is in the graph, which may have been given other input shapes."""

    def __init__(self, graph: Graph, *, are_given: bool) -> None:
        self._graph = graph
        self._symbols: dict[str, _Binding] = {}
        self._inputs: dict[str, list[_Binding]] = {}
        self._sizes: dict[str | int, Size | None] = {}
        self.are_given = are_given  # whether the user set an input's shape
        self.is_resized = False  # whether a dim that was exported as fixed has been given another size

    def declared_shape(self, name: str, sizes: list[Json]) -> Shape:
        """An input's dims. A derived one, such as `2 * s0`, gets a symbol of its own."""
        return tuple(
            size["as_int"] if "as_int" in size else dim.symbol(_lone_symbol(size) or f"{name}_{axis}")
            for axis, size in enumerate(sizes)
        )

    def bind_inputs(self, inputs: Mapping[str, Input]) -> None:
        """Take each input's stored sizes and its dims here, and require that they agree."""
        dynamic = []
        for name, (position, stored, dims) in inputs.items():
            bindings = [_Binding(size, (hints([each]) or [0])[0]) for size, each in zip(dims, stored)]
            self._inputs[name] = self._inputs[f"flat_args_{position}"] = bindings  # a strict export's name
            for size, binding in zip(stored, bindings):
                self.is_resized |= size.get("as_int", binding.size) != binding.size
                dynamic += [(f"input '{name}'", size, binding)] if "as_expr" in size else []
        for label, size, binding in sorted(dynamic, key=lambda each: _lone_symbol(each[1]) is None):
            if (expected := self.size(size)) is not None:
                self._graph.constraint_set.add(equal(binding.size, expected), label)
            elif formula := formulas.parse(size["as_expr"]["expr_str"]):
                self._solve(formula, binding, label)

    def _solve(self, formula: ast.expr, binding: _Binding, label: str) -> None:
        """Bind the one symbol in `factor * symbol + offset`."""
        names = {name for node in ast.walk(formula) if (name := _symbol_name(node))}
        unknown = dim.symbol("?", minimum=None)
        try:
            expression = formulas.size_of(formula, lambda node: unknown if _symbol_name(node) else None)
        except formulas.InexpressibleError:
            return
        if not isinstance(expression, Dim) or len(names) != 1:
            return
        offset = expression.substitute({"?": 0})
        factor = dim.exact_div(expression - offset, unknown)
        if isinstance(factor, int) and isinstance(offset, int) and factor > 0:
            self._graph.constraint_set.add(divisible(binding.size - offset, factor), label)
            solved = _Binding((binding.size - offset) // factor, (binding.traced - offset) // factor)
            self._symbols[names.pop()] = solved

    def require_ranges(self, ranges: Mapping[str, Json]) -> None:
        for text, bounds in ranges.items():
            if (size := self._read_size(text)) is None:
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
            for condition in self.conditions(text):
                self._require(condition, "A guard of the export", text)

    def _require(self, condition: Condition, label: str, text: str) -> None:
        if condition == FALSE:
            raise MirError(f"{label} needs {text}, which the given shapes break. Export it for those sizes.")
        self._graph.constraint_set.add(condition, label)

    def conditions(self, text: str) -> list[Condition]:
        """What a guard or an assertion asks of the inputs' sizes."""
        if (formula := formulas.parse(text)) is None:
            return []
        try:
            return formulas.clauses_of(formula, self._look_up)
        except formulas.InexpressibleError:
            # It may stand for a branch that tracing took, so only the traced sizes are sure to be right.
            return [equal(*binding) for binding in self._bindings_in(formula) if binding.traced]

    def size(self, stored: Json) -> Size | None:
        return stored["as_int"] if "as_int" in stored else self._read_size(stored["as_expr"]["expr_str"])

    def dims(self, sizes: list[Json]) -> list[Size | None]:
        """A stored shape, with None for each size that is stale or is not made of the inputs' sizes."""
        return [None if self.is_resized else self._stored_size(size) for size in sizes]

    def _stored_size(self, stored: Json) -> Size | None:
        text = stored["as_expr"]["expr_str"] if "as_expr" in stored else stored["as_int"]
        if text not in self._sizes:
            self._sizes[text] = self.size(stored)
        return self._sizes[text]

    def _read_size(self, text: str) -> Size | None:
        try:
            return formulas.size_of(formula, self._look_up) if (formula := formulas.parse(text)) else None
        except formulas.InexpressibleError:
            return None

    def _look_up(self, node: ast.expr) -> Size | None:
        return None if (binding := self._binding(node)) is None else binding.size

    def _binding(self, node: ast.AST) -> _Binding | None:
        match node:
            case ast.Subscript(
                value=ast.Call(func=ast.Attribute(value=source, attr="size")),
                slice=ast.Constant(value=int(axis)),
            ):
                path = input_path(source)  # a keyword argument is named without its dict
                bindings = self._inputs.get("_".join(path)) or self._inputs.get("_".join(path[1:]), [])
                return bindings[axis] if axis < len(bindings) else None
            case ast.Name(id=name):
                return self._symbols.get(name)
        return self._symbols.get(_symbol_name(node))

    def _bindings_in(self, formula: ast.expr) -> list[_Binding]:
        """None if it is also about something else: data, strides, or a number among the inputs."""
        found: list[_Binding] = []
        pending: list[ast.AST] = [formula]
        while pending:
            if binding := self._binding(node := pending.pop()):
                found.append(binding)
            elif isinstance(node, ast.Subscript) or _symbol_name(node):
                return []
            else:
                pending += ast.iter_child_nodes(node)
        return found


def _lone_symbol(size: Json) -> str | None:
    text: str = size["as_expr"]["expr_str"]
    return text.split("'")[1] if text.startswith("Symbol('") else None


def _symbol_name(node: ast.AST) -> str:
    match node:
        case ast.Call(func=ast.Name(id="Symbol"), args=[ast.Constant(value=str(name))]):
            return name
    return ""


def input_path(source: ast.AST) -> list[str]:
    """A guard's `L['past.key'][0]` is the input `past_key_0`."""
    match source:
        case (
            ast.Subscript(value=holder, slice=ast.Constant(value=key)) | ast.Attribute(value=holder, attr=key)
        ):
            return [*input_path(holder), re.sub("[^a-zA-Z0-9]", "_", str(key)).lower()]
    return []
