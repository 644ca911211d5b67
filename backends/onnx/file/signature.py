"""The types that a file declares, and readable symbols for the dims of its inputs."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from onnx import TensorShapeProto, TypeProto, ValueInfoProto

from mir.base.errors import MirError, located
from mir.core.types import Container, TensorType
from mir.graph.read_options import ReadOptions
from mir.importing.attributes import UnsupportedError
from mir.symbolic.dim import Dim, Size, symbol
from mir.symbolic.text import RESERVED_WORDS

from .graphs import text
from .tensors import dtype_of

StoredDim = int | str | None
"""A size, a name that says which dims are equal, or nothing."""

_NO_NAME = re.compile(r"\W*\d*|none|null|unk|unknown|dyn|dynamic", re.IGNORECASE)
_READABLE_NAME = re.compile(r"(?!unk__)[^\W\d]\w{0,31}")


class StoredType(NamedTuple):
    element_type: int
    dims: list[StoredDim] | None
    containers: tuple[Container, ...]

    def without_shape(self) -> TensorType:
        dtype = dtype_of(self.element_type) if self.element_type else None
        return TensorType(dtype, None, containers=self.containers)


def stored_type(proto: TypeProto) -> StoredType:
    containers: list[Container] = []
    while (kind := proto.WhichOneof("value")) in ("sequence_type", "optional_type"):
        containers.append("sequence" if kind == "sequence_type" else "optional")
        proto = getattr(proto, kind).elem_type
    if kind not in ("tensor_type", None):
        raise UnsupportedError(f"a {kind.removesuffix('_type')} is not supported; mir holds dense tensors")
    tensor = proto.tensor_type
    dims = [_stored_dim(dim) for dim in tensor.shape.dim] if tensor.HasField("shape") else None
    return StoredType(tensor.elem_type, dims, tuple(containers))


def _stored_dim(dim: TensorShapeProto.Dimension) -> StoredDim:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return None if _NO_NAME.fullmatch(text(dim.dim_param)) else dim.dim_param


class InputSymbols:
    """One symbol for each dim name in the file, and one for each dim without a name.

    A name such as `past + 1` is a label and no more: runtimes never enforce it, and exporters get it wrong.
    """

    def __init__(self, taken: set[str]) -> None:
        self.by_stored_name: dict[str, Size] = {}
        self._taken = taken

    def shape(self, input_name: str, dims: Sequence[StoredDim]) -> list[Size]:
        return [self._size(input_name, dims, axis) for axis in range(len(dims))]

    def _size(self, input_name: str, dims: Sequence[StoredDim], axis: int) -> Size:
        dim = dims[axis]
        if isinstance(dim, int):
            return dim
        if dim is None:
            return self._fresh(input_name, dims, axis)
        if dim not in self.by_stored_name:
            is_readable = _READABLE_NAME.fullmatch(dim) and dim not in RESERVED_WORDS
            self.by_stored_name[dim] = symbol(dim) if is_readable else self._fresh(input_name, dims, axis)
        return self.by_stored_name[dim]

    def _fresh(self, input_name: str, dims: Sequence[StoredDim], axis: int) -> Dim:
        name = _usual_names(dims).get(axis)
        if name is None or name in self._taken:
            stem = re.sub(r"\W+", "_", input_name).strip("_")[-24:]
            name = f"{stem if _READABLE_NAME.fullmatch(stem) else 'x' + stem}_{axis}"
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return symbol(name)


def _usual_names(dims: Sequence[StoredDim]) -> Mapping[int, str]:
    colours = (1, 3, 4)
    if len(dims) == 4 and dims[3] in colours and dims[1] not in colours:
        return {0: "N", 1: "H", 2: "W"}
    if len(dims) == 4 and isinstance(dims[1], int):
        return {0: "N", 2: "H", 3: "W"}
    return {0: "N"}


def input_types(
    inputs: Sequence[ValueInfoProto], options: ReadOptions
) -> tuple[list[TensorType], dict[str, Size]]:
    """The type of each input, and the symbol for each dim name in the file."""
    stored = []
    taken: set[str] = set()
    for value in inputs:
        with located(f"input '{value.name}'"):
            stored.append(stored_type(value.type))
        taken.update(dim for dim in stored[-1].dims or () if isinstance(dim, str))
        for given in options.input_shape(value.name, None) or ():
            taken.update(given.symbols if isinstance(given, Dim) else ())
    symbols = InputSymbols(taken)
    # What the user gives for a named dim holds in the other inputs too.
    for value, type in zip(inputs, stored):
        for dim, size in zip(type.dims or (), options.input_shape(value.name, None) or ()):
            if isinstance(dim, str):
                symbols.by_stored_name.setdefault(dim, size)
    types = []
    for value, type in zip(inputs, stored):
        with located(f"input '{value.name}'"):
            if not type.element_type:
                raise MirError("the file gives it no element type. Export the model again.")
            # The tensors in a sequence may each have their own size along a dim that is left open.
            varies = "sequence" in type.containers and not all(isinstance(d, int) for d in type.dims or ())
            declared = None if type.dims is None or varies else symbols.shape(value.name, type.dims)
            shape = options.input_shape(value.name, declared)
            types.append(dataclasses.replace(type.without_shape(), shape=shape))
    return types, symbols.by_stored_name
