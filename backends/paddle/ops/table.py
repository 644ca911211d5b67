"""The table of lowerings, and what each is given."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from mir.base.errors import MirError
from mir.base.limits import MAX_RANK
from mir.core.types import DType, as_dtype, is_float
from mir.core.value import Value
from mir.graph.builder import Builder, Integer
from mir.importing.attributes import Attributes, UnsupportedError
from mir.ops.window import DataFormat

from ..program import Step, Variable, flattened
from ..schema import dtype_of

Scalar = Value | float
"""A number, which a legacy file holds as an attribute and PIR as a tensor of one element."""
IntArray = Value | Sequence[Integer] | int
"""Likewise for sizes and axes, which can also be a list of tensors."""

Lowering = Callable[..., Any]
"""`lowering(builder, node, *operands)` gives a result or a tuple of them. A list is one result."""
Function = TypeVar("Function", bound=Lowering)

LOWERINGS: dict[str, Lowering] = {}

IN_TRAINING_MODE = "it was exported in training mode; call `eval()` before exporting"

_DATA_FORMATS: dict[str, DataFormat] = {
    **dict.fromkeys(("NCHW", "NCDHW", "NCL", "NCW", "NC", "AnyLayout"), "NCHW"),
    **dict.fromkeys(("NHWC", "NDHWC", "NLC", "NWC"), "NHWC"),
}


def lowers(*names: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        LOWERINGS.update(dict.fromkeys(names, function))
        return function

    return register


def in_float32(rule: Function) -> Function:
    """Makes a rule's ops compute in float32 on float16 or bfloat16, as Paddle's one kernel does."""

    def is_narrow(operand: object) -> bool:
        dtype = operand.dtype if isinstance(operand, Value) else None
        return dtype is not None and is_float(dtype) and dtype.itemsize < 4

    @functools.wraps(rule)
    def widened(b: PaddleBuilder, node: Node, x: Value, *operands: Any) -> Any:
        if not is_narrow(x):
            return rule(b, node, x, *operands)
        made = rule(b, node, *(b.cast(v, np.float32) if is_narrow(v) else v for v in (x, *operands)))
        results = made if isinstance(made, tuple) else (made,)
        return tuple(b.cast(v, x.known_dtype) if v.dtype == np.float32 else v for v in results)

    return cast("Function", widened)


def scalar_as_vector(rule: Function) -> Function:
    """Makes a rule that works along an axis accept a scalar, which Paddle takes as a vector of one."""

    @functools.wraps(rule)
    def ranked(b: PaddleBuilder, node: Node, x: Value, *operands: Any) -> Any:
        if x.shape != ():
            return rule(b, node, x, *operands)
        made = rule(b, node, b.unsqueeze(x, [0]), *operands)
        return tuple(b.reshape(each, []) for each in (made if isinstance(made, tuple) else (made,)))

    return cast("Function", ranked)


class Node(Attributes):
    """An op's attributes, and what the file says of its results."""

    def __init__(self, step: Step, read_keys: set[str], version: tuple[int, int]) -> None:
        super().__init__(step.attributes)
        self.version = version
        self.op_type = step.op_type
        self._results = step.results
        self._read_keys = read_keys

    @property
    def declared(self) -> list[Variable]:
        """The first result: one tensor, or those of a list."""
        return list(flattened(self._results[:1]))

    def is_read(self, position: int) -> bool:
        return any(each.key in self._read_keys for each in flattened(self._results[position : position + 1]))

    def data_format(self, name: str = "data_format") -> DataFormat:
        return self.choice(name, _DATA_FORMATS, "NCHW")

    def dtype(self, default: DType | str | None = "float32", name: str = "dtype") -> DType:
        """An attribute that is a name in PIR, and a code in a legacy file."""
        given = self.get(name, -1)
        if given == -1 or str(given).lower().startswith("undefined"):
            given = default
        dtype = dtype_of(given) if isinstance(given, int) else given
        if dtype is None:
            raise UnsupportedError("its dtype is not supported")
        return as_dtype(dtype)


class PaddleBuilder(Builder):
    """Adds the ways to read an operand that may stand for an attribute."""

    def items(self, operand: IntArray) -> list[Integer]:
        """Each entry: an int where it is known now, else an int64 scalar."""
        if isinstance(operand, int):
            return [operand]
        if not isinstance(operand, Value):
            return [item for each in operand for item in self.items(each)]
        if (known := self.known_ints(operand) if _length(operand) <= 1024 else None) is not None:
            return list(known)
        if _length(operand) > MAX_RANK:
            raise UnsupportedError(f"it takes more than {MAX_RANK} sizes from one tensor")
        if operand.rank == 0:
            return [self.cast(operand, np.int64)]
        vector, contents = self.ints(operand), operand.type.contents or (None,) * _length(operand)
        return [
            item if isinstance(item, int) else self.gather(vector, at, 0) for at, item in enumerate(contents)
        ]

    def vector(self, operand: IntArray) -> Value:
        """An int64 vector."""
        if isinstance(operand, Value) and operand.constant is None:
            return self.ints(operand)
        return self.ints(self.items(operand))

    def fixed_ints(self, operand: IntArray | None, meaning: str) -> list[int]:
        items = [] if operand is None else self.items(operand)
        if any(isinstance(item, Value) for item in items):
            raise UnsupportedError(f"its {meaning} is not known until the model runs")
        return [item for item in items if isinstance(item, int)]

    def axis(self, operand: IntArray) -> int:
        (axis,) = self.fixed_ints(operand, "axis")
        return axis

    def number(self, operand: Scalar) -> Scalar:
        """A Python number where it is known now, else a tensor of rank 0."""
        if not isinstance(operand, Value):
            return operand
        if operand.constant is None:
            return self.reshape(operand, []) if operand.rank else operand
        number: float = operand.constant.item()
        return number

    def typed(self, operand: Scalar, dtype: DType) -> Value:
        """A tensor of rank 0."""
        number = self.number(operand)
        return (
            self.cast(number, dtype) if isinstance(number, Value) else self.constant(converted(number, dtype))
        )

    def truth(self, condition: Value) -> Value:
        return self.typed(condition, np.dtype(bool))


def converted(numbers: Any, dtype: DType) -> np.typing.NDArray[Any]:
    """As a cast in C++ would."""
    array = np.asarray(numbers)
    if array.dtype.kind not in "biuf":
        raise MirError(f"it holds {numbers!r} in place of numbers. Export the model again.")
    with np.errstate(all="ignore"):
        return array.astype(dtype)


def wrapped(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise MirError(f"it has the axis {axis}, but a tensor of rank {rank}. Export the model again.")
    return axis % rank


def _length(operand: Value) -> int:
    length = operand.dims[0] if operand.rank else 1
    if operand.rank > 1 or not isinstance(length, int):
        raise UnsupportedError(f"it takes sizes from a tensor of {operand.type}")
    return length
