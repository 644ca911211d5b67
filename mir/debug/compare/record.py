"""The tensors of a run, kept on disk so that a comparison needs no more memory than one run."""

from __future__ import annotations

import functools
import math
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from mir import ops
from mir.base import registry
from mir.base.errors import MirError
from mir.core.operation import Operation
from mir.core.types import Array, DType, is_float
from mir.core.value import Value
from mir.graph.graph import Graph
from mir.runtime.run import compile

Oracle = Callable[
    [Graph, Path | None, Sequence[Mapping[str, Array]], Sequence[str]], Iterable[tuple[str, Any]]
]
"""Takes a graph, its file, the feeds of the steps so far, and names. Gives those tensors of the last step.

The graph has its states as its last inputs and outputs. An engine that keeps state runs all the steps.
"""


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

    @property
    def size(self) -> int:
        """In bytes."""
        return self._file.seek(0, 2)

    def shape(self, value: Value) -> tuple[int, ...]:
        return self._entries[value].shape


@contextmanager
def new_recording() -> Iterator[Recording]:
    with tempfile.TemporaryFile() as file:
        yield Recording(file)


def watch(graph: Graph, feeds: Mapping[str, Any], see: Callable[[Value, Any], Any]) -> None:
    """Run in the interpreter, calling `see` on each input and result. What it returns replaces a result."""

    def hook(op: Operation, operands: Sequence[Array], results: Sequence[Array]) -> list[Array]:
        replacements = [see(value, result) for value, result in zip(op.outputs, results, strict=True)]
        return [old if new is None else new for old, new in zip(results, replacements, strict=True)]

    for value in graph.inputs:
        if value.name in feeds:
            see(value, feeds[value.name])
    compile(graph, "interpreter").run(feeds, hook=hook)


def record_interpreter(graph: Graph, feeds: Mapping[str, Array], recording: Recording) -> None:
    data = data_values(graph)

    def keep(value: Value, content: Any) -> None:
        if value in data:
            recording[value] = content

    watch(graph, feeds, keep)


def record_engine(
    oracle: Oracle,
    graph: Graph,
    path: Path | None,
    steps: Sequence[Mapping[str, Array]],
    recording: Recording,
) -> None:
    data = data_values(graph)
    names = [value.name for op in graph.operations for value in op.outputs if value in data]
    for name, content in oracle(graph, path, steps, names):
        recording[graph.value(name)] = content


def find_oracle(engine: str) -> Oracle:
    """Another runtime, or another of mir's back ends."""

    def back_end(
        graph: Graph, path: Path | None, steps: Sequence[Mapping[str, Array]], names: Sequence[str]
    ) -> Iterable[tuple[str, Any]]:
        # Asking for inner tensors undoes fusions, so the outputs come from a run as its users make it.
        executor = executor_for(graph)
        return (executor(steps[-1], names) | executor(steps[-1])).items()

    executor_for = functools.cache(lambda graph: compile(graph, engine))
    oracle: Oracle | None = registry.find("oracles", engine)
    if oracle is None and engine not in registry.names("executors"):
        known = ", ".join(registry.names("oracles") + registry.names("executors"))
        raise MirError(f"there is no engine '{engine}'. Use one of: {known}.")
    return oracle or back_end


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


def as_array(content: Any) -> Array:
    """A sequence as its elements in a row, and an empty optional as no elements."""
    if isinstance(content, list):
        return np.concatenate([as_array(item).reshape(-1) for item in content] or [np.zeros(0)])
    return np.zeros(0) if content is None else np.asarray(content)
