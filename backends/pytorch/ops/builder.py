"""A Builder that knows PyTorch's numbers: promotion, and sizes that may be symbolic."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from mir import ops
from mir.core.types import DType, is_float
from mir.core.value import Value
from mir.graph.builder import Builder, Integer
from mir.graph.graph import Graph
from mir.importing.attributes import UnsupportedError
from mir.symbolic.condition import Condition
from mir.symbolic.dim import Size

from .promotion import FLOAT32, result_type

Scalar = Value | float
"""A tensor, a Python number, or a Python number that is known only when the graph runs."""
Ints = Integer | Sequence[Integer]
"""PyTorch takes one number for a list of equal ones."""

_ON_INTS: dict[type[ops.Binary], Callable[[int, int], int]] = {
    ops.Add: operator.add,
    ops.Sub: operator.sub,
    ops.Mul: operator.mul,
    ops.FloorDiv: operator.floordiv,
    ops.Mod: operator.mod,
    ops.Min: min,
    ops.Max: max,
}


def listed(items: Any) -> list[Any]:
    if items is None:
        return []
    return list(items) if isinstance(items, Sequence) else [items]


def wrap_axis(dim: int, rank: int) -> int:
    if not isinstance(dim, int) or not -max(rank, 1) <= dim < max(rank, 1):
        raise UnsupportedError(f"dim={dim} is no axis of a tensor of rank {rank}")
    return dim % max(rank, 1)


class TorchBuilder(Builder):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.numbers: set[Value] = set()  # scalars that stand for Python numbers, and promote like them
        # What the file says of the op that is being lowered:
        self.result_count: int | None = None
        self.needs_all_results = True  # if not, a function may give its first result alone
        self.memory_order: Sequence[int] | None = None  # of the first operand's axes, if it fills its storage

    def require(self, condition: Condition) -> None:
        label = "The model" if self.origin is None else f"{self.origin.op_type} '{self.origin.name}'"
        self.graph.constraint_set.add(condition, label)

    # Promotion

    def result_type(self, *operands: Scalar, floating: bool = False) -> DType:
        tensors, scalar_tensors, numbers = [], [], []
        for operand in operands:
            if not isinstance(operand, Value):
                numbers.append(np.dtype(type(operand)))
            elif operand in self.numbers:
                numbers.append(operand.known_dtype)
            elif operand.shape == ():
                scalar_tensors.append(operand.known_dtype)
            else:
                tensors.append(operand.known_dtype)
        dtype = result_type(tensors, scalar_tensors, numbers)
        return FLOAT32 if floating and not is_float(dtype) else dtype

    def tensor(self, x: Scalar, dtype: DType | None) -> Value:
        """`x` in `dtype`, or in its own. A number that does not fit wraps or overflows, as in PyTorch."""
        if dtype is None:
            dtype = self.result_type(x)
        if isinstance(x, Value):
            return self.cast(x, dtype)
        with np.errstate(all="ignore"):
            return self.constant(np.asarray(x).astype(dtype))

    def promote(self, *operands: Scalar, floating: bool = False) -> list[Value]:
        dtype = self.result_type(*operands, floating=floating)
        return [self.tensor(operand, dtype) for operand in operands]

    def floating(self, x: Scalar) -> Value:
        return self.promote(x, floating=True)[0]

    def as_dtype_of(self, x: Scalar, model: Value) -> Value:
        return self.tensor(x, model.known_dtype)

    # Sizes

    def compute(self, op_class: type[ops.Binary], a: Integer, b: Integer) -> Integer:
        """Arithmetic on sizes, done now where both are known."""
        if isinstance(a, int) and isinstance(b, int):
            return _ON_INTS[op_class](a, b)
        neutral = {ops.Add: 0, ops.Sub: 0, ops.Mul: 1, ops.FloorDiv: 1}.get(op_class)
        if b == neutral:
            return a
        return b if a == neutral and op_class.is_commutative else self.binary(op_class, a, b)

    def product(self, sizes: Iterable[Integer]) -> Integer:
        one: Integer = 1
        return functools.reduce(functools.partial(self.compute, ops.Mul), sizes, one)

    def count(self, x: Value, axes: Iterable[int] | None = None) -> Integer:
        """The number of elements along some axes, by default all."""
        return self.product(self.size(x, axis) for axis in (range(x.rank) if axes is None else axes))

    @staticmethod
    def as_dim(size: Integer) -> Size | None:
        """What shape inference knows of a size."""
        if not isinstance(size, Value):
            return size
        contents = size.type.contents
        return contents[0] if contents is not None and len(contents) == 1 else None

    def static(self, number: Scalar, what: str) -> Any:
        """A number that becomes an attribute."""
        if not isinstance(number, Value):
            return number
        if isinstance(dim := self.as_dim(number), int):
            return dim
        if (array := number.constant) is None or array.size != 1:
            raise UnsupportedError(f"its {what} is not known until the model runs")
        return array.item()

    def per_axis(self, numbers: Ints, rank: int, what: str) -> tuple[int, ...]:
        known = tuple(self.static(number, what) for number in listed(numbers))
        return known * rank if len(known) == 1 else known

    # Short spellings

    def reshape_like(self, x: Value, model: Value) -> Value:
        return x if x.dims == model.dims else self.reshape(x, self.dims_of(model))

    def expand_like(self, x: Value, model: Value) -> Value:
        return x if x.dims == model.dims else self.broadcast(x, self.dims_of(model))

    def dims_of(self, x: Value) -> Value:
        is_static = all(isinstance(dim, int) for dim in x.dims)
        return self.constant(np.array(x.dims, np.int64)) if is_static else self.shape(x)

    def flatten(self, x: Value, first: int = 0, last: int = -1) -> Value:
        if x.rank == 0:
            return self.unsqueeze(x, [0])
        first, last = wrap_axis(first, x.rank), wrap_axis(last, x.rank)
        return x if first == last else self.add(ops.Flatten(x, first=first, last=last))

    def positions(self, x: Value, axis: int) -> Value:
        """0, 1, 2 ... along one axis of `x`, shaped to broadcast against it."""
        return self.along_axis(self.arange(0, self.size(x, axis)), axis, x.rank)

    def batched(self, x: Value, spatial_rank: int, apply: Callable[[Value], Sequence[Value]]) -> list[Value]:
        """PyTorch's layers also take one sample without a batch axis."""
        if x.rank != spatial_rank + 1:
            return list(apply(x))
        return [self.squeeze(result, [0]) for result in apply(self.unsqueeze(x, [0]))]
