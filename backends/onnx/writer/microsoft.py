"""Ops on quantized tensors that stay one node: QLinear ops go back as they came, and weights stay in blocks.

Most of these nodes are of ONNX Runtime's own domain. In standard ops they would cost more.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from mir import Operation, Quantization, Value, ops
from mir.core.types import Array, as_dtype
from mir.core.weights import pack, packed_bits
from mir.integer.products import integer_product
from mir.shapes.quantization import real_dtype_of

from .emitter import came_from
from .integer import IntegerRules
from .linear import LinearRules
from .nodes import OnnxNode, Tensor

_DOMAIN = "com.microsoft"
_PRODUCTS: dict[str, type[Operation]] = {
    "QLinearConv": ops.Conv,
    "QLinearMatMul": ops.MatMul,
    "QGemm": ops.FullyConnected,
}
# The node for each op, and the attributes that they share.
_QLINEAR: dict[type[Operation], tuple[str, tuple[str, ...]]] = {
    ops.Add: ("QLinearAdd", ()),
    ops.Mul: ("QLinearMul", ()),
    ops.Select: ("QLinearWhere", ()),
    ops.Sigmoid: ("QLinearSigmoid", ()),
    ops.LeakyRelu: ("QLinearLeakyRelu", ("alpha",)),
    ops.Softmax: ("QLinearSoftmax", ("axis",)),
    ops.GlobalAvgPool: ("QLinearGlobalAveragePool", ()),
    ops.Concat: ("QLinearConcat", ("axis",)),
}
_BLOCK_SIZES = (16, 32, 64, 128, 256)
_BLOCK_DTYPES = ("int2", "uint2", "int4", "uint4", "int8", "uint8")


def operator_for(op: Operation) -> str | None:
    """The type of the one node that the op is written as. None where it takes QDQ form."""
    if not op.computes_in_floats:
        return None
    if _blocked_weight(op) is not None:
        return "GatherBlockQuantized" if isinstance(op, ops.Gather) else "MatMulNBits"
    source, result = op.origin.op_type if op.origin else "", op.output.quantization
    if source in _PRODUCTS and isinstance(op, _PRODUCTS[source]) and (product := integer_product(op)):
        gives_floats = source == "QGemm" and result is None and (product.bias_is_in_sums or not op.inputs[2:])
        return source if product.multipliers is not None or gives_floats else None
    if type(op) not in _QLINEAR or source != _QLINEAR[type(op)][0] or result is None:
        return None
    schemes = [value.quantization for value in (*op.data_operands, op.output)]
    return source if all(q and q.is_per_tensor and q.dtype == result.dtype for q in schemes) else None


def is_stored_in_blocks(value: Value) -> bool:
    """Whether the file holds it only as bytes, so that its own dtype calls for no opset."""
    return (
        bool(value.uses) and not value.is_output and all(_blocked_weight(op) is value for op, _ in value.uses)
    )


def _blocked_weight(op: Operation) -> Value | None:
    """The weight of an op on floats, if it is in blocks along the axis that ONNX Runtime's kernels take."""
    if isinstance(op, ops.FullyConnected | ops.MatMul):
        weight, axis = op.inputs[1], 0 if isinstance(op, ops.MatMul) else 1
    elif isinstance(op, ops.Gather) and op.axis == op.batch_dims == 0:
        weight, axis = op.x, 1
    else:
        return None
    scheme, constant = weight.quantization, weight.producer
    if scheme is None or scheme.axis != axis or scheme.block_size not in _BLOCK_SIZES or weight.rank != 2:
        return None
    if not isinstance(constant, ops.Constant) or came_from(constant, "DequantizeLinear"):
        return None  # a model in standard ops stays in them
    if isinstance(op, ops.Gather) and weight.dims[1] % scheme.block_size:
        return None
    are_floats = not any(x.quantization for x in (*op.inputs, op.output) if x is not weight)
    is_supported = scheme.dtype.name in _BLOCK_DTYPES and real_dtype_of(op) in (np.float32, np.float16)
    return weight if are_floats and is_supported else None


class MicrosoftRules(IntegerRules, LinearRules):
    def write_operator(self, op: Operation, op_type: str, operands: Sequence[Tensor]) -> Tensor:
        if (weight := _blocked_weight(op)) is not None:
            return self._on_blocks(op, weight, operands)
        # Each quantized tensor is followed by its scale and zero point.
        groups = [
            [x] if value.quantization is None else [x, *self.parameters(value.quantization)]
            for x, value in zip(operands, op.inputs, strict=True)
        ]
        result = [] if op.quantization is None else self.parameters(op.quantization)
        bias = operands[2] if op.sums_products and len(operands) > 2 else None
        if isinstance(op, ops.Conv):
            x, attributes = self.convolution_input(op, operands[0], groups[0][2])
            y = self.node(op_type, x, *groups[0][1:], *groups[1], *result, bias, **attributes)
            return self.from_channels_first(op, y)
        if isinstance(op, ops.MatMul):
            return self.node(op_type, *groups[0], *groups[1], *result)
        if isinstance(op, ops.FullyConnected):
            return self._microsoft_node(op_type, [*groups[0], *groups[1], bias, *result], transB=1)
        attributes = {name: op.attributes[name] for name in _QLINEAR[type(op)][1]}
        if isinstance(op, ops.Softmax):
            attributes["opset"] = 13
        if isinstance(op, ops.GlobalAvgPool):
            attributes["channels_last"] = op.data_format == "NHWC"
        inputs = [tensor for group in groups for tensor in group]
        return self._microsoft_node(
            op_type, [*result, *inputs] if isinstance(op, ops.Concat) else [*inputs, *result], **attributes
        )

    def _microsoft_node(self, op_type: str, inputs: Sequence[Tensor | None], **attributes: Any) -> Tensor:
        self.domains.setdefault(_DOMAIN, 1)
        given = {name: value for name, value in attributes.items() if value is not None}
        self.body.nodes.append(OnnxNode(op_type, inputs, [y := Tensor()], given, self.node_name, _DOMAIN))
        return y

    def _on_blocks(self, op: Operation, weight: Value, operands: Sequence[Tensor]) -> Tensor:
        scheme = weight.quantization
        assert scheme is not None
        if (weight, "blocks") not in self.body.shared:
            self._store_blocks(weight, scheme)
        codes, scales, zero_points = (
            self.body.shared.get((weight, part)) for part in ("blocks", "scales", "zero points")
        )
        assert codes is not None and scales is not None
        if scheme.real_dtype != real_dtype_of(op):
            scales = self.cast(scales, real_dtype_of(op))  # which the runtime does once, as it loads
        layout = {"bits": packed_bits(scheme.dtype) or 8, "block_size": scheme.block_size}
        outputs, inputs = weight.dims[:: 1 if scheme.axis else -1]
        if isinstance(op, ops.Gather):
            table = self.reshape(codes, [0, -1])
            return self._microsoft_node(
                "GatherBlockQuantized", [table, operands[1], scales, zero_points], **layout
            )
        return self._microsoft_node(
            "MatMulNBits",
            [operands[0], codes, scales, zero_points, None, *operands[2:]],
            N=outputs,
            K=inputs,
            accuracy_level=op.attributes.get("accuracy_level") or None,
            **layout,
        )

    def _store_blocks(self, weight: Value, scheme: Quantization) -> None:
        """As unsigned codes of (outputs, blocks, bytes), once for all the ops that read the weight."""
        assert isinstance(weight.producer, ops.Constant) and scheme.block_size is not None
        codes = weight.producer.value
        if scheme.axis == 0:
            codes, scheme = codes.T, scheme.transposed((1, 0))
        assert scheme.block_size is not None
        scales, shared = scheme.scales.astype(scheme.real_dtype, copy=False), self.body.shared
        filled = np.pad(_unsigned(codes).view(np.uint8), [(0, 0), (0, -codes.shape[1] % scheme.block_size)])
        blocks = _packed(filled.view(_unsigned(codes[:0]).dtype)).reshape(*scales.shape, -1)
        shared[weight, "blocks"] = Tensor(weight.name if weight.is_named else "", blocks)
        shared[weight, "scales"] = self.constant(scales)
        zero_points = _unsigned(scheme.zero_points)
        if np.any(zero_points.view(np.uint8) != _middle(zero_points)):
            shared[weight, "zero points"] = self.constant(_packed(zero_points))


def _middle(codes: Array) -> int:
    return 1 << ((packed_bits(codes.dtype) or 8) - 1)


def _unsigned(codes: Array) -> Array:
    """Signed integers move up by half their range."""
    if codes.dtype.name.startswith("u"):
        return codes
    shifted: Array = (codes.view(np.uint8) ^ _middle(codes)) & (2 * _middle(codes) - 1)
    return shifted.view(as_dtype(f"u{codes.dtype.name}"))


def _packed(rows: Array) -> Array:
    return np.ascontiguousarray(rows) if rows.dtype == np.uint8 else pack(rows)
