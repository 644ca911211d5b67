"""Where per-axis and block scales lie after an op has moved the elements that they belong to."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from mir import ops
from mir.base.errors import MirError
from mir.core.operation import Operation
from mir.core.quantization import Quantization
from mir.core.types import Array, Shape, TensorType
from mir.core.value import Value
from mir.core.visitor import Visitor
from mir.symbolic.dim import all_static, product

Carried = Sequence[Quantization]


class ScalesLostError(MirError):
    """No Quantization describes the result of an op on a tensor that has many scales."""


def with_scales_carried(op: Operation, types: list[TensorType]) -> list[TensorType]:
    """Shape rules hand on their operand's quantization as it is, which is right only for a single scale."""
    if all(type.quantization is None or type.quantization.is_per_tensor for type in types):
        return types
    source = op.inputs[0].quantization if op.inputs else None
    if source is None or source.axis is None or op.quantization is not None:
        return types
    if op.ignores_quantization or (op.takes_containers and not isinstance(op, ops.ConcatSequence)):
        return types  # it passes tensors on whole
    carried = _ScaleRules(op, source, source.axis, types).visit(op)
    return [*(replace(type, quantization=new) for type, new in zip(types, carried)), *types[len(carried) :]]


class _ScaleRules(Visitor[Carried]):
    def __init__(self, op: Operation, source: Quantization, axis: int, types: Sequence[TensorType]) -> None:
        self.op = op
        self.source = source
        self.axis = axis
        self.types = types

    def visit_Operation(self, op: Operation, *arguments: Any) -> Carried:
        self._refuse()

    def visit_Custom(self, op: ops.Custom) -> Carried:
        return ()

    def visit_Transpose(self, op: ops.Transpose) -> Carried:
        return [self.source.transposed(op.permutation)]

    def visit_View(self, op: ops.View) -> Carried:
        old, new = self._shapes()
        block, size = self.source.block_size, old[self.axis]
        for axis, new_size in enumerate(new):
            if product(new[axis + 1 :]) != product(old[self.axis + 1 :]):
                continue
            if block is None and new_size == size:
                return [self._changed(lambda each: each, axis)]
            sizes = all_static([*new, size])
            if block and sizes and (new_size == size or sizes[axis] % block == sizes[-1] % block == 0):
                counts = [*sizes[:axis], -(-sizes[axis] // block), *sizes[axis + 1 : -1]]
                return [self._changed(lambda each: each.reshape(counts), axis)]  # noqa: B023
        if self.source.scales.size == 1 and block is None:
            return [self._changed(lambda each: each, None)]
        self._refuse()

    def visit_Broadcast(self, op: ops.Broadcast | ops.Tile) -> Carried:
        old, new = self._shapes()
        axis = self.axis + len(new) - len(old)
        if self.source.block_size is not None or new[axis] != old[self.axis]:
            self._refuse()
        return [self._changed(lambda each: each, axis)]

    visit_Tile = visit_Broadcast

    def visit_Slice(self, op: ops.Slice) -> Carried:
        result = self.source
        for place, axis in enumerate(op.axes):
            if self._varies_along(axis):
                limits = [self._numbers(operand).reshape(-1)[place] for operand in op.inputs[1:]]
                result = self._taken(result, axis, np.arange(self._size(axis))[slice(*limits)])
        return [result]

    def visit_Split(self, op: ops.Split) -> Carried:
        if not self._varies_along(op.axis):
            return ()
        parts = np.split(np.arange(self._size(op.axis)), np.cumsum(self._numbers(op.sizes))[:-1])
        return [self._taken(self.source, op.axis, part) for part in parts]

    def visit_Gather(self, op: ops.Gather) -> Carried:
        if op.indices.shape is None or op.batch_dims:
            self._refuse()
        axis = self.axis + (op.indices.rank - 1 if op.axis < self.axis else 0)
        if not self._varies_along(op.axis):
            return [self._changed(lambda each: each, axis)]
        indices = self._numbers(op.indices) % max(self._size(op.axis), 1)
        if op.axis != self.axis:
            return [self._changed(lambda each: each.take(indices, op.axis), axis)]
        if indices.ndim == 0 and self.source.block_size is None:
            return [self._changed(lambda each: each[indices], None)]
        return [self._taken(self.source, op.axis, indices)]

    def visit_Concat(self, op: ops.Concat) -> Carried:
        source, parts = self.source, [value.quantization for value in op.values if value.quantization]
        if len(parts) < len(op.values) or len({(q.dtype, q.axis, q.block_size) for q in parts}) > 1:
            self._refuse()
        if not self._varies_along(op.axis):
            return () if len(set(parts)) == 1 else self._refuse()
        if source.block_size and op.axis == self.axis:
            sizes = all_static([value.dims[op.axis] for value in op.values[:-1]])
            if sizes is None or any(size % source.block_size for size in sizes):
                self._refuse()
        along = op.axis if source.block_size else 0
        scales = np.concatenate([part.scales for part in parts], along)
        zero_points = np.concatenate([part.zero_points for part in parts], along)
        return [Quantization(source.dtype, scales, zero_points, self.axis, source.block_size)]

    def _taken(self, source: Quantization, axis: int, indices: Array) -> Quantization:
        """That of the elements at some indices along an axis."""
        block = source.block_size
        if indices.ndim != 1 or not indices.size:
            self._refuse()
        if block is not None and axis == self.axis:
            blocks, indices = indices // block, indices[::block] // block
            if not np.array_equal(blocks, indices[np.arange(len(blocks)) // block]):
                self._refuse()
        scales, zero_points = (
            each.take(indices, axis if block else 0) for each in (source.scales, source.zero_points)
        )
        return Quantization(source.dtype, scales, zero_points, self.axis, block)

    def _changed(self, change: Callable[[Array], Array], axis: int | None) -> Quantization:
        source = self.source
        return Quantization(
            source.dtype, change(source.scales), change(source.zero_points), axis, source.block_size
        )

    def _varies_along(self, axis: int) -> bool:
        return axis == self.axis or self.source.block_size is not None

    def _shapes(self) -> tuple[Shape, Shape]:
        old, new = self.op.inputs[0].shape, self.types[0].shape
        if old is None or new is None:
            self._refuse()
        return old, new

    def _size(self, axis: int) -> int:
        size = self._shapes()[0][axis]
        return size if isinstance(size, int) else self._refuse()

    def _numbers(self, value: Value) -> Array:
        if (array := value.constant) is not None:
            return array
        numbers = None if value.type.contents is None else all_static(value.type.contents)
        return self._refuse() if numbers is None else np.reshape(numbers, all_static(value.dims) or ())

    def _refuse(self) -> NoReturn:
        kind = "for each index" if self.source.block_size is None else "in blocks"
        raise ScalesLostError(
            f"{self.op.label} moves the elements of '{self.op.inputs[0].name}' away from their scales, which "
            f'lie {kind} along axis {self.axis}. Dequantize it first, or give the op arithmetic="onnx".'
        )
