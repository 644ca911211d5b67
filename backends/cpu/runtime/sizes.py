"""The sizes of one call, and the error that sends a call to the interpreter."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from mir.symbolic.dim import Dim, Size

from ..ir.views import Array, Buffer, Shape, TensorView


class FallbackError(Exception):
    """The compiled code cannot answer this call, so the interpreter must give the result or the error."""

    def __init__(self, reason: str, step: StepSummary | None = None) -> None:
        super().__init__(reason)
        self.op_names = {name for _, name in step.sources} if step else set()


class StepSummary(NamedTuple):
    """What profiles, messages and the check for empty tensors need of a step that has been compiled."""

    sources: tuple[tuple[str, str], ...]
    kernel: str
    flops: Size
    target_shape: Shape | None
    operand_shapes: tuple[Shape, ...]
    """Of the operands that must not be empty while the target has elements."""


class Geometry(NamedTuple):
    """A view in numpy's terms: strides and offset count bytes."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


class Sizes:
    """The values of the symbols in one call, with a cache of the sizes, tables and layouts that they give."""

    def __init__(self, symbols: Mapping[str, int]) -> None:
        self.symbols = symbols
        self.layouts: dict[object, Any] = {}  # each stage keeps its tables here
        self._values: dict[Dim, int] = {}
        self._geometries: dict[int, Geometry] = {}
        self._derived: dict[Buffer, Array] = {}

    def __call__(self, size: Size) -> int:
        if isinstance(size, int):
            return size
        if size not in self._values:
            try:
                self._values[size] = size.evaluate(self.symbols)
            except ZeroDivisionError:
                raise FallbackError("a size is divided by zero") from None
        return self._values[size]

    def geometry(self, view: TensorView) -> Geometry:
        """The view at these sizes. It is cached by identity, so the executable must keep the view alive."""
        if id(view) not in self._geometries:
            width = view.dtype.itemsize
            strides = tuple(self(stride) * width for stride in view.strides)
            self._geometries[id(view)] = Geometry(
                tuple(map(self, view.shape)), strides, self(view.offset) * width
            )
        return self._geometries[id(view)]

    def contents(self, buffer: Buffer) -> Array:
        if buffer.data is not None:
            return buffer.data
        if buffer not in self._derived:
            assert buffer.derive is not None
            # If two threads get here, both must end with the same array: layouts hold its address.
            try:
                with np.errstate(all="ignore"):
                    contents = np.ascontiguousarray(buffer.derive(self.symbols), buffer.dtype)
            except (ArithmeticError, ValueError, IndexError):  # in a branch that these sizes do not suit
                raise FallbackError("a table of positions cannot be made at these sizes") from None
            self._derived.setdefault(buffer, contents)
        return self._derived[buffer]
