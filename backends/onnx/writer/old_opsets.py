"""Opsets 7 to 12. The rules write nodes as opset 13 has them, and each is translated as it is made."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import onnx
from onnx import helper

from mir.base.errors import MirError
from mir.core.types import Array

from .nodes import OnnxNode, Tensor

BASE_OPSET = 13

# The opset in which they became inputs, and the attributes that the inputs after the first were until then.
_FORMER_ATTRIBUTES: dict[str, tuple[int, Sequence[str]]] = {
    "Squeeze": (13, ["axes"]),
    "Unsqueeze": (13, ["axes"]),
    "ReduceSum": (13, ["axes"]),
    "Split": (13, ["split"]),
    "Clip": (11, ["min", "max"]),
    "Pad": (11, ["pads", "value"]),
    "Slice": (10, ["starts", "ends", "axes", "steps"]),
    "TopK": (10, ["k"]),
}
_SCALAR_ATTRIBUTES = {"min": float, "max": float, "value": float, "k": int}
# Before these opsets they meant something else: Scan had a batch axis, and Max and Min did not broadcast.
_CHANGED_MEANING = {"Scan": 9, "Max": 8, "Min": 8}


def downgrade(node: OnnxNode, opset: int) -> list[OnnxNode]:
    """The nodes that do in `opset` what `node` does in opset 13. Raises a MirError if there are none."""
    if opset < 12 and node.op_type in ("LessOrEqual", "GreaterOrEqual"):
        tests = [
            OnnxNode(op_type, node.inputs, [Tensor()], {}, node.name)
            for op_type in (node.op_type.removesuffix("OrEqual"), "Equal")
        ]
        return [*tests, OnnxNode("Or", [test.outputs[0] for test in tests], node.outputs, {}, node.name)]
    if node.op_type == "Resize":
        _downgrade_resize(node, opset)
    elif node.op_type == "ScatterElements" and opset < 11:
        node.op_type = "Scatter"
    elif opset < _FORMER_ATTRIBUTES.get(node.op_type, (0,))[0]:
        _inputs_to_attributes(node, opset)
    if opset < _CHANGED_MEANING.get(node.op_type, 0) or not onnx.defs.has(node.op_type, opset, ""):
        _refuse(node, opset)
    schema = onnx.defs.get_schema(node.op_type, opset)
    for name in node.attributes.keys() - schema.attributes.keys():
        if not _is_default(node.op_type, name, node.attributes.pop(name)):
            _refuse(node, opset)
    if len(node.outputs) > schema.max_output:
        _refuse(node, opset)
    return [node]


def check_types(outline: onnx.ModelProto) -> None:
    """Raises a MirError if a node has a dtype that it took up only in a later opset."""
    try:
        onnx.shape_inference.infer_shapes(outline, check_type=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise MirError(
            f"this model needs opset {BASE_OPSET} or later ({error}). Choose that opset, or none."
        ) from None


def _refuse(node: OnnxNode, opset: int) -> NoReturn:
    raise MirError(f"opset {opset} has no form for this {node.op_type}. Choose opset {BASE_OPSET}, or none.")


def _is_default(op_type: str, name: str, value: Any) -> bool:
    attribute = onnx.defs.get_schema(op_type, BASE_OPSET).attributes.get(name)
    if attribute is None or not attribute.default_value.type:
        return False
    return bool(helper.get_attribute_value(attribute.default_value) == value)


def _array(node: OnnxNode, opset: int, tensor: Tensor | None) -> Array:
    if tensor is None or tensor.array is None:
        _refuse(node, opset)
    return tensor.array


def _inputs_to_attributes(node: OnnxNode, opset: int) -> None:
    if node.op_type == "Clip":
        node.attributes |= {"min": -np.inf, "max": np.inf}  # the defaults would clip an infinity
    for name, tensor in zip(_FORMER_ATTRIBUTES[node.op_type][1], node.inputs[1:]):
        if tensor is not None:
            array = _array(node, opset, tensor)
            scalar = _SCALAR_ATTRIBUTES.get(name)
            node.attributes[name] = array.tolist() if scalar is None else scalar(array.item())
            if scalar is float and float(np.float32(array.item())) != array.item():
                _refuse(node, opset)  # an attribute is a float32
    if set(node.attributes.pop("steps", ())) - {1}:
        _refuse(node, opset)
    node.inputs = node.inputs[:1]


def _downgrade_resize(node: OnnxNode, opset: int) -> None:
    x, region, scales, *sizes = node.inputs
    if opset >= 11:
        empty = Tensor(array=np.zeros(0, np.float32))
        node.inputs = [x, region or empty, scales or empty, *sizes]
        return
    mode, rounding = node.attributes["mode"], node.attributes["nearest_mode"]
    if sizes or mode == "cubic" or node.attributes["coordinate_transformation_mode"] != "asymmetric":
        _refuse(node, opset)
    known = None if scales is None else scales.array
    # Upsample only enlarges. The Resize of opset 10 rounds up along the axes that shrink.
    if opset < 10:
        fits = (mode == "linear" or rounding == "floor") and (known is None or (known >= 1).all())
    elif mode == "nearest":
        fits = known is not None and {"floor": known >= 1, "ceil": known <= 1}.get(rounding, known == 1).all()
    else:
        fits = True
    if not fits:
        _refuse(node, opset)
    node.op_type = "Resize" if opset == 10 else "Upsample"
    node.inputs, node.attributes = [x, scales], {"mode": mode}
    if opset < 9:
        node.inputs, node.attributes["scales"] = [x], _array(node, opset, scales).tolist()
