"""What every family of lowerings works with: the views of values, and ways to add steps."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from mir.base.limits import MAX_FILL_BYTES
from mir.base.mapping import release_pages
from mir.core.operation import Operation
from mir.core.value import Value
from mir.core.visitor import Visitor
from mir.symbolic.dim import Size, evaluate

from ..ir.formula import Apply, Formula, Function, KernelResult, Literal, apply, load
from ..ir.functions import MUL, ROUNDED_MUL, TO_FLOAT, TRUNCATE
from ..ir.steps import Kernel, Step
from ..ir.target import Target
from ..ir.views import (
    FLOAT,
    INDEX,
    INT8,
    INT16,
    UINT8,
    Array,
    Buffer,
    DType,
    Shape,
    TensorView,
    estimate,
    symbols_of,
)

Lowered: TypeAlias = TensorView | Sequence[TensorView]


class NoKernelError(Exception):
    """This op, with these operands, is left to the interpreter. The message says why."""


def _unfused(node: Apply) -> Function:
    return ROUNDED_MUL if node.function is MUL and node.dtype.kind == "f" else node.function


def _derived(make: Callable[..., Array], sizes: Shape, dtype: DType, symbols: Mapping[str, int]) -> Array:
    return np.asarray(make(*(evaluate(size, symbols) for size in sizes))).astype(dtype)


def known(view: TensorView) -> Array:
    if (array := view.array()) is None:
        raise NoKernelError("its C kernel needs constant parameters")
    return array


class Builder(Visitor[Lowered]):
    """A `visit_` method adds the steps of its op, and returns views of the results."""

    def __init__(self, target: Target, bound: set[str]) -> None:
        self.target = target
        self.bound = bound  # the symbols that will have values when the next step runs
        self.views: dict[Value, TensorView] = {}
        self.steps: list[Step] = []
        self.source = ("", "")
        self.is_exact = False  # whether the last bit of the current op's results matters
        self.counted_rows: dict[Operation, TensorView] = {}  # of NonZero and NMS: a count, and then the rows
        self._packed: dict[tuple[object, ...], TensorView] = {}

    def visit_Operation(self, op: Operation, *arguments: Any) -> Lowered:
        raise NoKernelError("it has no C kernel")

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Takes back the steps that were added, if a NoKernelError is raised."""
        count = len(self.steps)
        try:
            yield
        except NoKernelError:
            del self.steps[count:]
            raise

    @contextmanager
    def exactly(self, is_wanted: bool = True) -> Iterator[None]:
        """Within it formulas round after each product, as the interpreter does, and Winograd is not used."""
        before, self.is_exact = self.is_exact, self.is_exact or is_wanted
        try:
            yield
        finally:
            self.is_exact = before

    def floats(self, value: Value) -> TensorView:
        """An operand of a kernel that takes float32 alone."""
        view = self.views[value]
        if view.dtype != FLOAT:
            raise NoKernelError(f"its C kernel does not take {view.dtype}")
        if 0 in view.shape:
            raise NoKernelError("an operand is empty")
        return view

    def ordered(self, value: Value) -> TensorView:
        """An operand of a kernel that only compares: float32, or integers that floats hold exactly."""
        view = self.views[value]
        return view if view.dtype in (INT8, UINT8, INT16) and 0 not in view.shape else self.floats(value)

    def converted(self, view: TensorView, dtype: DType) -> TensorView:
        """Converts integers to float32, or floats that hold whole numbers back."""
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

    def packed_once(self, pack: Callable[..., Array], weights: TensorView, *settings: int) -> TensorView:
        """Constant weights in a kernel's layout. Layers that share them share that too."""
        key = pack, weights, *settings
        if key not in self._packed:
            self._packed[key] = TensorView.constant(pack(known(weights), *settings))
            release_pages(known(weights))
        return self._packed[key]

    def table(
        self, make: Callable[..., Array], sizes: Shape, length: Size, dtype: DType = INDEX
    ) -> TensorView:
        """The vector `make(*sizes)`, which is computed as soon as the sizes are known.

        `make` is pickled with the model, so it must be a module's function, or a partial of one.
        """
        derive = functools.partial(_derived, make, sizes, dtype)
        if estimate(length) * dtype.itemsize > MAX_FILL_BYTES:
            raise NoKernelError("its table of positions would be huge")
        if all(isinstance(size, int) for size in sizes):
            return TensorView.constant(derive({}))
        return TensorView.of(Buffer(dtype, length, derive=derive), (length,))

    def assign(self, target: TensorView, formula: Formula) -> TensorView:
        if self.is_exact:
            formula = formula.with_functions(_unfused)
        if 0 not in target.shape:
            self.steps.append(Step(target, formula, sources=(self.source,)))
        return target

    def compute(
        self, build: Callable[..., Formula], *operands: TensorView, shape: Shape | None = None
    ) -> TensorView:
        """A new tensor from a formula in the broadcast operands. It is laid out like the largest of them."""
        shape = operands[0].shape if shape is None else shape
        spread = [view.broadcast(shape) for view in operands]
        formula = build(*map(load, spread))
        largest = max(range(len(operands)), key=lambda at: estimate(operands[at].size))
        return self.assign(TensorView.new(formula.dtype, shape, spread[largest].memory_order()), formula)

    def launch(self, kernel: Kernel, shape: Shape, dtype: DType = FLOAT) -> TensorView:
        """A new tensor from a kernel that hands its results to an epilogue, which later ops fuse into."""
        target = TensorView.new(dtype, shape)
        self.steps.append(Step(target, KernelResult(dtype, ()), kernel, (self.source,)))
        return target

    def call(self, kernel: Kernel, target: TensorView | None = None) -> None:
        """Adds a kernel that stores its results itself, with no epilogue."""
        self.steps.append(Step(target, None, kernel, (self.source,)))

    def check_indices(self, indices: TensorView, size: Size) -> None:
        """Makes the call fall back to the interpreter unless all indices are in [-size, size)."""
        fields = {"count": indices.size, "size": size}
        self.call(Kernel("loop.h", "check_indices", "check_indices", fields, (self.dense(indices),), tasks=1))

    def refuse_where(self, comparison: Function, x: TensorView, number: int) -> None:
        """Makes the call fall back to the interpreter if the comparison holds for any element."""
        self.check_indices(self.compute(lambda each: apply(comparison, each, number, dtype=INDEX), x), 1)

    def copy(self, view: TensorView) -> TensorView:
        """A dense copy, which is made now if the view is constant."""
        if (array := view.array()) is not None:
            return TensorView.constant(array)
        return self.materialize(view)

    def materialize(self, view: TensorView) -> TensorView:
        """A dense copy that is made on each run."""
        return self.assign(TensorView.new(view.dtype, view.shape), load(view))

    def dense(self, view: TensorView) -> TensorView:
        return view if view.is_dense else self.copy(view)

    def dense_rows(self, view: TensorView) -> TensorView:
        return view if view.has_dense_rows else self.copy(view)

    def reshape(self, view: TensorView, shape: Shape) -> TensorView:
        return view.reshaped(shape) or TensorView.of(self.copy(view).buffer, shape)

    def pad(self, view: TensorView, before: Shape, after: Shape, fill: TensorView | float = 0) -> TensorView:
        """A dense copy with a border. The counts are not negative."""
        shape = tuple(a + size + b for a, size, b in zip(before, view.shape, after))
        inside = padded = TensorView.new(view.dtype, shape)
        for axis, size in enumerate(view.shape):
            for start, count in ((0, before[axis]), (before[axis] + size, after[axis])):
                border = inside.sliced(axis, start, count)
                if isinstance(fill, TensorView):
                    self.assign(border, load(fill.broadcast(border.shape)))
                else:
                    self.assign(border, Literal(view.dtype, (), fill))
            inside = inside.sliced(axis, before[axis], size)
        self.assign(inside, load(replace(view, shape=inside.shape)))
        return padded
