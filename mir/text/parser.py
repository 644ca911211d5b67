"""Text to a graph. Every op is inferred as it is added, so the types in a text are checked, not believed."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from mir import ops
from mir.base.errors import MirError
from mir.core.operation import OPERATION_CLASSES, Operation
from mir.core.types import UNKNOWN, Array, DType, TensorType
from mir.core.value import Value
from mir.core.weights import LazyArray
from mir.graph.builder import Builder
from mir.graph.graph import Graph
from mir.symbolic.condition import equal
from mir.symbolic.dim import Dim, Size
from mir.text import version1
from mir.text.literals import format_type
from mir.text.statements import as_values, check_result_count, make_operation, map_leaves
from mir.text.syntax import Body, Name, Statement, SyntaxReader
from mir.text.tensors import FindArray, absent


def parse(text: str, weights: Mapping[str, Array] | None = None) -> Graph:
    """Read the text form. `weights` holds the arrays that it refers to; without them the graph cannot run."""
    if not isinstance(text, str):
        raise MirError(f"parse takes the text itself, not a {type(text).__name__}. `mir.load` reads files.")

    def find_array(key: str, dtype: DType, shape: tuple[int, ...]) -> Array | LazyArray:
        if weights is None:
            return absent(key, dtype, shape)
        if key not in weights:
            raise MirError(f"the weights hold no array '{key}'.")
        array = np.asarray(weights[key])
        if (array.dtype, array.shape) != (dtype, shape):
            given, wanted = TensorType(array.dtype, array.shape), TensorType(dtype, shape)
            raise MirError(f"the array '{key}' is {given}, but the text says {wanted}.")
        return array

    return _Parser(text, find_array, version=None).graph()


def parse_stored(text: str, find_array: FindArray, version: int) -> Graph:
    """Read the text of a .mir file. Its types and constraints stand, unless inference contradicts them."""
    return _Parser(text, find_array, version=version).graph()


class _Parser:
    def __init__(self, text: str, find_array: FindArray, *, version: int | None) -> None:
        """`version` is that of the .mir file which holds the text, if one does."""
        self._reader = SyntaxReader(
            text, find_array, version1.OP_NAMES if version == 1 else OPERATION_CLASSES
        )
        self._version = version
        self._scanner = self._reader.scanner
        self._is_stored = version is not None
        self._known_symbols: set[str] = set()

    def graph(self) -> Graph:
        body = self._reader.read_graph()
        graph = Graph(body.name)
        graph.symbol_sources.update(self._reader.symbol_sources)
        self._fill(graph, body)
        if self._is_stored:
            for name in graph.symbol_sources.keys() - self._reader.symbol_sources.keys():
                del graph.symbol_sources[name]
        return graph

    def _fill(self, graph: Graph, body: Body) -> Graph:
        values: dict[str, Value] = {}
        for name, type in body.inputs:
            if type is None and not graph.is_subgraph:
                raise self._scanner.error(
                    f"the input {name} needs a type, such as float32[N, 3].", name.offset
                )
            self._define(values, name, graph.typed_input(None, type or UNKNOWN))
        for offset, condition, source in body.requirements:
            with self._scanner.at(offset):
                graph.constraint_set.add(condition, source)
        stated_constraints = graph.constraint_set.copy()
        for statement in body.statements:
            op = self._add(graph, statement, values)
            for name, result in zip(statement.results, op.outputs, strict=True):
                self._define(values, name, result)
        for name in body.returned or ():
            graph.output(self._find(values, name)).is_named = name.sigil != "$"
        if self._is_stored:
            stated_constraints.assumptions = graph.constraint_set.assumptions
            graph.constraint_set = stated_constraints
        return graph

    def _define(self, values: dict[str, Value], name: Name, value: Value) -> None:
        if name.text in values:
            raise self._scanner.error(f"{name} is defined twice.", name.offset)
        values[name.text] = value
        if name.sigil:
            value.graph._names.assign(value, name.text, chosen=name.sigil == "%")
        self._known_symbols.update(*(dim.symbols for dim in value.shape or () if isinstance(dim, Dim)))

    def _find(self, values: dict[str, Value], name: Name) -> Value:
        if name.text not in values:
            raise self._scanner.error(f"{name} is not defined above, in this graph.", name.offset)
        return values[name.text]

    def _add(self, graph: Graph, statement: Statement, values: dict[str, Value]) -> Operation:
        def resolve(leaf: Any) -> Any:
            if isinstance(leaf, Name):
                raise self._scanner.error(f"only a pattern can use {leaf} as an attribute.", leaf.offset)
            return self._fill(graph.subgraph(leaf.name), leaf) if isinstance(leaf, Body) else leaf

        operands = [
            self._find(values, each) if isinstance(each, Name) else each for each in statement.operands
        ]
        attributes = map_leaves(statement.attributes, resolve)
        with self._scanner.at(statement.offset):
            op = make_operation(statement, as_values(Builder(graph), operands), attributes)
            op.fresh_symbols = statement.clauses.get("defines", ())
            written = dict(op.subgraphs)
            types = statement.types
            if self._version == 1 and types is not None:
                op, types = version1.add_operation(graph, op, types)
            else:
                graph.add(op)
            check_result_count(statement, op)
            if types is not None:
                self._apply_types(graph, op, types)
                if isinstance(op, ops.ControlFlow):
                    self._keep_subgraphs(op, written)
        return op

    def _keep_subgraphs(self, op: ops.ControlFlow, written: dict[str, Graph]) -> None:
        """Inference gave the op copies. Those in the text say more, where they take the same types."""
        for name, copy in op.subgraphs.items():
            pairs = list(zip(written[name].inputs, copy.inputs, strict=True))
            if all(
                copy.are_compatible(a.type, b.type)
                if self._is_stored
                else format_type(a.type) == format_type(b.type)
                for a, b in pairs
            ):
                op.adopt(name, written[name])

    def _apply_types(self, graph: Graph, op: Operation, types: list[TensorType]) -> None:
        if len(types) != len(op.outputs):
            op.reject(f"has {len(op.outputs)} results, but the text gives {len(types)} types.")
        types = list(types)
        for index, quantization in enumerate(op.quantizations):
            if quantization is not None and types[index].quantization is None:
                types[index] = dataclasses.replace(types[index], quantization=quantization)
        for result, stated in zip(op.outputs, types, strict=True):
            inferred = result.type
            if not graph.are_compatible(inferred, stated) or _contents_clash(graph, inferred, stated):
                op.reject(f"gives {format_type(inferred)}, but the text says {format_type(stated)}.")
            if not self._is_stored:
                stated = self._secured(graph, op, inferred, stated)
            # What the text does not spell out, such as the range of an integer tensor, stays as inferred.
            base = inferred if inferred == stated else stated
            result.type = dataclasses.replace(base, dtype=stated.dtype, contents=stated.contents)

    def _secured(self, graph: Graph, op: Operation, inferred: TensorType, stated: TensorType) -> TensorType:
        """What a person's type claims beyond inference becomes a constraint, so that a run checks it."""
        if inferred.shape is not None and stated.shape is not None:
            for found, claimed in zip(inferred.shape, stated.shape, strict=True):
                if found == claimed:
                    continue
                if isinstance(claimed, Dim) and claimed.symbols - self._known_symbols - set(op.fresh_symbols):
                    op.reject(f"gives {inferred}, and nothing above gives a value to {claimed}.")
                graph.constraint_set.add(equal(found, claimed), op.label)
        if stated.contents is not None and inferred.contents is not None:
            pairs = zip(inferred.contents, stated.contents, strict=True)
            if all(claimed is None or _prove_equal(graph, found, claimed) for found, claimed in pairs):
                return stated
        return dataclasses.replace(
            stated, contents=inferred.contents if stated.shape == inferred.shape else None
        )


def _prove_equal(graph: Graph, a: Size | None, b: Size | None) -> bool | None:
    return None if a is None or b is None else graph.constraint_set.prove(equal(a, b))


def _contents_clash(graph: Graph, a: TensorType, b: TensorType) -> bool:
    if a.contents is None or b.contents is None:
        return False
    pairs = zip(a.contents, b.contents, strict=False)
    return len(a.contents) != len(b.contents) or any(_prove_equal(graph, x, y) is False for x, y in pairs)
