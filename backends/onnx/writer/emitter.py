"""The base of every family's writing rules: opsets, nodes, constants and decompositions."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import FunctionProto, helper

from mir import MirError, Operation, Value, Visitor, ops
from mir.core.attributes import hashable
from mir.core.types import Array, is_float
from mir.graph.decompositions import decomposition_of, has_decomposition

from ..file.graphs import FunctionKey
from .nodes import OnnxGraph, OnnxNode, Tensor
from .old_opsets import BASE_OPSET, downgrade

Written = Tensor | Sequence[Tensor]
_SHARED_CONSTANT_BYTES = 256


def element_type(dtype: DTypeLike) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def came_from(op: Operation, op_type: str) -> bool:
    return op.origin is not None and op.origin.op_type == op_type


class Emitter(Visitor[Written]):
    """A rule takes an op and the tensors of its operands, and gives the tensors of its results."""

    def __init__(self, opset: int, *, is_trial: bool = False) -> None:
        self.is_trial = is_trial  # only run to learn `default_opset`
        self.opset = opset
        self._wanted_opset = BASE_OPSET  # the lowest at which nothing so far is decomposed
        self.required_opset = BASE_OPSET
        self.advisable_opset = opset
        self.runs_in_onnxruntime = True
        self.domains: dict[str, int] = {}
        self.functions: dict[FunctionKey, FunctionProto] = {}  # that Foreign ops call
        self.body = OnnxGraph()
        self.node_name = ""
        self.tensors: dict[Value, Tensor] = {}  # lets a rule write several ops as one node
        self._small_constants: dict[Hashable, Tensor] = {}

    # Opsets

    @property
    def default_opset(self) -> int:
        return max(self.required_opset, min(self._wanted_opset, self.advisable_opset))

    def prefer_before(self, opset: int) -> None:
        """By default, decompose ops sooner than reach `opset`."""
        self.advisable_opset = min(self.advisable_opset, opset - 1)

    def needs_kernel(self, *, since: int = 0, before: int | None = None) -> None:
        """ONNX Runtime has the node's kernel only in these opsets, which the default one then is among."""
        self.required_opset = max(self.required_opset, since)
        if before is not None:
            self.prefer_before(before)
        self.runs_in_onnxruntime &= since <= self.opset and (before is None or self.opset < before)

    def since(self, opset: int) -> bool:
        """Whether a form that came with `opset` can be used. Asking makes it count for the default."""
        self._wanted_opset = max(self._wanted_opset, opset)
        return self.opset >= opset

    def require(self, opset: int, what: str = "it") -> None:
        self.required_opset = max(self.required_opset, opset)
        if not self.since(opset):
            raise MirError(f"ONNX has no form for {what} before opset {opset}. Choose that opset, or none.")

    def refuse(self, what: str, remedy: str = "") -> NoReturn:
        raise MirError(f"ONNX cannot express {what}. {remedy}".strip())

    # Ops without a form of their own

    def write_op(self, op: Operation, operands: Sequence[Tensor]) -> Sequence[Tensor]:
        """The tensors of the op's results, in whichever way it can be written."""
        raise NotImplementedError

    def decomposed(self, op: Operation, *operands: Tensor | None) -> list[Tensor]:
        """Writes the op's shared decomposition in its place, or refuses it if it has none."""
        if not has_decomposition(op):
            remedy = (
                "Rewrite it into standard ops" if op.is_builtin else "Give a Custom op a `decompose` method"
            )
            self.refuse(f"this op at opset {self.opset}", f"{remedy} first.")
        graph = decomposition_of(op)
        self.tensors.update(zip(graph.inputs, filter(None, operands), strict=True))
        for part in graph.operations:
            part.name = op.name
            results = self.write_op(part, [self.tensors[x] for x in part.inputs])
            self.tensors.update(zip(part.outputs, results, strict=True))
        return [self.tensors[result] for result in graph.outputs]

    def visit_Operation(self, op: Operation, *operands: Tensor) -> Written:
        return self.decomposed(op, *operands)

    # Nodes

    def nodes(self, op_type: str, count: int, *inputs: Tensor | None, **attributes: Any) -> list[Tensor]:
        outputs = [Tensor() for _ in range(count)]
        given = {name: value for name, value in attributes.items() if value is not None}
        node = OnnxNode(op_type, inputs, outputs, given, self.node_name)
        self.body.nodes += [node] if self.opset >= BASE_OPSET else downgrade(node, self.opset)
        return outputs

    def node(self, op_type: str, *inputs: Tensor | None, **attributes: Any) -> Tensor:
        return self.nodes(op_type, 1, *inputs, **attributes)[0]

    @contextmanager
    def inside(self, body: OnnxGraph) -> Iterator[OnnxGraph]:
        outer, self.body = self.body, body
        yield body
        self.body = outer

    # Constants

    def constant(self, data: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
        with np.errstate(over="ignore"):  # a bound past float16's range is an infinity
            array: Array = np.asarray(data, dtype)
        if array.nbytes > _SHARED_CONSTANT_BYTES:
            return Tensor(array=array)
        return self._small_constants.setdefault(hashable(array), Tensor(array=array))

    def ints(self, numbers: ArrayLike) -> Tensor:
        return self.constant(numbers, np.int64)

    def number(self, number: float, op: Operation) -> Tensor:
        """A scalar of the dtype that `op` computes in."""
        return self.constant(number, op.inputs[0].known_dtype)

    @staticmethod
    def may_be_real(value: Value) -> bool:
        """After a Foreign op the dtype can be unknown."""
        return value.dtype is None or is_float(value.known_dtype)

    # Common steps

    def cast(self, x: Tensor, dtype: DTypeLike) -> Tensor:
        return self.node("Cast", x, to=element_type(dtype))

    def transpose(self, x: Tensor, permutation: Sequence[int]) -> Tensor:
        if list(permutation) == sorted(permutation):
            return x
        if x.array is not None:
            return Tensor(x.name, x.array.transpose(permutation))
        return self.node("Transpose", x, perm=list(permutation))

    def transpose_operand(self, value: Value, x: Tensor, permutation: Sequence[int]) -> Tensor:
        """A weight that others read too is stored once, and the runtime transposes it as it loads."""
        if x.array is None or value.use_count == 1 or x.array.nbytes <= _SHARED_CONSTANT_BYTES:
            return self.transpose(x, permutation)
        key = x, tuple(permutation)
        if key not in self.body.shared:
            self.body.shared[key] = self.node("Transpose", x, perm=list(permutation))
        return self.body.shared[key]

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        """With ONNX's meaning: a 0 keeps the dim."""
        return self.node("Reshape", x, self.ints(shape))

    def unsqueeze(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        if x.array is not None:
            return self.constant(np.expand_dims(x.array, tuple(axes)))
        return self.node("Unsqueeze", x, self.ints(axes)) if axes else x

    def concat(self, parts: Sequence[Tensor]) -> Tensor:
        """Join vectors of sizes."""
        arrays = [part.array for part in parts if part.array is not None]
        if len(arrays) == len(parts):
            return self.constant(np.concatenate(arrays))
        return self.node("Concat", *parts, axis=0)

    def dims(self, x: Tensor, axes: int | Sequence[int]) -> Tensor:
        """One dim as a scalar, or several as a vector."""
        return self.node("Gather", self.node("Shape", x), self.ints(axes))

    def arange(self, stop: Tensor) -> Tensor:
        return self.node("Range", self.ints(0), stop, self.ints(1))

    def reduce(self, op_type: str, x: Tensor, axes: Sequence[int], *, keep_dims: bool = True) -> Tensor:
        if op_type == "ReduceSum" or self.opset >= 18:
            return self.node(op_type, x, self.ints(axes), keepdims=int(keep_dims))
        return self.node(op_type, x, axes=list(axes), keepdims=int(keep_dims))

    def to_channels_first(self, op: ops.Spatial, x: Tensor) -> Tensor:
        if op.data_format == "NCHW":
            return x
        return self.transpose(x, [0, op.x.rank - 1, *range(1, op.x.rank - 1)])

    def from_channels_first(self, op: ops.Spatial, y: Tensor) -> Tensor:
        return y if op.data_format == "NCHW" else self.transpose(y, [0, *range(2, op.x.rank), 1])
