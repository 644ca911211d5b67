"""Adds operators to a subgraph, and those that only change a tensor's form just once."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from mir.core.quantization import Quantization
from mir.core.types import DType, Shape
from mir.core.weights import loaded
from mir.importing.attributes import UnsupportedError
from mir.symbolic.dim import Size, all_static, bounds

from ..kernels import FLOAT32, INT32, MAX_RANK
from ..model import Operator, Subgraph, Tensor

Method = TypeVar("Method", bound=Callable[..., Any])

_CASTABLE = "bool int8 uint8 int16 uint16 int32 uint32 int64 float16 bfloat16 float32 float64"


def _once(method: Method) -> Method:
    @functools.wraps(method)
    def remembered(self: SubgraphBuilder, *arguments: Hashable) -> Any:
        key = (method, *arguments)
        if key not in self.made:
            self.made[key] = method(self, *arguments)
        return self.made[key]

    return cast(Method, remembered)


def constant(data: ArrayLike, dtype: DTypeLike = INT32, quantization: Quantization | None = None) -> Tensor:
    try:
        array = np.asarray(data, dtype)
    except OverflowError:
        raise UnsupportedError("its sizes do not fit TFLite's 32 bits") from None
    return Tensor(array.dtype, array.shape, quantization, array)


def with_shifted_zero_point(scheme: Quantization, dtype: DType) -> Quantization:
    """The same real numbers in the other of int8 and uint8."""
    shift = np.iinfo(dtype).min - np.iinfo(scheme.dtype).min
    return Quantization(dtype, scheme.scales, scheme.zero_points.astype(np.int64) + shift, scheme.axis)


class SubgraphBuilder:
    def __init__(self, name: str) -> None:
        self.subgraph = Subgraph(name)
        self.made: dict[tuple[object, ...], Any] = {}
        self._places: dict[Size, tuple[Tensor, int]] = {}

    def add_all(
        self, name: str, inputs: Sequence[Tensor | None], outputs: Sequence[Tensor], /, **options: Any
    ) -> Operator:
        operator = Operator(name, list(inputs), list(outputs), options)
        for output in outputs:
            output.producer = operator
        self.subgraph.operators.append(operator)
        return operator

    def add(self, name: str, inputs: Sequence[Tensor | None], output: Tensor, /, **options: Any) -> Tensor:
        self.add_all(name, inputs, [output], **options)
        return output

    def add_like(
        self, name: str, inputs: Sequence[Tensor], shape: Shape | None = None, /, **options: Any
    ) -> Tensor:
        """An operator whose result has the type of its first input, and by default its shape."""
        x = inputs[0]
        return self.add(
            name, inputs, Tensor(x.dtype, x.shape if shape is None else shape, x.quantization), **options
        )

    # Dtypes

    @_once
    def converted(self, x: Tensor, dtype: DType) -> Tensor:
        """The same integers or floats. One that is still quantized keeps its scale, whatever its dtype."""
        assert x.dtype is not None
        if x.dtype == dtype:
            return x
        if x.data is not None and x.dtype == np.float16 and dtype == FLOAT32:
            return self.add("DEQUANTIZE", [x], Tensor(dtype, x.shape))  # So the file stays small.
        if x.data is not None:
            return replace(constant(loaded(x.data).astype(dtype), dtype), name=x.name)
        if unknown := {x.dtype.name, dtype.name} - set(_CASTABLE.split()):
            raise UnsupportedError(f"TFLite cannot compute in {unknown.pop()}")
        return self.add("CAST", [x], Tensor(dtype, x.shape))

    @_once
    def shifted(self, x: Tensor, dtype: DType) -> Tensor:
        """A quantized tensor of bytes in the other of int8 and uint8."""
        assert x.quantization is not None
        scheme = with_shifted_zero_point(x.quantization, dtype)
        if x.data is not None:
            return Tensor(dtype, x.shape, scheme, (loaded(x.data).view(np.uint8) ^ 0x80).view(dtype), x.name)
        if (earlier := x.made_by("QUANTIZE")) and earlier.source.quantization in (None, scheme):
            x = earlier.source
        return x if x.quantization == scheme else self.add("QUANTIZE", [x], Tensor(dtype, x.shape, scheme))

    # Layout

    def copy(self, x: Tensor, quantization: Quantization | None) -> Tensor:
        """Another tensor with the same bytes."""
        self.note_sizes(x)
        return self.add("RESHAPE", [x, self.reshape_target(x.shape)], Tensor(x.dtype, x.shape, quantization))

    def reshaped(
        self, x: Tensor, shape: Shape, scheme: Quantization | None, target: Tensor | None = None
    ) -> Tensor:
        """`scheme` is that of x, with its axis moved along. `target` is for sizes that no tensor has yet."""
        while (earlier := x.made_by("RESHAPE")) and earlier.source.quantization == x.quantization:
            x = earlier.source
        if x.shape == shape and x.quantization == scheme:
            return x
        if x.data is not None and (sizes := all_static(shape)) is not None:
            return replace(x, shape=shape, quantization=scheme, data=loaded(x.data).reshape(sizes))
        if (stored := _stored_behind(x)) and (
            stored.quantization is None or stored.quantization.is_per_tensor
        ):
            return self.add(
                "DEQUANTIZE", [self.reshaped(stored, shape, stored.quantization)], Tensor(x.dtype, shape)
            )
        return self.add("RESHAPE", [x, self.reshape_target(shape, target)], Tensor(x.dtype, shape, scheme))

    @_once
    def transposed(self, x: Tensor, permutation: tuple[int, ...]) -> Tensor:
        """Weights are stored in the new order, also behind a DEQUANTIZE."""
        if earlier := x.made_by("TRANSPOSE"):
            first = np.asarray(cast(Tensor, earlier.inputs[1]).data).tolist()
            if earlier.kept_version is None and first is not None:
                return self.transposed(earlier.source, tuple(first[axis] for axis in permutation))
        shape = tuple(x.shape[axis] for axis in permutation)
        scheme = x.quantization and x.quantization.transposed(permutation)
        if x.data is not None:
            name = x.name.removesuffix("/transposed")
            return Tensor(x.dtype, shape, scheme, loaded(x.data).transpose(permutation), name)
        if stored := _stored_behind(x):
            return self.add("DEQUANTIZE", [self.transposed(stored, permutation)], Tensor(x.dtype, shape))
        moved = [axis for axis in permutation if x.shape[axis] != 1]
        if moved == sorted(moved):
            self.note_sizes(x)
            return self.reshaped(x, shape, scheme)
        return self.add("TRANSPOSE", [x, constant(permutation)], Tensor(x.dtype, shape, scheme))

    # Sizes

    def note_sizes(self, x: Tensor) -> None:
        """Remember where each free dim can be read while the model runs."""
        for axis, dim in enumerate(x.shape):
            if not isinstance(dim, int) and (
                dim not in self._places or len(self._places[dim][0].shape) > MAX_RANK
            ):
                self._places[dim] = (x, axis)

    def knows(self, size: Size | None) -> bool:
        return -(2**31) <= size < 2**31 if isinstance(size, int) else size in self._places

    @_once
    def sizes(self, dims: tuple[Size, ...]) -> Tensor:
        """An int32 vector of dims that it `knows`."""
        if (numbers := all_static(dims)) is not None:
            return constant(numbers)
        if not all(map(self.knows, dims)):
            raise UnsupportedError(f"the sizes {dims} are not known before it runs")
        holder, axis = next(self._places[dim] for dim in dims if not isinstance(dim, int))
        start = axis - dims.index(holder.shape[axis])
        if start >= 0 and holder.shape[start : start + len(dims)] == dims:
            whole = self.shape_of(holder)
            if len(dims) == len(holder.shape):
                return whole
            return self.add_like("SLICE", [whole, constant([start]), constant([len(dims)])], (len(dims),))
        return self.add_like("CONCATENATION", [self.sizes((dim,)) for dim in dims], (len(dims),))

    @_once
    def shape_of(self, x: Tensor) -> Tensor:
        return self.add("SHAPE", [x], Tensor(INT32, (len(x.shape),)), out_type=2)

    def reshape_target(self, shape: Shape, fallback: Tensor | None = None) -> Tensor:
        """One size may be left to RESHAPE, as long as the others cannot be 0."""
        free = [axis for axis, dim in enumerate(shape) if not isinstance(dim, int)]
        unknown = [axis for axis in free if not self.knows(shape[axis])]
        for rest in unknown or free:
            others = shape[:rest] + shape[rest + 1 :]
            is_sure = all(bounds(dim)[0] >= 1 for dim in others)
            if len(unknown) <= 1 and (is_sure or (unknown and fallback is None)):
                return self.sizes((*shape[:rest], -1, *shape[rest + 1 :]))
        return fallback if unknown and fallback is not None else self.sizes(shape)


def _stored_behind(x: Tensor) -> Tensor | None:
    """The weights that x is the floats of."""
    widening = x.made_by("DEQUANTIZE")
    return widening.source if widening and widening.source.data is not None else None
