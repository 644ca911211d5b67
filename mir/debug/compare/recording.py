"""The tensors of a run, kept on disk so that a comparison needs no more memory than one run."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

import numpy as np

from mir import ops
from mir.base.errors import MirError
from mir.core.operation import Operation
from mir.core.types import Array, DType, is_float
from mir.core.value import Value
from mir.debug.compare.agreement import as_array
from mir.graph.graph import Graph
from mir.runtime.run import compile


class _Entry(NamedTuple):
    offset: int
    dtype: DType
    shape: tuple[int, ...]


class Recording:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._entries: dict[Value, _Entry] = {}

    def __contains__(self, value: Value) -> bool:
        return value in self._entries

    def __iter__(self) -> Iterator[Value]:
        return iter(self._entries)

    def __setitem__(self, value: Value, content: Any) -> None:
        array = as_array(content)
        try:
            self._entries[value] = _Entry(self._file.seek(0, 2), array.dtype, array.shape)
            self._file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        except OSError as error:
            raise MirError(
                f"cannot keep the tensors in {tempfile.gettempdir()}: {error.strerror}. Set TMPDIR."
            ) from error

    def __getitem__(self, value: Value) -> Array:
        offset, dtype, shape = self._entries[value]
        self._file.seek(offset)
        return np.frombuffer(self._file.read(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)

    def shape(self, value: Value) -> tuple[int, ...]:
        return self._entries[value].shape


@contextmanager
def new_recording() -> Iterator[Recording]:
    with tempfile.TemporaryFile() as file:
        yield Recording(file)


def watch(graph: Graph, feeds: Mapping[str, Any], see: Callable[[Value, Any], Any]) -> None:
    """Run in the interpreter, showing `see` each input and result. It may give a result to go on with."""

    def hook(op: Operation, operands: Sequence[Array], results: Sequence[Array]) -> list[Array]:
        replacements = [see(value, result) for value, result in zip(op.outputs, results, strict=True)]
        return [old if new is None else new for old, new in zip(results, replacements, strict=True)]

    for value in graph.inputs:
        if value.name in feeds:
            see(value, feeds[value.name])
    compile(graph, "interpreter").run(feeds, hook=hook)


def data_values(graph: Graph) -> set[Value]:
    """The outputs, and the tensors that depend on the inputs' elements and not merely on their sizes."""
    data = set(graph.inputs)
    for op in graph.operations:
        if not op.is_pure or (
            not isinstance(op, ops.Shape) and any(operand in data for operand in op.inputs)
        ):
            data.update(op.outputs)
    return data | set(graph.outputs)


def has_nan(array: Array) -> bool:
    return is_float(array.dtype) and bool(np.isnan(array).any())
