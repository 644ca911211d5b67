"""The `aten::` ops that pnnx leaves as TorchScript has them, with every argument an operand."""

from __future__ import annotations

import functools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mir import ops
from mir.core.types import UNKNOWN, as_dtype
from mir.core.value import Value
from mir.graph.graph import Graph
from mir.importing.attributes import UnsupportedError
from mir.rewrite import Match, Pattern, apply_rules

from ...pytorch import ops as functions
from ...pytorch.ops import Complex, TorchBuilder
from ...pytorch.ops.builder import listed
from ...pytorch.ops.pooling import window_attributes
from .node import OperatorNode

SCHEMAS_FILE = Path(__file__).with_name("schemas.json")
"""By function and overload, `name:kind` of each argument. `tools/generate_aten_schemas.py` writes it."""

_SCALAR_TYPES = dict(enumerate(("uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64")))
_SCALAR_TYPES |= {9: "complex64", 10: "complex128", 11: "bool", 15: "bfloat16"}


@functools.cache
def _schemas() -> dict[str, dict[str, str]]:
    schemas: dict[str, dict[str, str]] = json.loads(SCHEMAS_FILE.read_text())
    return schemas


def call_leftover(b: TorchBuilder, node: OperatorNode) -> list[Any]:
    name, inputs, parameters = node.op_type.removeprefix("aten::"), node.inputs, node.operator.parameters
    if node.op_type in PATTERNS and not parameters and (results := lower_by_pattern(b, node.op_type, inputs)):
        return results
    overload, keys = _overload(b, name, inputs)
    arguments = {"input" if key == "self" else key: operand for key, operand in zip(keys, inputs)}
    if isinstance(arguments.get("dtype"), int):
        arguments["dtype"] = as_dtype(_SCALAR_TYPES[arguments["dtype"]])
    return functions.apply(b, name, overload, parameters | arguments)


def _overload(b: TorchBuilder, name: str, inputs: Sequence[Any]) -> tuple[str, list[str]]:
    """The one that takes these operands, and its names for them. A number may stand for a folded tensor."""
    for is_strict in (True, False):
        for overload, signature in _schemas().get(name, {}).items():
            arguments = [each.split(":") for each in signature.split()]
            if len(arguments) == len(inputs) and all(
                _is_of_kind(b, x, kind, is_strict) for x, (_, kind) in zip(inputs, arguments)
            ):
                return overload, [key for key, _ in arguments]
    raise UnsupportedError(f"no form of it takes these {len(inputs)} operands")


def _is_of_kind(b: TorchBuilder, x: Any, kind: str, is_strict: bool) -> bool:
    if x is None:  # pnnx writes an empty list so too
        return kind.endswith("?") or kind == "list"
    kind = kind.removesuffix("?")
    if isinstance(x, list | str):
        return kind == ("list" if isinstance(x, list) else "text")
    if not is_strict:
        return kind != "text"
    if isinstance(x, Value | Complex) and x not in b.numbers:
        return kind == "tensor"
    return kind == ("bool" if isinstance(x, bool) else "number")


def _geometry(match: Match) -> dict[str, Any]:
    b = TorchBuilder(match.x.graph)
    given = [match.constant(name) for name in ("kernel_size", "stride", "padding", "ceil_mode")]
    return window_attributes(b, 2, *given) | {
        "dilations": b.per_axis(match.constant("dilation"), 2, "dilation")
    }


def _max_pool(op_type: str, results: str, indices: str) -> Pattern:
    return Pattern(
        f'{results} = "{op_type}"(%x, %kernel_size, %stride, %padding, %dilation, %ceil_mode)',
        f"""{results} = MaxPool2D(%x, window_size=%window_size, strides=%strides, dilations=%dilations,
            padding_before=%padding_before, padding_after=%padding_after, rounding=%rounding,
            indices={indices})""",
        compute=_geometry,
        name=op_type,
    )


PATTERNS = {
    "aten::max_pool2d": _max_pool("aten::max_pool2d", "%y", "None"),
    "aten::max_pool2d_with_indices": _max_pool("aten::max_pool2d_with_indices", "%y, %where", '"plane"'),
}


def lower_by_pattern(b: TorchBuilder, op_type: str, inputs: Sequence[Any]) -> list[Value] | None:
    """The op is rewritten at once, in a graph of its own, since what follows it needs its type."""
    x, *window, ceil_mode = inputs
    if not isinstance(x, Value) or x.rank != 4:
        return None
    if not all(isinstance(number, int) for each in (*window, ceil_mode) for number in listed(each)):
        return None
    alone = Graph()
    operands = [alone.typed_input("x", x.type), *(alone.constant(listed(each), "int64") for each in window)]
    types = (UNKNOWN,) * (2 if op_type.endswith("_with_indices") else 1)
    foreign = ops.Foreign(*operands, alone.constant(ceil_mode), op_type=op_type, result_types=types)
    alone.add(foreign)
    for result in foreign.outputs:
        alone.output(result)
    if not apply_rules(alone, [PATTERNS[op_type]]).fired:
        return None
    return list(b.add_all(alone.operations[-1].copy_with_inputs([x])))
