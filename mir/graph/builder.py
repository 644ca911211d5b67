"""Short spellings for adding ops, shared by importers and rewrite rules."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from mir import ops
from mir.core.operation import Operation, Origin
from mir.core.quantization import Quantization
from mir.core.types import as_dtype
from mir.core.value import Value
from mir.core.weights import LazyArray
from mir.graph.graph import Graph
from mir.symbolic.dim import all_static

Integer = int | Value
"""A number known now, or an integer tensor (a scalar or a vector) known when the graph runs."""
Integers = Sequence[Integer] | Value
Number = Value | float

END = 2**63 - 1
"""A slice bound past the end of any axis; `-END` lies before the start."""


_ON_NUMBERS: dict[type[ops.Binary], Callable[[int, int], int]] = {
    ops.Add: operator.add,
    ops.Sub: operator.sub,
    ops.Mul: operator.mul,
    ops.FloorDiv: operator.floordiv,
    ops.Max: max,
    ops.Min: min,
}


def present(*operands: Value | None) -> list[Value]:
    """An op's last operands, without those that were left out."""
    return [operand for operand in operands if operand is not None]


class Builder:
    """Adds ops to a graph at one place, and stamps them with the current origin."""

    def __init__(
        self, graph: Graph, *, before: Operation | None = None, origin: Origin | None = None
    ) -> None:
        self.graph = graph
        self.before = before
        self.origin = origin
        self.added: list[Operation] = []

    def add_all(self, op: Operation) -> tuple[Value, ...]:
        if op.origin is None:
            op.origin = self.origin
        if not op.name and op.origin is not None:
            op.name = op.origin.name
        self.graph.add(op, before=self.before)
        self.added.append(op)
        return op.outputs

    def add(self, op: Operation) -> Value:
        return self.add_all(op)[0]

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """If the block raises, the ops that it added are taken out again."""
        count = len(self.added)
        try:
            yield
        except Exception:
            while len(self.added) > count:
                if (op := self.added.pop()).graph is not None:
                    self.graph.erase(op)
            raise

    def named(self, value: Value, name: str) -> Value:
        """Give a result the name it has in the file, through an Identity if it has one already."""
        if value.is_named:
            value = self.add(ops.Identity(value))
        self.graph.rename(value, name)
        return value

    # Constants

    def constant(
        self,
        data: ArrayLike | LazyArray,
        dtype: DTypeLike | None = None,
        *,
        quantization: Quantization | None = None,
    ) -> Value:
        if not isinstance(data, LazyArray):
            with np.errstate(over="ignore"):  # a float that its type cannot hold is infinite
                data = np.asarray(data, None if dtype is None else as_dtype(dtype))
        return self.add(ops.Constant(data=data, quantization=quantization))

    def like(self, number: Number, other: Value) -> Value:
        """A Python number as a scalar of another value's dtype."""
        return number if isinstance(number, Value) else self.constant(number, other.known_dtype)

    def full(self, shape: Integers, fill: float, dtype: DTypeLike) -> Value:
        return self.broadcast(self.constant(fill, dtype), shape)

    # Sizes

    def ints(self, items: Integers) -> Value:
        """An int64 vector that joins numbers, scalars and vectors."""
        if isinstance(items, Value):
            vector = self.cast(items, np.int64)
            return self.unsqueeze(vector, [0]) if vector.shape == () else vector
        if not any(isinstance(item, Value) for item in items):
            return self.constant(np.array(items, np.int64))
        return self.concat([self.ints(item if isinstance(item, Value) else [item]) for item in items], 0)

    def shape(self, x: Value) -> Value:
        return self.add(ops.Shape(x))

    def size(self, x: Value, axis: int) -> Integer:
        """One dim: an int where it is static, else an int64 scalar."""
        dim = x.dims[axis]
        return dim if isinstance(dim, int) else self.gather(self.shape(x), axis % x.rank, 0)

    def sizes(self, x: Value) -> list[Integer]:
        return [self.size(x, axis) for axis in range(x.rank)]

    def scalar(self, number: Integer) -> Value:
        return number if isinstance(number, Value) else self.constant(number, np.int64)

    def arange(self, start: Integer, stop: Integer, step: Integer = 1) -> Value:
        return self.add(ops.Range(self.scalar(start), self.scalar(stop), self.scalar(step)))

    def calculate(self, op_class: type[ops.Binary], a: Integer, b: Integer) -> Integer:
        """Arithmetic on sizes, done now if both are numbers."""
        if isinstance(a, int) and isinstance(b, int):
            return _ON_NUMBERS[op_class](a, b)
        return self.binary(op_class, a, b)

    @staticmethod
    def known_ints(value: Value) -> list[int] | None:
        """The elements of an integer tensor, where inference or a Constant gives them all."""
        contents = value.type.contents
        if contents is not None and (numbers := all_static(contents)) is not None:
            return numbers
        array = value.constant
        return None if array is None else [int(item) for item in array.reshape(-1)]

    # Arithmetic: a Python number takes the dtype of the other operand

    def binary(self, op_class: type[ops.Binary], a: Number, b: Number, **attributes: Any) -> Value:
        model = a if isinstance(a, Value) else b
        if not isinstance(model, Value):
            raise TypeError("one operand must be a Value")
        return self.add(op_class(self.like(a, model), self.like(b, model), **attributes))

    def plus(self, a: Number, b: Number) -> Value:
        return self.binary(ops.Add, a, b)

    def minus(self, a: Number, b: Number) -> Value:
        return self.binary(ops.Sub, a, b)

    def times(self, a: Number, b: Number) -> Value:
        return self.binary(ops.Mul, a, b)

    def divide(self, a: Number, b: Number) -> Value:
        return self.binary(ops.Div, a, b)

    def scaled(self, x: Value, factor: float) -> Value:
        """Like `times`, but a factor of 1 adds no op."""
        return x if factor == 1 else self.times(x, factor)

    def swish(self, x: Value, beta: float) -> Value:
        """x * sigmoid(beta * x)."""
        if beta == 1:
            return self.add(ops.Silu(x))
        return self.times(x, self.add(ops.Sigmoid(self.times(x, beta))))

    def select(self, condition: Value, if_true: Number, if_false: Number) -> Value:
        model = if_true if isinstance(if_true, Value) else if_false
        if not isinstance(model, Value):
            raise TypeError("one branch must be a Value")
        return self.add(ops.Select(condition, self.like(if_true, model), self.like(if_false, model)))

    def cast(self, x: Value, dtype: DTypeLike) -> Value:
        unchanged = x.dtype is not None and x.dtype == as_dtype(dtype)
        return x if unchanged else self.add(ops.Cast(x, dtype=dtype))

    # Layout

    def reshape(self, x: Value, shape: Integers) -> Value:
        return self.add(ops.Reshape(x, self.ints(shape)))

    def broadcast(self, x: Value, shape: Integers) -> Value:
        return self.add(ops.Broadcast(x, self.ints(shape)))

    def transpose(self, x: Value, permutation: Sequence[int]) -> Value:
        if list(permutation) == list(range(len(permutation))):
            return x
        return self.add(ops.Transpose(x, permutation=permutation))

    def move_axis(self, x: Value, source: int, destination: int) -> Value:
        order = [axis for axis in range(x.rank) if axis != source % x.rank]
        order.insert(destination % x.rank, source % x.rank)
        return self.transpose(x, order)

    def squeeze(self, x: Value, axes: Sequence[int]) -> Value:
        return self.add(ops.Squeeze(x, axes=axes)) if axes else x

    def unsqueeze(self, x: Value, axes: Sequence[int]) -> Value:
        return self.add(ops.Unsqueeze(x, axes=axes)) if axes else x

    def along_axis(self, vector: Value, axis: int, rank: int) -> Value:
        """Shape a vector so that it broadcasts along one axis of a tensor of `rank`."""
        return self.unsqueeze(vector, range(1, rank - axis % rank))

    def concat(self, values: Sequence[Value], axis: int) -> Value:
        return values[0] if len(values) == 1 else self.add(ops.Concat(*values, axis=axis))

    def stack(self, values: Sequence[Value], axis: int) -> Value:
        return self.concat([self.unsqueeze(value, [axis]) for value in values], axis)

    def slice(self, x: Value, axis: int, start: Integer, stop: Integer = END, step: Integer = 1) -> Value:
        return self.add(ops.Slice(x, self.ints([start]), self.ints([stop]), self.ints([step]), axes=(axis,)))

    def reverse(self, x: Value, axis: int) -> Value:
        return self.slice(x, axis, -1, -END, -1)

    def gather(self, x: Value, indices: Integer, axis: int) -> Value:
        return self.add(ops.Gather(x, self.scalar(indices), axis=axis))

    def pad(
        self, x: Value, before: Integers, after: Integers, fill: Number | None = None, **mode: Any
    ) -> Value:
        operands = [] if fill is None else [self.like(fill, x)]
        return self.add(ops.Pad(x, self.ints(before), self.ints(after), *operands, **mode))
