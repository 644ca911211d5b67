"""Which dtypes a node takes, and ops computed in a wider dtype where theirs is not among them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import ml_dtypes
import numpy as np
import onnx

from mir import Graph, Operation, Value, ops
from mir.core.types import DType, is_float
from mir.graph.decompositions import has_decomposition

from .emitter import Emitter, came_from, element_type
from .node_types import builtin_class
from .nodes import OnnxNode, Tensor

_BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
_HALVES = {np.dtype(np.float16), _BFLOAT16}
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
        "DepthToSpace SpaceToDepth": "bool int16 uint16 int32 uint32 int64",
        "Resize": "bool int16 uint16",
    }.items()
    for op_type in op_types.split()
}


_MOVING_NODES = (
    "Gather",
    "Pad",
    "Reshape",
    "Transpose",
    "Unsqueeze",
)  # whose result has their first input's dtype


@cache
def _is_legal(op_type: str, slot: int, dtype: DType, opset: int) -> bool:
    formals = onnx.defs.get_schema(op_type, opset, "").inputs
    name = onnx.TensorProto.DataType.Name(element_type(dtype)).lower()
    return f"tensor({name})" in formals[min(slot, len(formals) - 1)].types


def _wider_dtypes(op: Operation, dtype: DType) -> list[DType]:
    names = ["float32"] if is_float(dtype) else ["int32", "int64"]
    if op.keeps_scale or op.is_discontinuous:  # which gives the same in a float that holds every value
        names += ["float32", "float64"] if dtype.itemsize < 4 else ["float64"]
    return [wide for wide in map(np.dtype, names) if wide.itemsize > dtype.itemsize]


def _layer_dtypes(op: Operation) -> set[DType]:
    """The float dtypes of an op that has weights. ONNX wants them all alike, and mir's norms do not."""
    if op.ignores_quantization or not op.operands_in("weight"):
        return set()
    return {x.dtype for x in op.inputs if x.dtype is not None and is_float(x.dtype)}


def needs_float32(op: Operation) -> bool:
    """Whether ONNX Runtime lacks the op on 16-bit floats, or loses what mir's keeps."""
    if isinstance(op, ops.Attention):
        # In a row that is masked throughout, adding the mask would round the scores away.
        return op.mask is not None and op.mask.dtype in _HALVES and not came_from(op, "Attention")
    return isinstance(op, ops.Scatter) and op.combine != "replace" and op.x.dtype in _HALVES


class _Attempt(NamedTuple):
    results: Sequence[Tensor]
    illegal: Sequence[DType] = ()
    """The dtypes that ONNX forbids its nodes."""
    unsupported: Sequence[DType] = ()
    """Those that ONNX Runtime has no kernel for."""


class DtypeRules(Emitter):
    def write_in_a_dtype_that_runs(self, op: Operation, operands: Sequence[Tensor]) -> Sequence[Tensor]:
        """Writes the op in its own dtype or a wider one. The nodes of a failed attempt are pruned later."""
        if builtin_class(op).is_abstract:  # a user's op, of which its family's rule knows nothing
            return self.decomposed(op, *operands)
        if needs_float32(op):
            return self._attempt_as(op, operands, _HALVES, np.dtype(np.float32)).results
        if len(dtypes := _layer_dtypes(op)) > 1:
            common = np.dtype(np.float64 if np.dtype(np.float64) in dtypes else np.float32)
            return self._attempt_as(op, operands, dtypes, common).results
        attempt = self._attempt(op, operands)
        for narrow in (attempt.illegal or attempt.unsupported)[:1]:
            for wide in _wider_dtypes(op, narrow):
                widened = self._attempt_as(op, operands, {narrow}, wide)
                if not widened.illegal and not widened.unsupported:
                    return widened.results
        if attempt.illegal and has_decomposition(op):
            return self.decomposed(op, *operands)
        if attempt.illegal:
            self.refuse(f"this op on {attempt.illegal[0]} at opset {self.opset}", "Cast its operands first.")
        return attempt.results

    def _attempt_as(
        self, op: Operation, operands: Sequence[Tensor], narrow: Set[DType], wide: DType
    ) -> _Attempt:
        scratch = Graph()
        widened_op = op.copy_with_inputs(
            scratch.typed_input(None, replace(x.type, dtype=wide) if x.dtype in narrow else x.type)
            for x in op.inputs
        )
        scratch.add(widened_op)
        attempt = self._attempt(widened_op, self._recast(operands, op.inputs, widened_op.inputs))
        return attempt._replace(results=self._recast(attempt.results, widened_op.outputs, op.outputs))

    def _recast(
        self, tensors: Sequence[Tensor], olds: Sequence[Value], news: Sequence[Value]
    ) -> list[Tensor]:
        return [
            x if old.dtype == new.dtype else self.cast(x, new.known_dtype)
            for x, old, new in zip(tensors, olds, news, strict=True)
        ]

    def _attempt(self, op: Operation, operands: Sequence[Tensor]) -> _Attempt:
        first = len(self.body.nodes)
        written = self.visit(op, *operands)
        results = [written] if isinstance(written, Tensor) else written
        keeps_dtypes = op.ignores_quantization or isinstance(op, ops.Cast)  # they are its meaning
        if keeps_dtypes or any(
            value.dtype is None or value.type.containers for value in (*op.inputs, *op.outputs)
        ):
            return _Attempt(results)
        if any(value.quantization is not None for value in op.inputs):
            return _Attempt(results)  # it only moves the stored integers
        dtypes: dict[Tensor | None, DType] = {
            x: value.known_dtype for x, value in zip(operands, op.inputs, strict=True)
        }
        nodes = [node for node in self.body.nodes[first:] if not node.domain]
        if len(nodes) > 1 and self.opset < 22 and _BFLOAT16 in dtypes.values():
            # Few ops took it, and the dtypes between the nodes are not all tracked.
            return _Attempt(results, [_BFLOAT16])
        for node in nodes:
            if node.op_type in _MOVING_NODES and (source := node.inputs[0]) in dtypes:
                dtypes[node.outputs[0]] = dtypes[source]
        reads = [read for node in nodes for read in _reads(node, dtypes)]
        return _Attempt(
            results,
            [dtype for op_type, slot, dtype in reads if not _is_legal(op_type, slot, dtype, self.opset)],
            [dtype for op_type, _, dtype in reads if dtype.name in _MISSING_KERNELS.get(op_type, ())],
        )


def _reads(node: OnnxNode, dtypes: Mapping[Tensor | None, DType]) -> list[tuple[str, int, DType]]:
    """The node's inputs whose dtypes are known: the op's operands, moved or not, and constants."""
    return [
        (node.op_type, slot, dtypes[x] if x.array is None else x.array.dtype)
        for slot, x in enumerate(node.inputs)
        if x is not None and (x in dtypes or x.array is not None)
    ]
