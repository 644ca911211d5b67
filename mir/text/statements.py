"""From a statement to an op, for the parser and for the replacements of patterns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from mir import ops
from mir.base.errors import MirError
from mir.core.operation import Operation, declared_attributes
from mir.core.quantization import Quantization
from mir.core.types import UNKNOWN, Array
from mir.core.value import Value
from mir.core.weights import LazyArray, PackedArray
from mir.graph.builder import Builder
from mir.text.syntax import Statement
from mir.text.tensors import exact_array


def map_leaves(literal: Any, function: Callable[[Any], Any]) -> Any:
    """The literal with `function` applied to all that is not a tuple, a list or a dict."""
    if isinstance(literal, dict):
        return {key: map_leaves(item, function) for key, item in literal.items()}
    if type(literal) in (tuple, list):
        return type(literal)(map_leaves(item, function) for item in literal)
    return function(literal)


def as_values(builder: Builder, operands: Sequence[Value | float | Array | LazyArray]) -> list[Value]:
    """Arrays and numbers become Constants. A number takes the dtype of the op's first numeric value."""

    def as_value(operand: Value | float | Array | LazyArray) -> Value:
        if isinstance(operand, Value):
            return operand
        if not isinstance(operand, int | float):
            return builder.constant(operand)
        dtypes = [each.dtype for each in operands if isinstance(each, Value)]
        numeric = [dtype for dtype in dtypes if dtype is not None and dtype.kind != "b"]
        if not numeric:
            raise MirError(
                f"no operand gives {operand} a dtype. Write it as an array: float32[]{{{operand}}}."
            )
        return builder.constant(exact_array([operand], numeric[0]).reshape(()))

    return [as_value(operand) for operand in operands]


def check_attribute_names(statement: Statement) -> None:
    if not isinstance(statement.kind, str):
        declared = declared_attributes(statement.kind)
        for name in statement.attributes:
            if name not in declared and name not in ("quantization", "arithmetic"):
                known = ", ".join(declared) or "none"
                raise MirError(f"{statement.kind.__name__} has no attribute '{name}'. It has: {known}.")


def make_operation(statement: Statement, operands: Sequence[Value], attributes: dict[str, Any]) -> Operation:
    if statement.kind is not ops.Constant:  # only weights stay packed
        attributes = map_leaves(
            attributes, lambda leaf: leaf.read() if isinstance(leaf, PackedArray) else leaf
        )
    clauses = statement.clauses
    origin = clauses.get("from")
    name = clauses.get("named", origin.name if origin else "")
    if statement.is_open:
        raise MirError("'...' belongs only in the part of a pattern that is matched.")
    if isinstance(statement.kind, str):
        return ops.Foreign(
            *operands,
            name=name,
            origin=origin,
            op_type=statement.kind,
            properties=attributes,
            result_types=statement.types or [UNKNOWN] * len(statement.results),
            reason=clauses.get("reason", ""),
            lowering=clauses.get("lowering"),
        )
    check_attribute_names(statement)
    given = attributes.get("quantization")
    if not all(
        isinstance(each, Quantization | None) for each in (given if type(given) is tuple else [given])
    ):
        raise MirError("a quantization is written like int8(scale=0.5, zero_point=0).")
    return statement.kind(*operands, name=name, origin=origin, **attributes)


def check_result_count(statement: Statement, op: Operation) -> None:
    if len(statement.results) != len(op.outputs):
        op.reject(f"has {len(op.outputs)} results, but the text names {len(statement.results)}.")
