"""The rules for a program's nodes. Most bind its arguments to one of the functions in `ops`."""

from __future__ import annotations

import functools
from typing import Any

from mir import ops
from mir.core.types import TensorType
from mir.core.value import Value
from mir.importing.attributes import UnsupportedError

from . import autocast
from . import ops as functions
from .aliasing import VIEWS, Content, Derivation, Tensor, dense_order, on_parts, relation
from .control import HIGHER_ORDER
from .file.program import Name, decode, dtype_of, flattened
from .node import RULES, ProgramNode
from .ops import ATEN, COMPLEX, Complex, TorchBuilder
from .ops.builder import listed
from .ops.numbers import PYTHON
from .ops.quantized import QUANTIZED
from .ops.table import words

ASSERTIONS = words(
    """_assert_async _assert_scalar _assert_tensor_metadata _linalg_check_errors _print sym_constrain_range
    sym_constrain_range_for_size"""
)
FUNCTIONS = frozenset(name.partition(".")[0] for name in (*ATEN, *COMPLEX))

_COPYING_VIEWS = {f"{name}_copy": name for name in VIEWS & FUNCTIONS if f"{name}_copy" not in FUNCTIONS}
_IN_PLACE = {f"__i{name[2:]}" if name.endswith("__") else f"{name}_": name for name in FUNCTIONS}


@RULES.lowers(*(f"aten.{name}" for name in ASSERTIONS))
def assertion(b: TorchBuilder, node: ProgramNode) -> list[Any]:
    """One about the inputs' sizes becomes a constraint. One about data changes no result."""
    for name in node.operand_names():
        if stored := node.importer.source.get("sym_bool_values", {}).get(name.text, {}).get("as_expr"):
            for condition in node.importer.symbols.conditions(stored["expr_str"]):
                b.require(condition)
    return []


@RULES.lowers(*(f"higher_order.{name}" for name in HIGHER_ORDER))
def higher_order(b: TorchBuilder, node: ProgramNode) -> list[Any]:
    return list(HIGHER_ORDER[node.function](node.importer, *node.positional()))


@RULES.lowers(*(f"python.{name}" for name in PYTHON))
def on_numbers(b: TorchBuilder, node: ProgramNode) -> list[Any]:
    return [PYTHON[node.function](b, *node.importer.read(node.positional()))]


@RULES.lowers(*(f"quantized_decomposed.{name}" for name in QUANTIZED))
def quantized(b: TorchBuilder, node: ProgramNode) -> list[Any]:
    arguments = dict(zip((each["name"] for each in node.arguments), node.importer.read(node.positional())))
    return functions.call(b, QUANTIZED[node.function], arguments)


@RULES.lowers("transformers.grouped_mm_fallback")
def grouped_mm_fallback(b: TorchBuilder, node: ProgramNode) -> list[Any]:
    """What transformers exports in place of `_grouped_mm`, unless the weights are bfloat16."""
    return [ATEN["_grouped_mm"](b, *node.importer.read(node.positional()))]


@RULES.lowers(*(f"aten.{name}" for name in (*FUNCTIONS, *_COPYING_VIEWS, *_IN_PLACE)))
def aten(b: TorchBuilder, node: ProgramNode) -> list[Any]:
    importer = node.importer
    function = _IN_PLACE.get(node.function) or _COPYING_VIEWS.get(node.function, node.function)
    given = {
        "input" if each["name"] == "self" else each["name"]: decode(each["arg"]) for each in node.arguments
    }
    first = next(iter(flattened(item for item in given.values() if not isinstance(item, str))), None)
    target = given.pop("out", None)
    if node.is_in_place and not (function in VIEWS and function != "conj_physical"):
        target = first  # a view's in-place form changes only the shape

    arguments = {key: importer.read(importer.look_up(argument)) for key, argument in given.items()}
    if importer.is_autocast and target is None and node.results and node.results[0].is_tensor:
        dtype = dtype_of(importer.stored(node.results[0])["dtype"])
        arguments = autocast.converted(b, function, arguments, dtype)
    needs_all = any(map(node.wants, range(1, len(node.results))))
    order = dense_order(importer.stored(first)) if isinstance(first, Name) and first.is_tensor else None

    def lower(**changes: Content) -> list[Any]:
        b.result_count, b.needs_all_results, b.memory_order = len(node.results), needs_all, order
        return functions.apply(b, function, node.overload, arguments | changes)

    contents = lower()
    if target is not None:
        return [_write(b, node, importer.look_up(target), contents[0])]
    if len(contents) > len(node.results):
        raise UnsupportedError(f"it has {len(node.results)} results here, but mir gives {len(contents)}")

    def share_memory() -> None:
        options = {key: argument for key, argument in arguments.items() if key != "input"}
        parents = listed(importer.look_up(given.get("tensors", first)))
        for index, name in enumerate(node.results[: len(contents)]):
            kind = relation(function, node.overload, options, importer.stored(first), importer.stored(name))
            if kind != "copy" and len(parents) in (1, len(node.results)):
                view = Derivation(function, options, lambda parent, index=index: lower(input=parent)[index])  # type: ignore[misc]
                importer.share(name, parents[index % len(parents)], view if kind == "view" else None)

    if function in VIEWS and node.function not in _COPYING_VIEWS:
        node.after = share_memory
    # A result needs a Value of its own: it gets a name, and may be a number where its operand is a tensor.
    operands = [x for x in flattened(arguments.values()) if isinstance(x, Value)]
    return [b.add(ops.Identity(x)) if any(x is each for each in operands) else x for x in contents]


def _write(b: TorchBuilder, node: ProgramNode, tensor: Tensor, content: Content) -> Content:
    """`content` as the tensor holds it. The write takes effect in `node.after`."""
    before = tensor.read()
    if isinstance(before, Complex) != isinstance(content, Complex):
        raise UnsupportedError("it writes between a real and a complex tensor")
    content = on_parts(functools.partial(_fitted, b), before, content)
    changes = tensor.written(b, content)

    def commit() -> None:
        tensor.commit(changes)
        for name in node.results[:1]:
            node.importer.defined[name.text] = tensor

    node.after = commit
    return content


def _fitted(b: TorchBuilder, before: Value, content: Value) -> Value:
    if not b.graph.are_compatible(TensorType(None, before.shape), content.type):
        raise UnsupportedError("it changes the shape of the tensor that it writes to")
    return b.cast(content, before.known_dtype)
