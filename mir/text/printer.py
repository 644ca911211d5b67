"""A graph as text. Each op is printed from its declared attributes; docs/format.md has the grammar."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from mir import ops
from mir.base.errors import MirError, located, printable
from mir.core.attributes import hashable
from mir.core.operation import REQUIRED, Operation, declared_attributes
from mir.core.quantization import Quantization
from mir.core.types import Array, TensorType, is_numeric
from mir.core.value import Value
from mir.core.weights import LazyArray, MissingArray, loaded
from mir.graph.graph import Graph
from mir.shapes.contents import MAX_ELEMENTS
from mir.symbolic.dim import Dim, Size, bounds, size_of, symbols_in
from mir.symbolic.text import format_name
from mir.text import literals
from mir.text.literals import marked, quoted, sequence, word

INLINE_LIMIT = 16
"""Arrays with more elements are printed by reference."""

_INDENT = "  "


def print_graph(
    graph: Graph, *, types: bool = True, origins: bool = True, inline_limit: int = INLINE_LIMIT
) -> str:
    """The text form. Without `types` it also leaves out the constraints, which parsing infers again."""
    return Printer(types=types, origins=origins, inline_limit=inline_limit).print(graph)


@dataclasses.dataclass
class Printer:
    types: bool = True
    origins: bool = True
    inline_limit: int = INLINE_LIMIT
    for_storage: bool = False
    """Print every attribute, so that the text does not depend on defaults, and refuse what would be lost."""
    weights: dict[str, Array | LazyArray] = dataclasses.field(default_factory=dict)
    """Filled with the arrays that the text refers to."""

    def __post_init__(self) -> None:
        self._keys: dict[object, str] = {}
        self._symbols: dict[str, Dim] = {}
        self._seen_sizes: set[Dim] = set()
        self._owner = ""  # the result whose name an array takes as its key
        self._depth = 0

    def print(self, graph: Graph) -> str:
        text = self._graph(graph)
        return "\n".join([*self._symbol_lines(graph), text])

    # Graphs and ops

    def _graph(self, graph: Graph) -> str:
        outer, owner = _INDENT * self._depth, self._owner
        indent = outer + _INDENT
        self._depth += 1
        inputs = [f"{_reference(value)}: {self._type(value.type)}" for value in graph.inputs]
        signature = ", ".join(inputs)
        if len(signature) > 80:
            signature = "".join(f"\n{indent}{each}," for each in inputs) + f"\n{outer}"
        lines = [f"graph{' ' + word(graph.name) if graph.name else ''}({signature}) {{"]
        for constraint in graph.constraints if self.types else ():
            self._note_symbols(size_of(relation.terms) for relation in constraint.condition.relations)
            lines.append(f"{indent}require {constraint.condition} from {quoted(constraint.op)}")
        for op in graph.operations:
            with located(op.label):
                lines.append(indent + self._operation(op))
        lines.append(f"{indent}return {', '.join(map(_reference, graph.outputs))}".rstrip())
        self._depth -= 1
        self._owner = owner
        return "\n".join([*lines, outer + "}"])

    def _operation(self, op: Operation) -> str:
        self._owner = op.outputs[0].name if op.outputs else ""
        clauses = []
        if _has_short_form(op):
            assert isinstance(op, ops.Foreign)
            head, attributes = quoted(op.op_type), dict(op.properties)
            if op.reason:
                clauses.append(f"reason {quoted(op.reason)}")
            if op.lowering is not None:
                clauses.append(f"lowering {quoted(op.lowering)}")
        else:
            head = type(op).__name__ if op.is_builtin else f"custom.{type(op).__name__}"
            attributes = op.attributes if self.for_storage else _without_defaults(op)
            attributes |= op.quantization_keywords
        arguments = [*map(_reference, op.inputs)]
        arguments += [f"{word(name)}={self._literal(value)}" for name, value in attributes.items()]
        text = f"{head}({', '.join(arguments)})"
        if op.outputs:
            text = f"{', '.join(map(_reference, op.outputs))} = {text}"
            if isinstance(op, ops.Foreign) or (self.types and not _shows_its_type(op)):
                text += " : " + self._result_types(op)
        if op.fresh_symbols:
            clauses.insert(0, "defines " + ", ".join(map(format_name, op.fresh_symbols)))
        if self.origins:
            clauses += _provenance(op)
        return "  ".join([text, *clauses])

    def _result_types(self, op: Operation) -> str:
        types = [result.type for result in op.outputs]
        for index, quantization in enumerate(op.quantizations):
            if quantization is not None:  # printed among the attributes
                types[index] = dataclasses.replace(types[index], quantization=None)
        return ", ".join(map(self._type, types))

    # Symbols

    def _type(self, type: TensorType) -> str:
        self._note_symbols((*(type.shape or ()), *(type.contents or ())))
        return literals.format_type(type, self._parameter)

    def _note_symbols(self, sizes: Iterable[Size | None]) -> None:
        for size in sizes:
            if isinstance(size, Dim) and size not in self._seen_sizes:
                self._seen_sizes.add(size)
                for name, found in symbols_in(size).items():
                    known = self._symbols.setdefault(name, found)
                    # The text has one symbol a name. The weaker claim holds for both.
                    self._symbols[name] = min(known, found, key=lambda each: bounds(each)[0])

    def _symbol_lines(self, graph: Graph) -> list[str]:
        lines = []
        for name in [*graph.symbol_sources, *sorted(self._symbols.keys() - graph.symbol_sources.keys())]:
            least = bounds(self._symbols[name])[0] if name in self._symbols else 0
            source = graph.symbol_sources.get(name)
            if least != 1 or source is not None:
                bound = "" if math.isinf(least) else f" >= {least}"
                lines.append(
                    f"symbol {format_name(name)}{bound}"
                    + ("" if source is None else f" from {quoted(source)}")
                )
        return lines

    # Attributes

    def _literal(self, value: Any) -> str:
        match value:
            case None | bool() | np.bool_():
                return str(value)
            case int() | np.integer():
                return str(int(value))
            case float() | np.floating():
                return literals.format_float(float(value))
            case str():
                return quoted(value)
            case bytes():
                return f'bytes("{value.hex()}")'
            case tuple():
                return sequence(map(self._literal, value))
            case list():
                return f"[{', '.join(map(self._literal, value))}]"
            case Mapping():
                pairs = (f"{self._literal(key)}: {self._literal(item)}" for key, item in value.items())
                return "{" + ", ".join(pairs) + "}"
            case np.ndarray() | LazyArray() if is_numeric(value.dtype):
                return literals.format_array(value, self._elements(value, self._owner))
            case np.dtype() if is_numeric(value):
                return str(value.name)
            case Quantization():
                return literals.format_quantization(value, self._parameter)
            case TensorType():
                return "type " + self._type(value)
            case Dim():
                self._note_symbols([value])
                return f"size({value})"
            case Graph():
                return self._graph(value)
        if self.for_storage:
            raise MirError(f"an attribute holds a {type(value).__name__}, which the format cannot store.")
        return quoted(repr(value))

    def _parameter(self, array: Array | LazyArray, role: str) -> str:
        return literals.format_array(array, self._elements(array, f"{self._owner}.{role}"))

    def _elements(self, array: Array | LazyArray, wanted_key: str) -> str:
        if isinstance(array, MissingArray):
            if self.for_storage:
                return f"missing {quoted(array.reason)}"
        elif self._is_inline(array):
            return literals.format_elements(loaded(array))
        key = self._key(array, wanted_key)
        return "..." if key == self._owner else marked("@", key)

    def _is_inline(self, array: Array | LazyArray) -> bool:
        # Inference reads small integer arrays, so the types of a text would not follow without them.
        may_hold_sizes = array.dtype.kind in "iub"
        return math.prod(array.shape) <= max(self.inline_limit, MAX_ELEMENTS if may_hold_sizes else 0)

    def _key(self, array: Array | LazyArray, wanted: str) -> str:
        """Arrays that are the same view of the same memory share a key."""
        identity: object = id(array)
        if isinstance(array, np.ndarray):
            identity = (array.ctypes.data, array.dtype, array.shape, array.strides)
        if identity not in self._keys:
            key = stem = printable(wanted)
            number = len(self.weights)
            while key in self.weights or key == "__metadata__":  # safetensors keeps that one for itself
                key = f"{stem}.{number}"
                number += 1
            self._keys[identity] = key
            self.weights[key] = array
        return self._keys[identity]


def _reference(value: Value) -> str:
    return marked("%" if value.is_named else "$", value.name)


def _has_short_form(op: Operation) -> bool:
    """Whether `"op_type"(operands, properties) : types` says all there is to say."""
    return (
        type(op) is ops.Foreign
        and not op.quantization_keywords
        and op.result_types == tuple(result.type for result in op.outputs)
        and all(isinstance(key, str) for key in op.properties)
    )


def _shows_its_type(op: Operation) -> bool:
    return type(op) is ops.Constant and (op.output.dtype, op.output.shape) == (op.data.dtype, op.data.shape)


def _without_defaults(op: Operation) -> dict[str, Any]:
    """The attributes that differ from what the op would fill in by itself."""
    attributes = op.attributes
    completed = {}  # `validate` turns an empty tuple into, say, strides of 1
    for name, declared in declared_attributes(type(op)).items():
        if declared.default is not REQUIRED:
            if _same(attributes[name], declared.default):
                del attributes[name]
            elif isinstance(declared.default, tuple) and not declared.default:
                completed[name] = attributes[name]
    if completed:
        rest = {name: value for name, value in attributes.items() if name not in completed}
        try:
            plain = type(op)(*op.inputs, **(op.quantization_keywords | rest))
        except MirError:
            return attributes
        kept = {name: value for name, value in completed.items() if not _same(value, getattr(plain, name))}
        attributes = {name: value for name, value in attributes.items() if name in rest or name in kept}
    return attributes


def _same(a: Any, b: Any) -> bool:
    return type(a) is type(b) and hashable(a) == hashable(b)


def _provenance(op: Operation) -> list[str]:
    origin = op.origin
    clauses = [] if op.name == (origin.name if origin else "") else [f"named {quoted(op.name)}"]
    if origin is not None:
        text = f"from {word(origin.op_type)}"
        if origin.name:
            text += f" {quoted(origin.name)}"
        if origin.scope:
            text += " in " + "/".join(map(word, origin.scope))
        clauses.append(text)
    return clauses
