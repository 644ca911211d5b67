"""What every family of emitters shares: the tensor of each value, and the dtype in which it is held."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.quantization import Quantization
from mir.core.types import DType, is_float
from mir.core.value import Value
from mir.core.visitor import Visitor

from ..kernels import FLOAT32, INT32, INT64, carrier, has_quantized_kernel
from ..model import Subgraph, Tensor
from ..ranges import Ranges
from .tensors import SubgraphBuilder, with_shifted_zero_point

Tensors = Tensor | Sequence[Tensor]


@dataclass
class Target:
    """What holds for the whole file."""

    is_circle: bool
    prefers_int8: bool = False
    """Whether tensors that are quantized to uint8 are held as int8 inside the model."""
    ranges: Ranges = field(default_factory=Ranges)
    initializer: SubgraphBuilder = field(default_factory=lambda: SubgraphBuilder("initialize"))
    """Gives each variable its first value."""

    def held(self, scheme: Quantization) -> Quantization:
        is_shifted = self.prefers_int8 and scheme.dtype == np.uint8 and not scheme.block_size
        return with_shifted_zero_point(scheme, np.dtype(np.int8)) if is_shifted else scheme


class Emitter(Visitor[Tensors]):
    """`visit_X(op)` adds the operators for a legal op, and gives a tensor for each of its results.

    Inside the model, narrow floats are held as float32, and int64 as int32 where its range allows.
    """

    def __init__(self, name: str, target: Target) -> None:
        self.target = target
        self.b = SubgraphBuilder(name)
        self.tensors: dict[Value, Tensor] = {}

    def emit_ops(self, operations: Sequence[Operation], inputs: Mapping[Value, Tensor]) -> None:
        """Add these ops, given the tensors of the other values that they read."""
        raise NotImplementedError

    def finish(self, outputs: Sequence[Tensor]) -> Subgraph:
        raise NotImplementedError

    def held_dtype(self, value: Value) -> DType:
        dtype = value.known_dtype
        if value.quantization is not None:
            return self.target.held(value.quantization).dtype
        if is_float(dtype) and dtype.itemsize < 4:
            return FLOAT32
        return INT32 if dtype == INT64 and self.target.ranges.of(value).fits_int32 else dtype

    def read(self, value: Value, dtype: DType | None = None) -> Tensor:
        """The value's tensor in a dtype that holds it, by default the one inside the model."""
        x, dtype = self.tensors[value], self.held_dtype(value) if dtype is None else dtype
        if x.quantization is not None and x.dtype != dtype and dtype.itemsize == 1:
            return self.b.shifted(x, dtype)
        return self.b.converted(x, dtype)

    def exact(self, value: Value) -> Tensor:
        """The value's tensor in the dtype that the graph declares, neither narrowed nor widened."""
        return self.read(value, value.known_dtype)

    def int32(self, value: Value) -> Tensor:
        """For sizes and positions, which cannot be valid without fitting."""
        return self.read(value, INT32)

    def result(self, value: Value, dtype: DType | None = None) -> Tensor:
        """A new tensor for a value."""
        dtype = self.held_dtype(value) if dtype is None else dtype
        scheme = value.quantization and self.target.held(value.quantization)
        return Tensor(dtype, value.dims, scheme if scheme and scheme.dtype == dtype else None)

    def working_dtype(self, name: str, values: Sequence[Value]) -> DType:
        """The dtype in which the operator takes these values, which share one in the graph."""
        held = max(map(self.held_dtype, values), key=lambda dtype: dtype.itemsize)
        if values[0].quantization is not None and has_quantized_kernel(name, held):
            return held
        return carrier(name, held, values[0].quantization)

    def apply_all(
        self, name: str, op: Operation, operands: Sequence[Value | Tensor | None], /, **options: Any
    ) -> list[Tensor]:
        """One operator for an op. The Values among the operands are its data, and share a dtype."""
        data = [x for x in operands if isinstance(x, Value)]
        alike = [y for y in op.outputs if y.dtype == data[0].dtype and not isinstance(op, ops.Comparison)]
        dtype = self.working_dtype(name, data + alike)
        inputs = [self._widened(x, dtype) if isinstance(x, Value) else x for x in operands]
        outputs = [self.result(y, dtype if y in alike else None) for y in op.outputs]
        self.b.add_all(name, inputs, outputs, **options)
        return [self._narrowed(tensor, y) for tensor, y in zip(outputs, op.outputs, strict=True)]

    def apply(self, name: str, op: Operation, /, *operands: Value | Tensor | None, **options: Any) -> Tensor:
        """By default on all the op's operands."""
        return self.apply_all(name, op, operands or op.inputs, **options)[0]

    def _widened(self, value: Value, dtype: DType) -> Tensor:
        return (
            self.read(value, dtype)
            if value.quantization is None
            else self.b.converted(self.read(value), dtype)
        )

    def _narrowed(self, tensor: Tensor, value: Value) -> Tensor:
        """Narrow integers wrap around, and quantized ones get their scale back."""
        held = self.result(value)
        if tensor.dtype == held.dtype or value.dtype == INT64:
            return tensor
        return self.b.add("CAST", [tensor], held)

    @staticmethod
    def numbers(value: Value) -> list[int] | None:
        array = value.constant
        return None if array is None else [int(number) for number in array.reshape(-1)]
