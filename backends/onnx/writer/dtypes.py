"""Which dtypes a node takes, and ops computed in a wider dtype where theirs is not among them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

import ml_dtypes
import numpy as np
import onnx

from mir import Graph, Operation, ops
from mir.core.types import DType, is_float

from .emitter import Emitter, element_type
from .nodes import Node, Tensor

_BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
# ONNX allows these ops on more integer types than ONNX Runtime has kernels for.
_MISSING_KERNELS = {
    op_type: dtypes.split()
    for op_types, dtypes in {
        "Clip Max Min Pad Where": "int16 uint16",
        "ArgMax ArgMin CumSum ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum TopK": (
            "int16 uint16 uint32"
        ),
        "Einsum NonZero": "int8 uint8 int16 uint16 uint32",
        "Unique": "bool uint8 int16 uint16 int32 uint32",
        "DepthToSpace SpaceToDepth": "bool int16 uint16 int32 uint32",
    }.items()
    for op_type in op_types.split()
}
# On integers, these give the same in a float type that holds every value.
_EXACT_IN_FLOATS = (
    ops.AdaptiveMaxPool,
    ops.Ceil,
    ops.Floor,
    ops.IsNaN,
    ops.MaxPool,
    ops.PixelRearrange,
    ops.Round,
)
# Their dtypes are their meaning, so their own rules see to them.
_NEVER_WIDENED = (ops.Bitcast, ops.Cast, ops.ControlFlow, ops.Foreign, ops.LinearQuantization)


@cache
def _is_legal(op_type: str, slot: int, dtype: DType, opset: int) -> bool:
    formals = onnx.defs.get_schema(op_type, opset, "").inputs
    name = onnx.TensorProto.DataType.Name(element_type(dtype)).lower()
    return f"tensor({name})" in formals[min(slot, len(formals) - 1)].types


def _wider_dtypes(op: Operation, dtype: DType) -> list[DType]:
    names = ["float32"] if is_float(dtype) else ["int32", "int64"]
    if isinstance(op, _EXACT_IN_FLOATS):
        names += ["float32", "float64"] if dtype.itemsize < 4 else ["float64"]
    return [wide for wide in map(np.dtype, names) if wide.itemsize > dtype.itemsize]


class Widening(Emitter):
    def write_in_a_dtype_that_runs(self, op: Operation, operands: Sequence[Tensor]) -> Sequence[Tensor]:
        """Nodes of an attempt that is given up go unused, and are pruned."""
        results, illegal, unsupported = self._attempt(op, operands)
        narrow = illegal or unsupported
        if not narrow:
            return results
        for wide in _wider_dtypes(op, narrow[0]):
            twin = _with_operands_as(op, narrow[0], wide)
            widened = [
                x if old.dtype == new.dtype else self.cast(x, wide)
                for x, old, new in zip(operands, op.inputs, twin.inputs, strict=True)
            ]
            wide_results, *faults = self._attempt(twin, widened)
            if not any(faults):
                return [
                    y if old.dtype == new.dtype else self.cast(y, old.known_dtype)
                    for y, old, new in zip(wide_results, op.outputs, twin.outputs, strict=True)
                ]
        if illegal:
            self.refuse(f"this op on {illegal[0].name} at opset {self.opset}", "Cast its operands first.")
        return results

    def _attempt(
        self, op: Operation, operands: Sequence[Tensor]
    ) -> tuple[Sequence[Tensor], list[DType], list[DType]]:
        """The results; the dtypes that ONNX forbids its nodes; and those that ONNX Runtime lacks."""
        first = len(self.body.nodes)
        written = self.visit(op, *operands)
        results = [written] if isinstance(written, Tensor) else written
        if isinstance(op, _NEVER_WIDENED) or any(
            value.dtype is None or value.type.containers for value in (*op.inputs, *op.outputs)
        ):
            return results, [], []
        dtypes = {x: self.dtype_of(value) for x, value in zip(operands, op.inputs, strict=True)}
        if any(value.quantization is not None for value in op.inputs):
            return results, [], []  # it reads float32, or only moves the stored integers
        nodes = self.body.nodes[first:]
        if len(nodes) > 1 and self.opset < 22 and _BFLOAT16 in dtypes.values():
            return (
                results,
                [_BFLOAT16],
                [],
            )  # few ops took it, and the dtypes between the nodes are not tracked
        reads = [read for node in nodes for read in _reads(node, dtypes)]
        return (
            results,
            [dtype for op_type, slot, dtype in reads if not _is_legal(op_type, slot, dtype, self.opset)],
            [dtype for op_type, _, dtype in reads if dtype.name in _MISSING_KERNELS.get(op_type, ())],
        )


def _reads(node: Node, dtypes: Mapping[Tensor, DType]) -> list[tuple[str, int, DType]]:
    """The node's inputs whose dtypes are known: the op's operands, and constants."""
    return [
        (node.op_type, slot, dtypes[x] if x.array is None else x.array.dtype)
        for slot, x in enumerate(node.inputs)
        if x is not None and (x in dtypes or x.array is not None)
    ]


def _with_operands_as(op: Operation, narrow: DType, wide: DType) -> Operation:
    scratch = Graph()
    twin = op.copy_with_inputs(
        scratch.typed_input(None, replace(x.type, dtype=wide) if x.dtype == narrow else x.type)
        for x in op.inputs
    )
    scratch.add(twin)
    return twin
