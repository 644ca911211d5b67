"""What the onnx package knows of each op: its versions, and the function body that defines it."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx import AttributeProto, FunctionProto, NodeProto, TypeProto, helper
from onnx.defs import OpSchema

from mir.base.errors import MirError
from mir.core.types import INT64, UNKNOWN, TensorType
from mir.core.value import Value
from mir.importing.attributes import UnsupportedError

from .graphs import FileNode

OLDEST_OPSET = 7
NEWEST_OPSET = 29


def check_opset(opsets: Mapping[str, int]) -> None:
    if not opsets:
        raise MirError("the model names no opset, so it may be cut short. Export or download it again.")
    for domain, version in opsets.items():
        if not 0 < version < 2**31:
            raise MirError(f"the domain '{domain}' has the version {version}. Export the model again.")
    newest = max(NEWEST_OPSET, onnx.defs.onnx_opset_version())
    if opsets.get("", 1) > newest:
        raise MirError(f"it uses opset {opsets['']}, and the newest is {newest}. Export it for an older one.")


@functools.lru_cache(maxsize=4096)
def schema_for(domain: str, op_type: str, opset: int) -> OpSchema | None:
    try:
        return onnx.defs.get_schema(op_type, opset, domain)
    except onnx.defs.SchemaError:
        return None


def check_version(op_type: str, opset: int) -> None:
    """Outside the opsets that we know, an op runs only if it means there what it means inside."""
    if not OLDEST_OPSET <= opset <= NEWEST_OPSET:
        known = min(max(opset, OLDEST_OPSET), NEWEST_OPSET)
        theirs, ours = schema_for("", op_type, opset), schema_for("", op_type, known)
        if theirs is None or ours is None or theirs.since_version != ours.since_version:
            raise UnsupportedError(
                f"it differs in opset {opset}; convert the model to opset {known} with onnx.version_converter"
            )


def _has_body(schema: Any) -> bool:
    return bool(schema.function_opset_versions or schema.context_dependent_function_opset_versions)


def ops_with_bodies() -> set[str]:
    return {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain and _has_body(schema)}


def function_body(
    schema: Any,
    opset: int,
    source: FileNode,
    attributes: Mapping[str, AttributeProto],
    inputs: Sequence[Value | None],
) -> FunctionProto:
    """The spec's definition of an op in terms of others. OpSchema's type stubs lack these methods."""

    def nearest(versions: Sequence[int]) -> int:
        return max((version for version in versions if version <= opset), default=min(versions))

    if versions := schema.context_dependent_function_opset_versions:
        types = [_type_proto(value).SerializeToString() for value in inputs]
        node = NodeProto(op_type=schema.name, output=source.outputs, attribute=attributes.values())
        node.input.extend("" if value is None else name for name, value in zip(source.inputs, inputs))
        for attribute, name in zip(node.attribute, attributes):
            attribute.name = name  # A function's argument has the caller's name for it.
        try:
            data = schema.get_context_dependent_function_with_opset_version(
                nearest(versions), node.SerializeToString(), types
            )
        except onnx.shape_inference.InferenceError as error:
            raise ValueError(error) from error  # which the importer reports as a malformed node
    elif versions := schema.function_opset_versions:
        data = schema.get_function_with_opset_version(nearest(versions))
    else:
        raise UnsupportedError("mir does not know this op")
    if not data:
        raise UnsupportedError("ONNX defines no body for these attributes and operands")
    return FunctionProto.FromString(data)


def _type_proto(value: Value | None) -> TypeProto:
    if value is None:
        return TypeProto()
    dims = None if value.shape is None else [dim if isinstance(dim, int) else None for dim in value.shape]
    proto = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.known_dtype), dims)
    for container in reversed(value.type.containers):
        wrap = helper.make_sequence_type_proto if container == "sequence" else helper.make_optional_type_proto
        proto = wrap(proto)
    return proto


def implied_type(schema: OpSchema, inputs: Sequence[Value | None], index: int) -> TensorType:
    """The dtype of a result, where the op's signature fixes it or ties it to an operand's."""
    formal = schema.outputs[min(index, len(schema.outputs) - 1)]
    if formal.types == {"tensor(int64)"}:
        return TensorType(INT64, None)
    for parameter, value in zip(schema.inputs, inputs):
        if value is not None and parameter.type_str == formal.type_str and formal.is_homogeneous:
            return TensorType(value.dtype, None, containers=value.type.containers)
    return UNKNOWN
