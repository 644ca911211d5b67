"""Sequences and optionals."""

from __future__ import annotations

from mir import ops
from mir.base.errors import MirError
from mir.core.value import Value
from mir.graph.builder import Builder

from ..file.tensors import dtype_of
from .node import Lowered, Node, as_scalar, lowers


@lowers("SequenceEmpty")
def sequence_empty(b: Builder, node: Node) -> Lowered:
    return ops.SequenceConstruct(dtype=dtype_of(node.get("dtype", 1)))


@lowers("SequenceConstruct")
def sequence_construct(b: Builder, node: Node) -> Lowered:
    return ops.SequenceConstruct(*node.operands(), dtype=node[0].known_dtype)


@lowers("SequenceInsert")
def sequence_insert(b: Builder, node: Node) -> Lowered:
    return ops.SequenceInsert(node[0], node[1], *(as_scalar(b, position) for position in node.operands(2)))


@lowers("SequenceErase")
def sequence_erase(b: Builder, node: Node) -> Lowered:
    return ops.SequenceErase(node[0], as_scalar(b, node.optional(1) or b.scalar(-1)))


@lowers("SequenceAt")
def sequence_at(b: Builder, node: Node) -> Lowered:
    return ops.SequenceAt(node[0], as_scalar(b, node[1]))


@lowers("SequenceLength")
def sequence_length(b: Builder, node: Node) -> Lowered:
    return ops.SequenceLength(node[0])


@lowers("SplitToSequence")
def split_to_sequence(b: Builder, node: Node) -> Lowered:
    keeps_axis, sizes = node.flag("keepdims", True), node.operands(1)
    if keeps_axis and not sizes:
        sizes = [b.scalar(1)]
    return ops.SplitToSequence(node[0], *sizes, axis=node.get("axis", 0))


@lowers("ConcatFromSequence")
def concat_from_sequence(b: Builder, node: Node) -> Lowered:
    return ops.ConcatSequence(node[0], axis=node.attributes["axis"], stack=node.flag("new_axis"))


@lowers("Optional")
def optional(b: Builder, node: Node) -> Lowered:
    if not node.operands() and "type" not in node.attributes:
        raise MirError("it has neither an input nor a type. Export the model again.")
    node.attributes.ignore("type")
    return ops.OptionalConstruct(*node.operands())


def _is_plain(value: Value) -> bool:
    """Since opset 18 these ops also take what is no optional, and so always holds a value."""
    return value.type.containers[:1] != ("optional",) and value.known_dtype is not None


@lowers("OptionalHasElement")
def optional_has_element(b: Builder, node: Node) -> Lowered:
    value = node.optional(0)
    return b.constant(value is not None) if value is None or _is_plain(value) else ops.OptionalHasValue(value)


@lowers("OptionalGetElement")
def optional_get_element(b: Builder, node: Node) -> Lowered:
    return node[0] if _is_plain(node[0]) else ops.OptionalValue(node[0])
