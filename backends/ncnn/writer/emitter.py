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
from mir.symbolic.condition import Condition, at_least
from mir.symbolic.dim import Dim, Size, all_static

from ..file.codes import AXIS_LETTERS, SIZE_IDS
from ..file.param import FLOAT_MAX, INT_MAX, Parameter
from .frames import Frame, NoLayerError, frame, natural
from .net import Blob, Draft, Weight
from .sizes import FIX_THE_SHAPE, Expressions

Written = Blob | Value | Sequence[Blob | Value]
"""An op's results: blobs, or the results of simpler ops that a rule added to the graph with `self.b`."""

FLOATS_ONLY = "mir writes ncnn models in floats. Add --passes dequantize"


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
        self.in_float32 = False
        """Both are given to the layers that are emitted next."""
        self.guarded: set[Operation] = set()
        """Ops that a rule added with guards around them, and that need none of their own."""
        self.assumptions: dict[Condition, str] = {}
        """Conditions on free sizes that ncnn needs but does not check, each with the type of its layer."""
        self._views: dict[tuple[Value | Blob, Shape | None, bool], Blob] = {}
        """By source, dims and `in_float32`. Without dims, the floats of an int32 blob."""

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
        in_float32 = self.in_float32 or any(bottom.holds_int32 for bottom in bottoms)
        self.drafts.append(
            Draft(type, self.layer_name, list(bottoms), tops, dict(parameters or {}), weights, in_float32)
        )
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
            if value.quantization is not None:
                raise NoLayerError(FLOATS_ONLY, is_final=True)
            dims = dims or natural(value.dims)
            if (value, dims, True) not in self._views:
                self._views[value, dims, True] = self.memory(self.arrays[value], dims)
            return self._views[value, dims, True]
        if value not in self.blobs:
            raise NoLayerError(
                f"it computes with '{value.name}', which depends on free sizes. {FIX_THE_SHAPE}"
            )
        if (blob := self.blobs[value]).holds_int32:
            if (blob, None, True) not in self._views:
                self._views[blob, None, True] = self.apply("Dequantize", blob, {}, [plain(np.ones(1))])
            blob = self._views[blob, None, True]
        return self.reshaped(blob, dims or blob.dims)

    def memory(self, array: Array, dims: Shape) -> Blob:
        return self.emit("MemoryData", [], dims, size_parameters(self.fixed(dims)), [plain(array)])

    def reshaped(self, x: Blob, dims: Shape) -> Blob:
        if dims == x.dims:
            return x
        if (key := (x, dims, self.in_float32)) not in self._views:
            self._views[key] = self._reshape(x, dims)
            self._views[key].holds_int32 = x.holds_int32
        return self._views[key]

    def _reshape(self, x: Blob, dims: Shape) -> Blob:
        """In the layer's sizes, 0 copies that of the bottom, and -1 stands for what is left."""
        letters, copyable = AXIS_LETTERS[len(dims)], dict(zip(AXIS_LETTERS[len(x.dims)], x.dims, strict=True))
        if (len(x.dims), len(dims)) == (4, 3):  # ncnn would copy the number of packs, not of channels.
            del copyable["c"]
        sizes = [
            size if isinstance(size, int) else 0 if copyable.get(letter) == size else -1
            for letter, size in zip(letters, dims, strict=True)
        ]
        open_axes = [axis for axis, size in enumerate(sizes) if size == -1]
        if len(open_axes) <= 1:
            return self.emit("Reshape", [x], dims, size_parameters(sizes))
        hardest = max(open_axes, key=lambda axis: (dims[axis] not in x.dims, len(str(dims[axis]))))
        expressions = Expressions(x, self.inputs)
        text = expressions.text([-1 if axis == hardest else size for axis, size in enumerate(dims)][::-1])
        return self.emit("Reshape", expressions.bottoms, dims, {6: text})

    def held(self, value: Value) -> Shape | None:
        """The dims of the blob that holds the tensor, if there is one."""
        return self.blobs[value].dims if value in self.blobs else None

    def framed(self, x: Value, axes: Sequence[int]) -> tuple[Blob, Frame]:
        """Returns a blob of x in which none of `axes` is merged with another, and that blob's frame."""
        kinds = [axis if axis in axes else None for axis in range(x.rank)]
        chosen = frame(x.dims, kinds, self.held(x), axes)
        return self.blob(x, chosen.dims(x.dims)), chosen

    # What must be known now

    def proves(self, condition: Condition) -> bool:
        return bool(self.graph.constraint_set.prove(condition))

    def assume_at_least(self, size: Size, least: int, layer_type: str) -> None:
        """For a layer that reads outside a smaller blob."""
        if not self.proves(condition := at_least(size, least)):
            self.assumptions[condition] = layer_type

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


def size_parameters(sizes: Sequence[int]) -> dict[int, int]:
    """The parameters of Input, MemoryData and Reshape for these sizes, which are outermost first."""
    return dict(sorted(zip((SIZE_IDS[letter] for letter in AXIS_LETTERS[len(sizes)]), sizes, strict=True)))


def plain(array: Array) -> Weight:
    return Weight(array, tagged=False)


def tagged(array: Array) -> Weight:
    return Weight(array, tagged=True)


def _check_range(parameter: Parameter) -> None:
    if isinstance(parameter, str):
        return
    for number in [parameter] if isinstance(parameter, int | float) else parameter:
        if not abs(number) <= (FLOAT_MAX if isinstance(number, float) else INT_MAX):
            raise NoLayerError(f"a parameter cannot hold the number {number}")
