"""What every family of lowerings works with: the views of values, and ways to add steps."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from mir.base.limits import MAX_FILL_BYTES
from mir.core.operation import Operation
from mir.core.value import Value
from mir.core.visitor import Visitor
from mir.symbolic.dim import Size, evaluate

from ..formula import Formula, Function, KernelResult, Literal, apply, load
from ..functions import TO_FLOAT, TRUNCATE
from ..steps import Kernel, Step
from ..toolchain import Target
from ..views import (
    FLOAT,
    INDEX,
    INT8,
    UINT8,
    Array,
    Buffer,
    DType,
    Shape,
    View,
    estimate,
    release_pages,
    symbols_of,
)

Lowered: TypeAlias = View | Sequence[View]


class NoKernelError(Exception):
    """This op, with these operands, is left to the interpreter. The message says why."""


def known(view: View) -> Array:
    if (array := view.array()) is None:
        raise NoKernelError("its C kernel needs constant parameters")
    return array


class Builder(Visitor[Lowered]):
    """A `visit_` method adds the steps of its op, and returns views of the results."""

    def __init__(self, target: Target, bound: set[str]) -> None:
        self.target = target
        self.bound = bound  # the symbols that will have values when the next step runs
        self.views: dict[Value, View] = {}
        self.steps: list[Step] = []
        self.source = ("", "")
        self._packed: dict[tuple[object, ...], View] = {}

    def visit_Operation(self, op: Operation, *arguments: Any) -> Lowered:
        raise NoKernelError("it has no C kernel")

    def floats(self, value: Value) -> View:
        """An operand of a kernel that takes float32 alone."""
        view = self.views[value]
        if view.dtype != FLOAT:
            raise NoKernelError(f"its C kernel does not take {view.dtype}")
        if 0 in view.shape:
            raise NoKernelError("an operand is empty")
        return view

    def ordered(self, value: Value) -> View:
        """An operand of a kernel that only compares: float32, or bytes, which floats hold exactly."""
        view = self.views[value]
        return view if view.dtype in (INT8, UINT8) and 0 not in view.shape else self.floats(value)

    def converted(self, view: View, dtype: DType) -> View:
        """Between integers and the floats that hold them."""
        if view.dtype == dtype:
            return view
        return self.compute(lambda x: apply(TO_FLOAT if dtype == FLOAT else TRUNCATE, x, dtype=dtype), view)

    def sizes(self, value: Value) -> tuple[Size, ...]:
        """The elements of an operand that holds sizes."""
        if (array := self.views[value].array()) is not None:
            return tuple(array.reshape(-1).tolist())
        contents = value.type.contents
        if contents is None or None in contents or not symbols_of(contents) <= self.bound:
            raise NoKernelError("its sizes depend on data")
        return tuple(size for size in contents if size is not None)

    def constant(self, value: Value) -> Array:
        return known(self.views[value])

    def packed_once(self, pack: Callable[..., Array], weights: View, *settings: int) -> View:
        """Constant weights in a kernel's layout. Layers that share them share that too."""
        key = pack, weights, *settings
        if key not in self._packed:
            self._packed[key] = View.constant(pack(known(weights), *settings))
            release_pages(known(weights))
        return self._packed[key]

    def table(self, make: Callable[..., Array], sizes: Shape, length: Size, dtype: DType = INDEX) -> View:
        """A vector that depends on sizes alone. It is made as soon as they are known."""

        def derive(symbols: Mapping[str, int]) -> Array:
            return np.asarray(make(*(evaluate(size, symbols) for size in sizes))).astype(dtype)

        if estimate(length) * dtype.itemsize > MAX_FILL_BYTES:
            raise NoKernelError("its table of positions would be huge")
        if all(isinstance(size, int) for size in sizes):
            return View.constant(derive({}))
        return View.of(Buffer(dtype, length, derive=derive), (length,))

    def assign(self, target: View, formula: Formula) -> View:
        if 0 not in target.shape:
            self.steps.append(Step(target, formula, sources=(self.source,)))
        return target

    def compute(self, build: Callable[..., Formula], *operands: View, shape: Shape | None = None) -> View:
        """A new tensor from a formula in the broadcast operands. It is laid out like the largest of them."""
        shape = operands[0].shape if shape is None else shape
        spread = [view.broadcast(shape) for view in operands]
        formula = build(*map(load, spread))
        largest = max(range(len(operands)), key=lambda at: estimate(operands[at].size))
        return self.assign(View.new(formula.dtype, shape, spread[largest].memory_order()), formula)

    def launch(self, kernel: Kernel, shape: Shape, dtype: DType = FLOAT) -> View:
        """A new tensor from a kernel that hands its results to a formula."""
        target = View.new(dtype, shape)
        self.steps.append(Step(target, KernelResult(dtype, ()), kernel, (self.source,)))
        return target

    def call(self, kernel: Kernel, target: View | None = None) -> None:
        """Adds a kernel that does its own storing."""
        self.steps.append(Step(target, None, kernel, (self.source,)))

    def check_indices(self, indices: View, size: Size) -> None:
        """Makes the run give up, for the interpreter to report, unless all are in [-size, size)."""
        fields = {"count": indices.size, "size": size}
        self.call(Kernel("loop.h", "check_indices", "check_indices", fields, (self.dense(indices),), tasks=1))

    def refuse_where(self, comparison: Function, x: View, number: int) -> None:
        """Makes the run give up if the comparison holds for any element."""
        self.check_indices(self.compute(lambda each: apply(comparison, each, number, dtype=INDEX), x), 1)

    def copy(self, view: View) -> View:
        if (array := view.array()) is not None:
            return View.constant(array)
        return self.materialize(view)

    def materialize(self, view: View) -> View:
        """A dense copy that is made on each run."""
        return self.assign(View.new(view.dtype, view.shape), load(view))

    def dense(self, view: View) -> View:
        return view if view.is_dense else self.copy(view)

    def dense_rows(self, view: View) -> View:
        return view if view.has_dense_rows else self.copy(view)

    def reshape(self, view: View, shape: Shape) -> View:
        return view.reshaped(shape) or View.of(self.copy(view).buffer, shape)

    def pad(self, view: View, before: Shape, after: Shape, fill: View | float = 0) -> View:
        """A dense copy with a border. The counts are not negative."""
        shape = tuple(a + size + b for a, size, b in zip(before, view.shape, after))
        inside = padded = View.new(view.dtype, shape)
        for axis, size in enumerate(view.shape):
            for start, count in ((0, before[axis]), (before[axis] + size, after[axis])):
                border = inside.sliced(axis, start, count)
                is_number = not isinstance(fill, View)
                self.assign(
                    border,
                    Literal(view.dtype, (), fill) if is_number else load(fill.broadcast(border.shape)),  # type: ignore
                )
            inside = inside.sliced(axis, before[axis], size)
        self.assign(inside, load(replace(view, shape=inside.shape)))
        return padded
