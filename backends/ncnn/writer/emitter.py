"""What the writer's rules share: the blob of each tensor, constants, and adding layers."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mir import Graph, Value
from mir.core.operation import Operation
from mir.core.types import Array, Shape
from mir.core.visitor import Visitor
from mir.graph.builder import Builder
from mir.symbolic.dim import Dim, Size, all_static

from ..file.codes import AXIS_LETTERS, SIZE_IDS
from ..file.param import FLOAT_MAX, INT_MAX, Parameter
from .frames import Frame, NoLayerError, frame, natural
from .net import Blob, Draft, Weight
from .sizes import FIX_THE_SHAPE, Expressions

Written = Blob | Value | Sequence[Blob | Value]
"""An op's results: blobs, or the results of simpler ops that a rule added to the graph with `self.b`."""


class Emitter(Visitor[Written]):
    """A rule raises NoLayerError where ncnn lacks the op, and the op's decomposition is then tried."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.b = Builder(graph)
        self.drafts: list[Draft] = []
        self.inputs: list[Blob] = []
        self.blobs: dict[Value, Blob] = {}
        self.arrays: dict[Value, Array] = {}
        """The tensors that are known now."""
        self.layer_name = ""
        self._views: dict[tuple[Value | Blob, Shape | None], Blob] = {}

    def visit_Operation(self, op: Operation, *arguments: Any) -> Written:
        raise NoLayerError("ncnn has no such layer")

    # Layers

    def emit_all(
        self,
        type: str,
        bottoms: Sequence[Blob],
        shapes: Sequence[Shape],
        parameters: Mapping[int, Parameter] | None = None,
        weights: Sequence[Weight] = (),
    ) -> list[Blob]:
        for dims in shapes:
            if 0 in dims or math.prod(size for size in dims if isinstance(size, int)) > INT_MAX:
                raise NoLayerError(f"a blob cannot have the shape {dims}")
        for parameter in (parameters or {}).values():
            _check_range(parameter)
        tops = [Blob(tuple(dims)) for dims in shapes]
        self.drafts.append(Draft(type, self.layer_name, list(bottoms), tops, dict(parameters or {}), weights))
        return tops

    def emit(
        self,
        type: str,
        bottoms: Sequence[Blob],
        dims: Shape,
        parameters: Mapping[int, Parameter] | None = None,
        weights: Sequence[Weight] = (),
    ) -> Blob:
        return self.emit_all(type, bottoms, [dims], parameters, weights)[0]

    def apply(
        self,
        type: str,
        x: Blob,
        parameters: Mapping[int, Parameter] | None = None,
        weights: Sequence[Weight] = (),
    ) -> Blob:
        """A layer that keeps the shape."""
        return self.emit(type, [x], x.dims, parameters, weights)

    # Blobs

    def blob(self, value: Value, dims: Shape | None = None) -> Blob:
        """The tensor as floats, in a blob of these dims, or else in whichever is at hand."""
        if value in self.arrays:
            dims = dims or natural(value.dims)
            if (value, dims) not in self._views:
                self._views[value, dims] = self.memory(self.arrays[value], dims)
            return self._views[value, dims]
        if value not in self.blobs:
            raise NoLayerError(
                f"it computes with '{value.name}', which depends on free sizes. {FIX_THE_SHAPE}"
            )
        if (blob := self.blobs[value]).holds_int32:
            if (blob, None) not in self._views:
                self._views[blob, None] = self.apply("Dequantize", blob, {}, [plain(np.ones(1))])
            blob = self._views[blob, None]
        return self.reshaped(blob, dims or blob.dims)

    def memory(self, array: Array, dims: Shape) -> Blob:
        sizes = dict(zip(map(SIZE_IDS.__getitem__, AXIS_LETTERS[len(dims)]), self.fixed(dims), strict=True))
        return self.emit("MemoryData", [], dims, sizes, [plain(array)])

    def reshaped(self, x: Blob, dims: Shape) -> Blob:
        if dims == x.dims:
            return x
        if (x, dims) not in self._views:
            letters, old = AXIS_LETTERS[len(dims)], dict(zip(AXIS_LETTERS[len(x.dims)], x.dims, strict=True))
            # 0 copies the operand's size, and -1 stands for what is left.
            sizes = [
                n if isinstance(n, int) else 0 if old.get(k) == n else -1
                for k, n in zip(letters, dims, strict=True)
            ]
            if sizes.count(-1) <= 1:
                y = self.emit(
                    "Reshape", [x], dims, dict(zip(map(SIZE_IDS.__getitem__, letters), sizes, strict=True))
                )
            else:
                expressions = Expressions(x, self.inputs)
                hardest = max(
                    (a for a, n in enumerate(sizes) if n == -1),
                    key=lambda a: (dims[a] not in x.dims, len(str(dims[a]))),
                )
                text = expressions.text(
                    [-1 if axis == hardest else size for axis, size in enumerate(dims)][::-1]
                )
                y = self.emit("Reshape", expressions.bottoms, dims, {6: text})
            y.holds_int32, self._views[x, dims] = x.holds_int32, y
        return self._views[x, dims]

    def held(self, value: Value) -> Shape | None:
        """The dims of the tensor's blob, if it has one."""
        return self.blobs[value].dims if value in self.blobs else None

    def framed(self, x: Value, axes: Sequence[int]) -> tuple[Blob, Frame]:
        """A blob in which each of `axes` is an axis of its own."""
        kinds = [axis if axis in axes else None for axis in range(x.rank)]
        chosen = frame(x.dims, kinds, self.held(x), axes)
        return self.blob(x, chosen.dims(x.dims)), chosen

    # What must be known now

    def array(self, value: Value, role: str = "weights") -> Array:
        if value not in self.arrays:
            raise NoLayerError(f"its {role} must be constant")
        return self.arrays[value]

    def sizes(self, value: Value) -> list[Size]:
        """The elements of an integer tensor, which may be free sizes."""
        if value in self.arrays:
            return [int(item) for item in self.arrays[value].reshape(-1)]
        sizes = [size for size in value.type.contents or () if isinstance(size, int | Dim)]
        if value.type.contents is None or len(sizes) < len(value.type.contents):
            raise NoLayerError(f"'{value.name}' is known only when the model runs")
        return sizes

    @staticmethod
    def fixed(sizes: Sequence[Size]) -> list[int]:
        if (numbers := all_static(sizes)) is None:
            free = next(size for size in sizes if not isinstance(size, int))
            raise NoLayerError(f"ncnn needs a number where it has {free}. {FIX_THE_SHAPE}")
        return numbers


def plain(array: Array) -> Weight:
    return Weight(array, tagged=False)


def tagged(array: Array) -> Weight:
    return Weight(array, tagged=True)


def _check_range(parameter: Parameter) -> None:
    numbers = (
        [parameter] if isinstance(parameter, int | float) else () if isinstance(parameter, str) else parameter
    )
    for number in numbers:
        if not abs(number) <= (FLOAT_MAX if isinstance(number, float) else INT_MAX):
            raise NoLayerError(f"a parameter cannot hold the number {number}")
