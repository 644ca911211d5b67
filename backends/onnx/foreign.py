"""An ONNX node as the properties of a Foreign op, and back.

Each attribute is a property of its own name. One that no plain value can hold (a graph, a type, an empty
list) is the bytes of its AttributeProto. The keys below, which no attribute can have, hold the rest.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import AttributeProto, FunctionProto, NodeProto, helper, numpy_helper

from mir import ops

from .file.graphs import Body, FileNode, FunctionKey

DOMAIN = "onnx.domain"
OPSET = "onnx.opset"
"""The version of the node's domain."""
DEFAULT_OPSET = "onnx.default_opset"
"""The version of the default domain, for the subgraphs of a node from another."""
ABSENT_INPUTS = "onnx.absent_inputs"
ABSENT_OUTPUTS = "onnx.absent_outputs"
"""The positions that the node leaves empty. The op has no operands and results for those."""
CAPTURED = "onnx.captured"
"""The names under which the node's subgraphs read the op's last operands."""
FUNCTIONS = "onnx.functions"
"""The bytes of each FunctionProto that the node or its subgraphs call, at any depth."""
INNER_OPSETS = "onnx.inner_opsets"
"""(domain, version) for the other domains that its subgraphs and those functions use."""


def connections(source: FileNode, given_inputs: Sequence[bool], opsets: Mapping[str, int]) -> dict[str, Any]:
    """The properties that hold the node's domain and opset, and how its operands and results are placed."""
    domain = source.callee[0]
    properties = {
        DOMAIN: domain,
        OPSET: opsets.get(domain, 1),
        DEFAULT_OPSET: opsets.get("") if domain and source.bodies else None,
        ABSENT_INPUTS: tuple(index for index, is_given in enumerate(given_inputs) if not is_given),
        ABSENT_OUTPUTS: tuple(index for index, name in enumerate(source.outputs) if not name),
        CAPTURED: tuple(source.captured),
    }
    return {key: value for key, value in properties.items() if value}


def dependencies(
    source: FileNode, opsets: Mapping[str, int], functions: Mapping[FunctionKey, Body]
) -> dict[str, Any]:
    """The properties that let the node run, and be written, apart from its model."""
    sources = [source, *(inner for body in source.bodies.values() for inner in body.walk())]
    called: dict[FunctionKey, Body] = {}
    for each in sources:
        if each.callee in functions and each.callee not in called:
            called[each.callee] = functions[each.callee]
            sources += called[each.callee].walk()
    domains = sorted({each.callee[0] for each in sources} - {"", source.callee[0]})
    properties = {
        FUNCTIONS: tuple(body.proto.SerializeToString() for body in called.values()),
        INNER_OPSETS: tuple((domain, opsets.get(domain, 1)) for domain in domains),
    }
    return {key: value for key, value in properties.items() if value}


def functions_for(op: ops.Foreign) -> list[FunctionProto]:
    return [FunctionProto.FromString(data) for data in op.properties.get(FUNCTIONS, ())]


def opsets_for(op: ops.Foreign) -> dict[str, int]:
    """The version of each domain that the op was written for."""
    opsets = dict(op.properties.get(INNER_OPSETS, ())) | {op.properties.get(DOMAIN, ""): op.properties[OPSET]}
    if DEFAULT_OPSET in op.properties:
        opsets[""] = op.properties[DEFAULT_OPSET]
    return opsets


def node_for(op: ops.Foreign, operands: Sequence[str], results: Sequence[str]) -> NodeProto:
    """The node that a Foreign op came from, given a name for each of its operands and results."""
    properties = op.properties
    operands = operands[: len(operands) - len(properties.get(CAPTURED, ()))]
    return NodeProto(
        op_type=op.op_type,
        name=op.name,
        domain=properties.get(DOMAIN, ""),
        input=_with_gaps(operands, properties.get(ABSENT_INPUTS, ())),
        output=_with_gaps(results, properties.get(ABSENT_OUTPUTS, ())),
        attribute=[_attribute(*item) for item in properties.items() if not item[0].startswith("onnx.")],
    )


def _with_gaps(names: Sequence[str], gaps: Sequence[int]) -> list[str]:
    spread = list(names)
    for position in gaps:
        spread.insert(position, "")
    return spread


def _attribute(name: str, value: Any) -> AttributeProto:
    if isinstance(value, bytes):
        attribute = AttributeProto.FromString(value)
        attribute.name = name
        return attribute
    return helper.make_attribute(
        name, numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
    )
