"""Turns the nodes of an exported graph into ops."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from mir import ops
from mir.base.errors import MirError, UnknownTypeError, located
from mir.base.limits import MAX_NESTING, check_operation_count
from mir.core.operation import Origin
from mir.core.types import UNKNOWN, TensorType
from mir.core.value import Value
from mir.importing.attributes import UnsupportedError

from . import autocast
from . import ops as functions
from .aliasing import VIEWS, Content, Tensor, View, dense_order, relation
from .control import HIGHER_ORDER
from .ops import TorchBuilder
from .ops.builder import listed
from .ops.numbers import PYTHON
from .ops.table import words
from .ops.values import as_property, free_name, tensors_in
from .program import Json, Name, decode, dtype_of, flattened, names_in
from .symbols import Symbols

ASSERTIONS = words(
    """_assert_async _assert_scalar _assert_tensor_metadata sym_constrain_range
    sym_constrain_range_for_size"""
)
_BY_KEYWORD = 2
_LOWERING_FAILURES = (UnsupportedError, UnknownTypeError)


class Translator:
    """Translates one of the program's graphs. Each of its names stands for a Tensor or for a number."""

    def __init__(self, b: TorchBuilder, symbols: Symbols, source: Json, prefix: str = "") -> None:
        check_operation_count(len(source["nodes"]))
        self.b = b
        self.symbols = symbols
        self.source = source
        self.prefix = prefix  # keeps an inlined graph's names apart
        self.scope: tuple[str, ...] = ()
        self.depth = 0
        self.is_autocast = False
        self.defined: dict[str, Any] = {}
        arguments = [each["arg"] for node in source["nodes"] for each in node["inputs"]]
        self._used = {name.text for name in names_in(arguments + source["outputs"])}

    def run(self) -> None:
        for node in self.source["nodes"]:
            results = list(names_in(node["outputs"]))
            name = self.prefix + (node.get("name") or (results[0].text if results else ""))
            op_type = node["target"].removeprefix("torch.ops.")
            self.b.origin = Origin(op_type, name, _scope(node) or self.scope)
            with located(f"{op_type} '{name}'"):
                self._translate(node, results)

    def read(self, argument: Any) -> Any:
        """The current values of tensors, alone or in a list; anything else as it is."""
        if isinstance(argument, list):
            return [self.read(item) for item in argument]
        return argument.read() if isinstance(argument, Tensor) else argument

    def call(
        self, graph: Json, operands: Sequence[Any], b: TorchBuilder, is_autocast: bool | None = None
    ) -> list[Any]:
        """Translate one of this graph's subgraphs through `b`, and give what its outputs stand for."""
        origin = b.origin
        inner = Translator(b, self.symbols, graph["graph"], f"{self.prefix}{graph['name']}/")
        inner.scope = origin.scope if origin else ()
        inner.is_autocast = self.is_autocast if is_autocast is None else is_autocast
        inner.depth = self.depth + 1
        if inner.depth > MAX_NESTING:
            raise MirError(f"subgraphs are nested more than {MAX_NESTING} deep.")
        for parameter, operand in zip(map(decode, inner.source["inputs"]), operands, strict=True):
            if isinstance(parameter, Name):
                inner.defined[parameter.text] = operand
        inner.run()
        b.origin = origin
        return [inner.look_up(output) for output in flattened(map(decode, inner.source["outputs"]))]

    def look_up(self, argument: Any) -> Any:
        if isinstance(argument, list):
            return [self.look_up(item) for item in argument]
        if not isinstance(argument, Name):
            return argument
        if argument.text not in self.defined:
            raise MirError(
                f"'{argument.text}' is used, but nothing before defines it. Export the model again."
            )
        return self.defined[argument.text]

    def _translate(self, node: Json, results: list[Name]) -> None:
        namespace, function, overload = _split_target(node["target"])
        # Views that a write left stale are made anew here, where a failed attempt cannot take them back.
        for name in names_in([each["arg"] for each in node["inputs"]]):
            if isinstance(tensor := self.look_up(name), Tensor) and function not in ASSERTIONS:
                tensor.read()
        try:
            if namespace == "aten" and function in ASSERTIONS:
                self._assert(node)
            elif namespace == "higher_order" and function in HIGHER_ORDER:
                operands = [self.look_up(decode(each["arg"])) for each in node["inputs"]]
                self._define_all(results, HIGHER_ORDER[function](self, *operands))
            elif namespace == "aten":
                with self.b.attempt():
                    self._call_aten(node, function, overload, results)
            elif namespace in ("_operator", "math", "torch", "builtins") and function in PYTHON:
                with self.b.attempt():
                    numbers = [self.read(self.look_up(decode(each["arg"]))) for each in node["inputs"]]
                    self._define_all(results, [PYTHON[function](self.b, *numbers)])
            else:
                raise UnsupportedError("mir has no lowering for it")
        except _LOWERING_FAILURES as error:
            self._keep_foreign(node, results, str(error))

    def _assert(self, node: Json) -> None:
        """An assertion about the inputs' sizes becomes a constraint. One about data changes no result."""
        for name in names_in([each["arg"] for each in node["inputs"]]):
            if stored := self.source.get("sym_bool_values", {}).get(name.text, {}).get("as_expr"):
                for condition in self.symbols.conditions(stored["expr_str"]):
                    self.b.require(condition)

    def _call_aten(self, node: Json, function: str, overload: str, results: list[Name]) -> None:
        given = {_parameter(each["name"]): decode(each["arg"]) for each in node["inputs"]}
        first = next(iter(flattened(item for item in given.values() if not isinstance(item, str))), None)
        target = given.pop("out", None)
        if _is_in_place(function):
            function = f"__{function[3:]}" if function.endswith("__") else function[:-1]
            target = None if function in VIEWS else first  # a view's in-place form changes only the shape
        is_copy = function.endswith("_copy") and function.removesuffix("_copy") in VIEWS - {
            "to",
            "lift_fresh",
        }
        function = function.removesuffix("_copy") if is_copy else function

        arguments = {key: self.read(self.look_up(argument)) for key, argument in given.items()}
        if self.is_autocast and target is None and results and results[0].is_tensor:
            arguments = autocast.converted(
                self.b, function, arguments, dtype_of(self._stored(results[0])["dtype"])
            )
        if functions.find(function, overload) is None:
            raise UnsupportedError("mir has no lowering for it. `run_decompositions()` may replace it")
        needs_all = any(name.text in self._used for name in results[1:])
        order = dense_order(self._stored(first)) if isinstance(first, Name) and first.is_tensor else None

        def lower(**changes: Value) -> list[Any]:
            self.b.result_count, self.b.needs_all_results, self.b.memory_order = (
                len(results),
                needs_all,
                order,
            )
            return functions.apply(self.b, function, overload, arguments | changes)

        contents = lower()
        if target is not None:
            self._write(self.look_up(target), contents[0], results)
            return
        if len(contents) > len(results) or any(name.text in self._used for name in results[len(contents) :]):
            raise UnsupportedError(f"it has {len(results)} results here, of which mir gives {len(contents)}")
        for name, content in zip(results, contents):
            self._check_type(name, content)
        self._define_all(results[: len(contents)], contents, operands=flattened(arguments.values()))
        if is_copy or function not in VIEWS:
            return
        options = {key: argument for key, argument in arguments.items() if key != "input"}
        for index, name in enumerate(results[: len(contents)]):
            view = View(function, options, lambda parent, index=index: lower(input=parent)[index])  # type: ignore[misc]
            kind = relation(function, overload, options, self._stored(first), self._stored(name))
            parents = listed(self.look_up(given.get("tensors", first)))
            if kind != "copy" and len(parents) in (1, len(results)):
                self._share(name, parents[index % len(parents)], view if kind == "view" else None)

    def _share(self, name: Name, parent: Tensor, view: View | None) -> None:
        self.defined[name.text].share(parent, view)
        if view is None:
            parent.storage.doubt = f"'{name.text}' may share, in a way that mir cannot follow"

    def _write(self, tensor: Tensor, content: Content, results: list[Name]) -> None:
        before = tensor.read()
        if isinstance(before, Value) and isinstance(content, Value):
            if not self.b.graph.are_compatible(TensorType(None, before.shape), content.type):
                raise UnsupportedError("it changes the shape of the tensor that it writes to")
            content = self.b.cast(content, before.known_dtype)
        changes = tensor.written(self.b, content)
        for name in results[:1]:
            self._name(content, name, ())
            self.defined[name.text] = tensor
        tensor.commit(changes)

    def _stored(self, name: Any) -> Json:
        meta: Json = self.source["tensor_values"][name.text]
        return meta

    def _check_type(self, name: Name, content: Any) -> None:
        """A result unlike PyTorch's own means that this use of the function was not understood."""
        if (
            not name.is_tensor
            or not isinstance(content, Value)
            or content.dtype is None
            or content.shape is None
        ):
            return
        dtype, sizes = dtype_of(self._stored(name)["dtype"]), self._stored(name)["sizes"]
        fixed = [None if self.symbols.is_resized else size.get("as_int") for size in sizes]
        differs = any(
            isinstance(dim, int) and size not in (None, dim) for dim, size in zip(content.shape, fixed)
        )
        if differs or (content.dtype, content.rank) != (dtype, len(sizes)):
            dims = ", ".join("?" if size is None else str(size) for size in fixed)
            raise UnsupportedError(f"PyTorch gives {dtype.name}[{dims}] here, but mir {content.type}")

    def _define_all(
        self, names: Sequence[Name], contents: Sequence[Any], operands: Sequence[Any] = ()
    ) -> None:
        for name, content in zip(names, contents, strict=True):
            if isinstance(content, Tensor):  # from an inlined graph
                self.defined[name.text] = content
            elif name.is_tensor:
                self.defined[name.text] = Tensor(self._name(content, name, operands))
            else:
                if isinstance(content, Value):
                    content = self._name(content, name, operands)
                    self.b.numbers.add(content)
                self.defined[name.text] = content

    def _name(self, content: Any, name: Name, operands: Sequence[Any]) -> Any:
        if not isinstance(content, Value):
            return content
        if any(content is operand for operand in operands):
            content = self.b.add(ops.Identity(content))
        return self.b.named(content, free_name(self.b.graph, self.prefix + name.text))

    def _keep_foreign(self, node: Json, results: list[Name], reason: str) -> None:
        operands, properties = [], {}
        for position, each in enumerate(node["inputs"]):
            contents = [self.read(self.look_up(name)) for name in names_in(each["arg"])]
            operands += [value for content in contents for value in tensors_in(self.b, content)]
            if not contents:
                with contextlib.suppress(UnsupportedError):
                    properties[each["name"] or str(position)] = as_property(decode(each["arg"]))
        op = ops.Foreign(
            *operands,
            op_type=node["target"].removeprefix("torch.ops."),
            properties=properties,
            result_types=tuple(map(self.stored_type, results)),
            reason=reason.rstrip("."),
        )
        self._define_all(results, self.b.add_all(op))
        self._follow_memory(node, op, results)

    def _follow_memory(self, node: Json, op: ops.Foreign, results: list[Name]) -> None:
        """What a Foreign op may have written must depend on one, or a run would pass it over."""
        namespace, function, _ = _split_target(node["target"])

        def tensors(arguments: list[Json]) -> list[Tensor]:
            return [self.look_up(x) for x in names_in([each["arg"] for each in arguments]) if x.is_tensor]

        def spoil(x: Value) -> Value:
            reason = f"{op.label} may write to '{x.name}', and {op.reason}"
            return self.b.add(ops.Foreign(x, op_type="overwritten", result_types=(x.type,), reason=reason))

        first = tensors(node["inputs"][:1])
        if _is_in_place(function):
            written = first
        elif namespace == "aten":  # only `out` and its like are passed by keyword
            written = tensors([each for each in node["inputs"] if each.get("kind") == _BY_KEYWORD])
        else:
            written = [] if results else tensors(node["inputs"])
        if function in VIEWS and first:
            for index, name in enumerate(results):
                self._share(name, first[index % len(first)], None)
        if len(written) == len(results) == 1 and _is_in_place(function):
            with contextlib.suppress(*_LOWERING_FAILURES), self.b.attempt():
                written[0].commit(written[0].written(self.b, self.defined[results[0].text].read()))
                self.defined[results[0].text] = written.pop()
        for tensor in written:
            tensor.storage.lose(spoil)

    def stored_type(self, name: Name) -> TensorType:
        if not name.is_tensor:
            for kind, dtype in (("int", np.int64), ("float", np.float64), ("bool", np.bool_)):
                if name.text in self.source.get(f"sym_{kind}_values", {}):
                    return TensorType(np.dtype(dtype), ())
        if name.text not in self.source["tensor_values"]:
            return UNKNOWN
        return TensorType(
            dtype_of(self._stored(name)["dtype"]), self.symbols.shape(self._stored(name)["sizes"])
        )


def _split_target(target: str) -> tuple[str, str, str]:
    """Namespace, function and overload."""
    parts = target.removeprefix("torch.ops.").split(".")
    if target.startswith("torch.ops."):
        return parts[0], parts[1], parts[2] if len(parts) > 2 else "default"
    return parts[0], parts[-1], "default"


def _parameter(name: str) -> str:
    return "input" if name == "self" else name


def _is_in_place(function: str) -> bool:
    return (
        function.startswith("__i") and function != "__invert__"
        if function.endswith("__")
        else function.endswith("_")
    )


def _scope(node: Json) -> tuple[str, ...]:
    """The path of the innermost module. The stack is `key,path,class` for each, joined by semicolons."""
    innermost = node.get("metadata", {}).get("nn_module_stack", "").rsplit(";", 1)[-1].split(",")
    path = innermost[1] if len(innermost) > 2 else ""
    return tuple(path.split(".")) if path and not path.startswith("_empty_nn_module_stack") else ()
